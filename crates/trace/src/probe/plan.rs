//! A checked probe file, in the form that the templates need.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::Serialize;
use toml::Spanned;
use whyslow_stacks::{Trigger, TriggerError};
use whyslow_symbols::{Image, nearest_names};

use super::design::Design;
use super::expression::{self, is_identifier};
use super::packet::{Field, Packet};
use super::spec::{self, Spec, Text};
use super::{Fault, fault};

const DEFAULT_NAME: &str = "probe";
const DEFAULT_PERIOD: u32 = 10_000;
/// Each has a bit in three bytes of the packet's first word.
const MAX_SLOTS: usize = 8;
pub const MAX_EVENTS: usize = 250;
const MAX_DELAY: u32 = 64;
/// A packet leaves at least every two to this power cycles, so a counter needs only this many more bits than its event.
const HEARTBEAT_BITS: u32 = 15;

#[derive(Serialize)]
pub struct Plan {
    pub name: String,
    module: String,
    clock: String,
    /// The clock, as a label for the counter file.
    domain: String,
    reset: Option<String>,
    period: u32,
    heartbeat_bits: u32,
    pc_bits: u32,
    words: u32,
    /// The words before the first event's.
    commit_words: u32,
    parts: Vec<String>,
    inputs: Vec<Input>,
    slots: Vec<Slot>,
    events: Vec<Event>,
    start: Option<Condition>,
    stop: Option<Condition>,
}

/// A port of the logic, and what the design drives it with.
#[derive(Serialize)]
struct Input {
    port: String,
    bits: u32,
    expression: String,
    role: Role,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    /// True unless it is zero.
    Flag,
    /// Cut to its width.
    Bits,
    /// It must fit its width.
    Amount,
}

#[derive(Serialize)]
struct Slot {
    pc: Field,
    instruction: Option<Field>,
    has_trapped: bool,
    has_interrupted: bool,
}

#[derive(Serialize)]
struct Event {
    name: String,
    /// As the contents of a C string.
    description: String,
    accumulates: bool,
    width: u32,
    delay: u32,
    field: Field,
}

/// When a trigger fires, in Verilog: once for the cycle, and then for each slot.
#[derive(Serialize)]
struct Condition {
    cycle: String,
    slots: Vec<String>,
}

struct Planner<'a> {
    design: &'a Design,
    images: &'a [Image],
    spec: &'a Spec,
    pc_bits: u32,
    packet: Packet,
    inputs: Vec<Input>,
}

impl Plan {
    pub fn new(spec: &Spec, design: &Design, images: &[Image]) -> Result<Self, Fault> {
        if spec.commit.is_empty() && spec.event.is_empty() {
            return Err(fault(&spec.module, "there is nothing to record; add a [commit] or an [[event]]"));
        }
        if let Some(extra) = spec.commit.get(MAX_SLOTS).map(|slot| &slot.valid) {
            return Err(fault(extra, format!("a probe has at most {MAX_SLOTS} commit slots")));
        }
        if let Some(extra) = spec.event.get(MAX_EVENTS).map(|event| &event.name) {
            return Err(fault(extra, format!("a probe has at most {MAX_EVENTS} events; put the rest in a second one")));
        }
        if let (Some(slot), None) = (spec.commit.first(), &spec.pc_bits) {
            return Err(fault(&slot.pc, "the PC's width is missing; put `pc_bits = 32`, say, above the first table"));
        }
        let pc_bits = within(&spec.pc_bits, "pc_bits", 8..=64)?.unwrap_or(0);
        let mut planner = Planner { design, images, spec, pc_bits, packet: Packet::new(), inputs: Vec::new() };
        let slots =
            spec.commit.iter().enumerate().map(|(index, slot)| planner.slot(index, slot)).collect::<Result<_, _>>()?;
        let commit_words = planner.packet.end_word();
        let mut names = BTreeSet::from(["cycles", "instructions", "local_cycle"]);
        if let Some(event) = spec.event.iter().find(|event| !names.insert(event.name.get_ref())) {
            return Err(fault(&event.name, format!("the name `{}` is taken; choose another", event.name.get_ref())));
        }
        let clock = planner.expression(&spec.clock)?;
        Ok(Self {
            name: spec.name.as_ref().map_or(Ok(DEFAULT_NAME.to_owned()), identifier)?,
            module: planner.module()?,
            domain: clock.replace(|letter| !expression::is_word_character(letter) && letter != '.', "_"),
            clock,
            reset: spec.reset.as_ref().map(|reset| planner.expression(reset)).transpose()?,
            period: within(&spec.period, "period", 1..=u32::MAX)?.unwrap_or(DEFAULT_PERIOD),
            heartbeat_bits: HEARTBEAT_BITS,
            pc_bits,
            commit_words,
            slots,
            events: spec.event.iter().map(|event| planner.event(event)).collect::<Result<_, _>>()?,
            start: spec.start.as_ref().map(|trigger| planner.condition("start", trigger)).transpose()?,
            stop: spec.stop.as_ref().map(|trigger| planner.condition("stop", trigger)).transpose()?,
            words: planner.packet.end_word(),
            parts: planner.packet.parts,
            inputs: planner.inputs,
        })
    }
}

