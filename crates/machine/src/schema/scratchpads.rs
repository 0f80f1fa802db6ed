//! The keys of scratchpads.

use std::ops::Range;

use whyslow_isa::Isa;

use crate::settings::{BYTES, Settings, names};
use crate::{Board, Scratchpad};

const MAX_SCRATCHPADS: usize = 16;
const MAX_LATENCY: u32 = 1000;
const PAGE: u64 = 4096;

/// One with a `base` outside the board's RAM becomes RAM of its own.
pub(super) fn scratchpads(s: &mut Settings, isa: Isa, board: &mut Board) -> Vec<Scratchpad> {
    let (mut all, mut taken) = (Vec::new(), Vec::<Range<u64>>::new());
    for name in super::riscv_tables(s, "scratchpads", isa, MAX_SCRATCHPADS) {
        let mut scratchpad = scratchpad(s, name, 1 << isa.xlen().bits().min(38));
        if let Some(range) = scratchpad.base.map(|base| base..base + scratchpad.size) {
            let pages = range.start - range.start % PAGE..range.end.next_multiple_of(PAGE);
            let hides_device = board.devices().any(|(_, device)| device.start < pages.end && pages.start < device.end);
            if hides_device || taken.iter().any(|other| other.start < range.end && range.start < other.end) {
                let expected =
                    "an address that keeps it clear of other scratchpads, and of the devices and stubs of `board`";
                s.reject(&format!("scratchpads.{}.base", scratchpad.name), &[], expected);
            }
            if !board.ram.iter().any(|ram| ram.start <= pages.start && pages.end <= ram.end) {
                board.ram.push(pages);
                scratchpad.adds_ram = true;
            }
            taken.push(range);
        }
        all.push(scratchpad);
    }
    all
}

fn scratchpad(s: &mut Settings, name: String, limit: u64) -> Scratchpad {
    let table = format!("scratchpads.{name}");
    let key = |key: &str| format!("{table}.{key}");
    let size = s.quantity(&key("size"), BYTES, 1..=1 << 30, "a size up to 1G, like \"64K\"");
    let expected = format!("an address up to {:#x}", limit - size);
    let base = s.optional(&key("base"), |s, key| s.quantity(key, BYTES, 0..=limit - size, &expected));
    let [symbols, sections] = [("symbols", "samples"), ("sections", ".bss")].map(|(list, example)| {
        let expected = || format!("a name, or a list of names, like [\"{example}\"]");
        s.optional(&key(list), |s, key| s.get(key, expected, names)).flatten().unwrap_or_default()
    });
    match (base, symbols.len() + sections.len()) {
        (None, 0) => s.reject(&key("symbols"), &[], "the names of what it holds, or else give `sections` or `base`"),
        (Some(_), 1..) => s.reject(&key("base"), &[], "absent while `symbols` or `sections` say what it holds"),
        _ => {}
    }
    let latency = s.number_or(&key("latency"), 1..=MAX_LATENCY, 1);
    let origin = s.latest_origin(&[&table, &key("size"), &key("symbols"), &key("sections")]);
    Scratchpad { name, origin, size, latency, base, symbols, sections, adds_ram: false }
}
