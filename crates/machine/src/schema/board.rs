//! The keys for a bare-metal program's memory and devices, none of which may overlap.

use std::ops::Range;

use toml_edit::Value;
use whyslow_isa::Xlen;

use crate::settings::{BYTES, Settings, quantity};
use crate::{Board, Stub};

const PAGE: u64 = 4096;
const RAM: &str = "board.ram";

/// The addresses that are taken, each with the keys that decide them. The first key names it.
struct Map {
    limit: u64,
    taken: Vec<(Vec<String>, Range<u64>)>,
}

pub(super) fn board(s: &mut Settings, xlen: Xlen) -> Board {
    let limit: u64 = 1 << xlen.bits().min(38);
    let expected = || {
        format!(
            "a list like [{{ base = 0x8000_0000, size = \"256M\" }}] of regions that are whole 4K pages, \
             do not overlap and end by {limit:#x}"
        )
    };
    let ram = s.optional(RAM, |s, key| s.get(key, expected, |value| regions(value, limit))).flatten();
    let ram = ram.unwrap_or_else(|| std::iter::once(0x8000_0000..0x9000_0000).collect());
    let mut map = Map { limit, taken: ram.iter().map(|region| (vec![RAM.to_owned()], region.clone())).collect() };

    let uart_stride = s.optional("board.uart_stride", |s, key| s.power_of_two(key, 1..=8)).unwrap_or(1).into();
    let mut device = |keys: &[&str], size| s.optional(keys[0], |s, _| map.place(s, keys, size)).flatten();
    let clint = device(&["board.clint"], Board::CLINT_BYTES);
    let plic = device(&["board.plic"], Board::PLIC_BYTES);
    let uart = device(&["board.uart", "board.uart_stride"], Board::UART_REGISTERS * uart_stride);
    // So that a misspelt stub has keys to be compared with.
    s.optional("board.stubs.NAME", |s, table| stub(s, table, &mut Map { limit, taken: Vec::new() }));
    let names = s.names_in("board.stubs");
    Board {
        stubs: names.iter().filter_map(|name| stub(s, &format!("board.stubs.{name}"), &mut map)).collect(),
        ram,
        clint,
        plic,
        uart,
        uart_stride,
        uart_irq: s.number_or("board.uart_irq", 1..=1023, 10),
        uart_baud: s.number_or("board.uart_baud", 1..=1_000_000_000, 115_200).into(),
        cycles_per_tick: s.number_or("board.cycles_per_tick", 1..=1_000_000, 1).into(),
    }
}

fn stub(s: &mut Settings, table: &str, map: &mut Map) -> Option<Stub> {
    let [base, size, value] = ["base", "size", "value"].map(|name| format!("{table}.{name}"));
    let bytes = s.optional(&size, |s, key| s.quantity(key, BYTES, 1..=map.limit, "a size like 4 or \"4K\""));
    let bytes = bytes.unwrap_or(4);
    let expected = || "a whole number, such as 0x8000_0001, or -1 for all ones".to_owned();
    let value = s.optional(&value, |s, key| s.get(key, expected, Value::as_integer)).flatten().unwrap_or(0);
    let base = map.place(s, &[&base, &size], bytes)?;
    Some(Stub { range: base..base + bytes, value: value as u64 })
}

impl Map {
    /// Reads the base address in the first of `keys`. Of two things that overlap, the one written later is refused.
    fn place(&mut self, s: &mut Settings, keys: &[&str], size: u64) -> Option<u64> {
        let limit = self.limit;
        let expected = || format!("an address, such as 0x4000_0000, from which its {size} bytes end by {limit:#x}");
        let fits = |base: &u64| base.checked_add(size).is_some_and(|end| end <= limit);
        let base = s.get(keys[0], expected, |value| address(value).filter(fits))?;
        let range = base..base + size;
        if let Some((others, taken)) = self.taken.iter().find(|(_, taken)| overlap(taken, &range)) {
            let others: Vec<_> = others.iter().map(String::as_str).collect();
            let mut both = [(&others[..], taken), (keys, &range)];
            both.sort_by_key(|(keys, _)| s.latest_origin(keys));
            let [(first, first_range), (second, second_range)] = both;
            let place = if s.has(first[0]) { format!("from {}", s.latest_origin(first)) } else { "by default".into() };
            let expected = format!(
                "outside `{}`: {second_range:#x?} overlaps {first_range:#x?} ({place}); move one, or remove one with \
                 --set KEY=absent",
                first[0]
            );
            s.reject(second[0], second, &expected);
        }
        self.taken.push((keys.iter().map(|&key| key.to_owned()).collect(), range));
        Some(base)
    }
}

/// Other tools' files have addresses in quotes.
fn address(value: &Value) -> Option<u64> {
    let unquoted = value.as_str().and_then(|text| text.trim().to_ascii_lowercase().parse::<Value>().ok());
    quantity(unquoted.as_ref().unwrap_or(value), BYTES)
}

/// Whether two ranges of addresses share any.
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn regions(value: &Value, limit: u64) -> Option<Vec<Range<u64>>> {
    let region = |value: &Value| {
        let table = value.as_inline_table().filter(|table| table.len() == 2)?;
        let (base, size) = (address(table.get("base")?)?, quantity(table.get("size")?, BYTES)?);
        let end = base.checked_add(size)?;
        (size > 0 && (base | size).is_multiple_of(PAGE) && end <= limit).then_some(base..end)
    };
    let regions: Vec<Range<u64>> = value.as_array()?.iter().map(region).collect::<Option<_>>()?;
    let overlaps_earlier = |(i, a): (usize, &Range<u64>)| regions[..i].iter().any(|b| overlap(a, b));
    (!regions.is_empty() && !regions.iter().enumerate().any(overlaps_earlier)).then_some(regions)
}