fn within(number: &Option<Spanned<u32>>, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Fault> {
    match number {
        Some(number) if !range.contains(number.get_ref()) => {
            Err(fault(number, format!("this `{key}` must be from {} to {}", range.start(), range.end())))
        }
        _ => Ok(number.as_ref().map(|number| *number.get_ref())),
    }
}

fn identifier(name: &Text) -> Result<String, Fault> {
    let problem = || {
        fault(
            name,
            format!("{:?} is no name; start with a letter, and use only letters, digits and `_`", name.get_ref()),
        )
    };
    is_identifier(name.get_ref()).then(|| name.get_ref().clone()).ok_or_else(problem)
}

/// One line that a spreadsheet will not take for a formula, with its quotes doubled, in C's octal escapes.
fn csv_cell_in_c(text: &str) -> String {
    let text = text.replace(char::is_control, " ").trim().replace('"', "\"\"");
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'?' | 0x7f.. => format!("\\{byte:03o}"),
        _ => char::from(byte).to_string(),
    };
    guard.bytes().chain(text.bytes()).map(escape).collect()
}

impl Planner<'_> {
    fn module(&self) -> Result<String, Fault> {
        let module = self.expression(&self.spec.module)?;
        let is_path = module.chars().all(|letter| expression::is_word_character(letter) || ".[]".contains(letter));
        is_path
            .then_some(module)
            .ok_or_else(|| fault(&self.spec.module, "name one module, or the path of one instance"))
    }

    fn expression(&self, text: &Text) -> Result<String, Fault> {
        let parsed = expression::parse(text.get_ref()).map_err(|problem| fault(text, problem))?;
        parsed.names.iter().try_for_each(|name| self.design.check(name)).map_err(|problem| fault(text, problem))?;
        Ok(parsed.text)
    }

    fn input(&mut self, port: String, bits: u32, role: Role, text: &Text) -> Result<(), Fault> {
        self.inputs.push(Input { port, bits, expression: self.expression(text)?, role });
        Ok(())
    }

    fn slot(&mut self, index: usize, slot: &spec::Commit) -> Result<Slot, Fault> {
        let signals = [
            ("valid", 1, Role::Flag, Some(&slot.valid)),
            ("pc", self.pc_bits, Role::Bits, Some(&slot.pc)),
            ("instruction", 32, Role::Bits, slot.instruction.as_ref()),
            ("trapped", 1, Role::Flag, slot.trapped.as_ref()),
            ("interrupted", 1, Role::Flag, slot.interrupted.as_ref()),
        ];
        for (signal, bits, role, text) in signals {
            text.map_or(Ok(()), |text| self.input(format!("commit{index}_{signal}"), bits, role, text))?;
        }
        Ok(Slot {
            pc: self.packet.add(format!("pc{index}"), self.pc_bits.max(32)),
            instruction: slot.instruction.as_ref().map(|_| self.packet.add(format!("instruction{index}"), 32)),
            has_trapped: slot.trapped.is_some(),
            has_interrupted: slot.interrupted.is_some(),
        })
    }

    fn event(&mut self, event: &spec::Event) -> Result<Event, Fault> {
        let accumulates = match &event.kind {
            Some(kind) if kind.get_ref().eq_ignore_ascii_case("identity") => false,
            Some(kind) if !kind.get_ref().eq_ignore_ascii_case("accumulate") => {
                return Err(fault(kind, r#"a `kind` is "accumulate" or "identity""#));
            }
            _ => true,
        };
        let spare = if accumulates { HEARTBEAT_BITS } else { 0 };
        let width = within(&event.width, "width", 1..=64 - spare)?.unwrap_or(if accumulates { 1 } else { 32 });
        let name = identifier(&event.name)?;
        self.input(format!("event_{name}"), width, Role::Amount, &event.expression)?;
        Ok(Event {
            field: self.packet.add(format!("value_{name}"), width + spare),
            name,
            description: csv_cell_in_c(&event.description),
            accumulates,
            width,
            delay: within(&event.delay, "delay", 0..=MAX_DELAY)?.unwrap_or(0),
        })
    }

    fn condition(&mut self, side: &str, text: &Text) -> Result<Condition, Fault> {
        let slots = self.spec.commit.len();
        let by_cycle = |cycle| Condition { cycle, slots: vec!["1'b0".to_owned(); slots] };
        if let Some(signal) = text.get_ref().strip_prefix("signal:") {
            self.input(format!("{side}_signal"), 1, Role::Flag, &Spanned::new(text.span(), signal.to_owned()))?;
            return Ok(by_cycle(format!("{side}_signal")));
        }
        let trigger = text.get_ref().parse().map_err(|error| match error {
            TriggerError::Form => fault(text, format!("{error}; here it may also be signal:EXPRESSION")),
            _ => fault(text, error),
        })?;
        let addresses = match trigger {
            Trigger::Cycle(cycle) => return Ok(by_cycle(format!("cycles == 64'd{}", cycle.saturating_sub(1)))),
            _ if slots == 0 => return Err(fault(text, "this trigger needs a [commit] to watch")),
            Trigger::Instruction { .. } if self.spec.commit.iter().any(|slot| slot.instruction.is_none()) => {
                return Err(fault(text, "this trigger needs the `instruction` of every [commit]"));
            }
            Trigger::Instruction { value, mask } => {
                return Ok(self.by_slot(|slot| format!("({slot}_instruction & 32'h{mask:x}) == 32'h{value:x}")));
            }
            Trigger::Address(address) => vec![address],
            Trigger::Function(name) => self.entries(name).map_err(|problem| fault(text, problem))?,
        };
        let (bits, mask) = (self.pc_bits, u64::MAX >> (64 - self.pc_bits));
        let is_at = |slot: &str, address: &u64| format!("{slot}_pc == {bits}'h{:x}", address & mask);
        Ok(self.by_slot(|slot| addresses.iter().map(|address| is_at(slot, address)).collect::<Vec<_>>().join(" || ")))
    }

    fn by_slot(&self, matches: impl Fn(&str) -> String) -> Condition {
        let slot = |index| format!("commit{index}_valid && ({})", matches(&format!("commit{index}")));
        Condition { cycle: "1'b0".to_owned(), slots: (0..self.spec.commit.len()).map(slot).collect() }
    }

    fn entries(&self, name: String) -> Result<Vec<u64>, String> {
        if self.images.is_empty() {
            return Err("the logic compares addresses, so this trigger needs the program; add --elf".to_owned());
        }
        let entries: Vec<_> = self.images.iter().flat_map(|image| image.find(&name)).collect();
        if entries.is_empty() {
            let nearest = nearest_names(&name, self.images.iter().flat_map(Image::function_names));
            return Err(TriggerError::UnknownFunction { name, nearest }.to_string());
        }
        Ok(entries)
    }
}
