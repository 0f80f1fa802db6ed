//! What a handler is told of its site: where each input comes from, and the PTX that takes it in.

use std::fmt::Write;

use whyslow_ptx::{Guard, Operand};
use whyslow_sass::{self as sass, Handler, Source};

use crate::placement::{Base, Details};
use crate::ptx::Apart;
use crate::site::Register;

/// The numbers of the inputs. Some take two or more, the low half first.
pub(super) const COUNTERS: usize = 0;
const ID: usize = 2;
const LINE: usize = 3;
pub(super) const VALUE: usize = 4;
const TARGET: usize = 5;
const OFFSET: usize = 6;
const CONDITIONS: usize = 7;
const ADDRESS: usize = 9;
const COUNT: usize = 13;

const DECLARATIONS: &str =
    ".reg .b32 %whyslow_id, %whyslow_line, %site_low, %site_high, %site_value, %site_target, %site_base32;
                            .reg .b64 %site_term, %site_base64; .reg .pred %site_guard, %site_predicate;\n";

/// The instruction's guard, address and target, as the registers that [`body`] sets.
pub(super) fn details(instruction: &sass::Instruction) -> Details {
    let bits = instruction.access().ok().flatten().map(|access| if access.has_wide_address() { 64 } else { 32 });
    Details {
        guard: instruction.conditions.first().map(|_| Guard { predicate: "%site_guard".into(), negated: false }),
        base: bits.map_or(Base::Zero, |bits| Base::Register(Register { name: format!("%site_base{bits}"), bits })),
        table: instruction.jump_register().map(|_| (Operand::Name("%site_target".into()), Vec::new())),
        ..Details::default()
    }
}

/// The register that stands for an operand or a result.
pub(super) fn value(bits: u32) -> Register {
    Register { name: if bits == 1 { "%site_predicate" } else { "%site_value" }.into(), bits }
}

/// `offset` is that of the site's counters in a shard, in bytes.
pub(super) fn sources(
    instruction: &sass::Instruction,
    [offset, id, line]: [u32; 3],
    value: Option<sass::Register>,
) -> Vec<Source> {
    let mut sources = vec![Source::Constant(0); COUNT];
    (sources[COUNTERS], sources[ID], sources[LINE]) =
        (Source::Counters(offset), Source::Constant(id), Source::Constant(line));
    let mut put =
        |number: usize, source: Option<Source>| source.into_iter().for_each(|source| sources[number] = source);
    put(VALUE, value.map(Source::Register));
    put(TARGET, instruction.jump_register().map(Source::Register));
    for (number, &condition) in (CONDITIONS..ADDRESS).zip(&instruction.conditions) {
        put(number, Some(Source::Condition(condition)));
    }
    if let Ok(Some(access)) = instruction.access() {
        put(OFFSET, Some(Source::Constant(access.offset as u32)));
        for (number, (register, is_pair)) in (ADDRESS..COUNT).step_by(2).zip(access.registers) {
            put(number, Some(Source::Register(register)));
            put(number + 1, is_pair.then(|| Source::Register(register.plus(1))));
        }
    }
    sources
}

/// A whole handler. The assembler drops the inputs that it does not need.
pub(super) fn body(instruction: &sass::Instruction, copy: &Apart, overwritten_bits: Option<u32>) -> String {
    let pair = |number, to| {
        let (low, high) = (Handler::input(number, "%site_low"), Handler::input(number + 1, "%site_high"));
        format!("{low} {high} mov.b64 {to}, {{%site_low, %site_high}};")
    };
    let mut lines = vec![pair(COUNTERS, "%whyslow_counters")];
    let mut offer = |name: &str, text: String| lines.extend(copy.code.contains(name).then_some(text));
    for (number, name) in [(ID, "%whyslow_id"), (LINE, "%whyslow_line"), (VALUE, "%site_value")] {
        offer(name, Handler::input(number, name));
    }
    offer("%site_predicate", Handler::input(VALUE, "%site_low") + "setp.ne.u32 %site_predicate, %site_low, 0;");
    // Instructions are 16 bytes apart.
    offer("%site_target", Handler::input(TARGET, "%site_target") + "shr.u32 %site_target, %site_target, 4;");
    for (number, _) in (CONDITIONS..ADDRESS).zip(&instruction.conditions) {
        let (and, earlier) = if number == CONDITIONS { ("", "") } else { (".and", ", %site_guard") };
        offer(
            "%site_guard",
            format!("{} setp.ne{and}.u32 %site_guard, %site_low, 0{earlier};", Handler::input(number, "%site_low")),
        );
    }
    if let Ok(Some(access)) = instruction.access() {
        let mut sum =
            if access.offset == 0 { "mov.b32 %site_low, 0;".to_owned() } else { Handler::input(OFFSET, "%site_low") };
        sum += "cvt.s64.s32 %site_base64, %site_low;";
        for (number, &(_, is_pair)) in (ADDRESS..COUNT).step_by(2).zip(&access.registers) {
            let narrow = || Handler::input(number, "%site_low") + "cvt.u64.u32 %site_term, %site_low;";
            _ = write!(
                sum,
                "{} add.s64 %site_base64, %site_base64, %site_term;",
                if is_pair { pair(number, "%site_term") } else { narrow() }
            );
        }
        offer("%site_base", sum + "cvt.u32.u64 %site_base32, %site_base64;");
    }
    let output = overwritten_bits.map(|bits| {
        let widen = if bits == 1 { "selp.b32 %site_value, 1, 0, %site_predicate;" } else { "" };
        format!("{widen} {}", Handler::output("%site_value"))
    });
    format!("{DECLARATIONS}{}{}\n{}{}", copy.prologue, lines.join("\n"), copy.code, output.unwrap_or_default())
}
