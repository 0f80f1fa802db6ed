//! Where the program's values are at one point of a trampoline. Only copies are followed: nothing is computed.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::instruction::{Guard, Instruction};
use crate::operands::{Syntax, number, packed_predicates};
use crate::place::{Place, Places};

/// Where a kernel finds the top of its stack.
const STACK_TOP: &str = "c[0x0][0x28]";

/// One of the program's values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// What a place held on entry.
    Entry(Place),
    /// What the displaced instruction left in a place.
    Result(Place),
    StackTop,
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    /// A source plus a constant.
    Copy(Source, i32),
    /// An address in the handler's own frame.
    InFrame,
    /// A register that is zero exactly when a predicate has the given value.
    Flag(Source, bool),
    /// A register with a predicate in each low bit.
    Packed([Option<Source>; 7]),
}

#[derive(Clone)]
pub struct State {
    pub has_run: bool,
    /// A place that is not here holds what it held on entry.
    places: BTreeMap<Place, Value>,
    /// Words of local memory, by address.
    stack: BTreeMap<(Source, i32), Value>,
    /// The bytes that the handler last took by lowering a copy of the stack pointer.
    frame: Range<i32>,
    results: Places,
    has_stack_pointer: bool,
}

impl State {
    pub fn new(live: Places) -> Self {
        let has_stack_pointer = live.has(Place::STACK_POINTER);
        let (places, stack) = Default::default();
        Self { has_run: false, places, stack, frame: 0..0, results: Places::default(), has_stack_pointer }
    }

    fn get(&self, place: Place) -> Value {
        self.places.get(&place).copied().unwrap_or(Value::Copy(Source::Entry(place), 0))
    }

    /// What the program would have in a place now.
    fn proper(&self, place: Place) -> Source {
        if self.results.has(place) { Source::Result(place) } else { Source::Entry(place) }
    }

    /// The stack pointer of the program, or what will become it.
    fn bottom(&self) -> Source {
        if self.has_stack_pointer { self.proper(Place::STACK_POINTER) } else { Source::StackTop }
    }

    fn is_in_frame(&self, value: Value) -> bool {
        value == Value::InFrame
            || matches!(value, Value::Copy(base, at) if base == self.bottom() && self.frame.contains(&at))
    }

    /// The places that may not hold what the program would have there.
    pub fn changed(&self) -> impl Iterator<Item = Place> {
        self.places.keys().copied().filter(|&place| self.get(place) != Value::Copy(self.proper(place), 0))
    }

    /// Keeps what both agree on. Tells whether `self` changed.
    pub fn merge(&mut self, other: &Self) -> bool {
        let common = |place: Place| match [self.get(place), other.get(place)] {
            [ours, theirs] if ours == theirs => ours,
            [ours, theirs] if self.is_in_frame(ours) && other.is_in_frame(theirs) => Value::InFrame,
            _ => Value::Unknown,
        };
        let merged = self.places.keys().chain(other.places.keys()).map(|&place| (place, common(place)));
        let differing = Vec::from_iter(merged.filter(|&(place, value)| value != self.get(place)));
        self.places.extend(differing.iter().copied());
        let words = self.stack.len();
        self.stack.retain(|address, value| other.stack.get(address) == Some(value));
        !differing.is_empty() || self.stack.len() < words
    }

    pub fn run_displaced(&mut self, instruction: &Instruction) {
        (self.has_run, self.results) = (true, instruction.places_written());
        for place in instruction.writes.iter().map(|access| access.place) {
            self.places.insert(place, Value::Copy(Source::Result(place), 0));
        }
        self.has_stack_pointer |= instruction.writes_to(Place::STACK_POINTER);
    }

    /// Tells how far below the program's stack pointer the instruction reaches.
    pub fn run_handler(&mut self, instruction: &Instruction) -> Result<u32, &'static str> {
        let syntax = instruction.syntax();
        let is_certain = instruction.guard == Guard::Always;
        let (values, depth) = match syntax.opcode {
            "STL" => (Vec::new(), self.store(&syntax, is_certain)),
            "LDL" => (self.load(&syntax), Ok(0)),
            "R2P" | "UR2UP" => (self.unpack(&syntax), Ok(0)),
            _ => (Vec::from_iter(self.copied(&syntax).or_else(|| self.indexed(instruction))), Ok(0)),
        };
        if let ("IADD3" | "VIADD", [to, from, ..], [Value::Copy(base, low)]) =
            (syntax.opcode, &syntax.operands[..], &values[..])
            && let Value::Copy(_, high) = self.operand(from)
            && to == from
            && *base == self.bottom()
            && *low < high
            && !self.frame.contains(low)
        {
            self.frame = *low..high;
        }
        for (position, place) in instruction.writes.iter().map(|access| access.place).enumerate() {
            let value = values.get(position).copied().filter(|&value| is_certain || value == self.get(place));
            self.places.insert(place, value.unwrap_or(Value::Unknown));
        }
        depth
    }

    fn operand(&self, text: &str) -> Value {
        match Place::named(text) {
            Some(place) => self.get(place),
            None if text == STACK_TOP => Value::Copy(Source::StackTop, 0),
            None => Value::Unknown,
        }
    }

    /// The first result of an instruction that only copies.
    fn copied(&self, syntax: &Syntax) -> Option<Value> {
        let is_zero = |text: &str| matches!(text, "RZ" | "URZ" | "0x0");
        let is_true = |text: &str| matches!(text, "PT" | "UPT");
        // The uniform datapath's instructions mean the same as their namesakes.
        let opcode = syntax.opcode.strip_prefix('U').unwrap_or(syntax.opcode);
        let modifiers = Vec::from_iter(syntax.modifiers.iter().copied().filter(|&modifier| modifier != "U32"));
        match (opcode, &modifiers[..], &syntax.operands[..]) {
            ("MOV" | "R2UR" | "LDC", [], [_, from])
            | ("BMOV", ["32"] | ["32", "CLEAR"], [_, from])
            | ("IMAD", [] | ["MOV"], [_, "RZ", "RZ", from]) => Some(self.operand(from)),
            ("IADD3", [], [_, from, step, "RZ"]) | ("VIADD", [], [_, from, step]) => match self.operand(from) {
                Value::Copy(source, plus) => Some(Value::Copy(source, plus.wrapping_add(number(step)? as i32))),
                _ => None,
            },
            ("SEL", [], [_, chosen, other, predicate]) => {
                let (zero_when, rest) = if is_zero(chosen) { (true, other) } else { (false, chosen) };
                let source = self.predicate(predicate.trim_start_matches('!'))?;
                let is_flag = (is_zero(chosen) || is_zero(other)) && number(rest)? != 0;
                is_flag.then_some(Value::Flag(source, zero_when != predicate.starts_with('!')))
            }
            ("ISETP", [test @ ("NE" | "EQ"), "AND"], [_, _, from, zero, also]) if is_zero(zero) && is_true(also) => {
                let Value::Flag(source, zero_when) = self.operand(from) else { return None };
                (zero_when == (*test == "EQ") && !is_true(syntax.operands[0])).then_some(Value::Copy(source, 0))
            }
            ("P2R" | "P2UR", [], [_, _, _, mask]) if number(mask).is_some() => {
                let mut bits = [None; 7];
                for place in packed_predicates(syntax) {
                    bits[usize::from(place.number())] = self.predicate(&place.to_string());
                }
                Some(Value::Packed(bits))
            }
            _ => None,
        }
    }

    /// A handler is trusted to keep its indices within its own arrays.
    fn indexed(&self, instruction: &Instruction) -> Option<Value> {
        let is_sum = matches!(instruction.opcode(), "IADD3" | "IMAD" | "LEA" | "LOP3" | "SEL" | "VIADD");
        (is_sum && instruction.reads.iter().any(|read| self.is_in_frame(self.get(read.place))))
            .then_some(Value::InFrame)
    }

    fn predicate(&self, name: &str) -> Option<Source> {
        match self.operand(name) {
            Value::Copy(source, 0) => Some(source),
            _ => None,
        }
    }

    fn unpack(&self, syntax: &Syntax) -> Vec<Value> {
        let from = syntax.operands.get(1).filter(|_| syntax.operands.get(2).is_none_or(|mask| number(mask).is_some()));
        let Some(Value::Packed(bits)) = from.map(|from| self.operand(from)) else { return Vec::new() };
        let value = |place: Place| bits[usize::from(place.number())].map_or(Value::Unknown, |bit| Value::Copy(bit, 0));
        packed_predicates(syntax).map(value).collect()
    }

    fn address(&self, operand: &str) -> Option<(Source, i32)> {
        let inside = operand.strip_prefix('[')?.strip_suffix(']')?;
        let (base, offset) = inside.split_once('+').unwrap_or((inside, "0x0"));
        let Value::Copy(source, plus) = self.operand(base) else { return None };
        Some((source, plus.wrapping_add(number(offset)? as i32)))
    }

    fn load(&self, syntax: &Syntax) -> Vec<Value> {
        let address = syntax.operands.get(1).and_then(|operand| self.address(operand));
        let Some((base, offset)) = address.filter(|_| bytes(syntax) >= 4) else { return Vec::new() };
        let word = |word| self.stack.get(&(base, offset + 4 * i32::from(word))).copied().unwrap_or(Value::Unknown);
        (0..syntax.words()).map(word).collect()
    }

    fn store(&mut self, syntax: &Syntax, is_certain: bool) -> Result<u32, &'static str> {
        let (bottom, size) = (self.bottom(), bytes(syntax));
        let exact = self.address(syntax.operands[0]).filter(|&(base, _)| base == bottom).map(|(_, offset)| offset);
        let pointer = self.operand(syntax.operands[0].split(['[', '+', ']']).nth(1).unwrap_or_default());
        let touched = match exact {
            Some(offset) => offset..offset + size,
            None if pointer == Value::InFrame => self.frame.clone(),
            None => return Err("stores to local memory other than by the program's stack pointer"),
        };
        // Words under another stack pointer may be anywhere.
        self.stack.retain(|&(base, at), _| base == bottom && (at + 4 <= touched.start || at >= touched.end));
        let data = Place::named(syntax.operands[1]).filter(|_| exact.is_some() && is_certain && size >= 4);
        for (place, at) in data.iter().flat_map(|data| data.run(syntax.words())).zip(touched.clone().step_by(4)) {
            self.stack.insert((bottom, at), self.get(place));
        }
        if touched.end > 0 {
            Err("stores into the program's frame")
        } else if touched.start % size != 0 {
            Err("stores to a misaligned address")
        } else {
            Ok(touched.start.unsigned_abs())
        }
    }
}

fn bytes(syntax: &Syntax) -> i32 {
    match () {
        () if syntax.has("U8") || syntax.has("S8") => 1,
        () if syntax.has("U16") || syntax.has("S16") => 2,
        () => 4 * i32::from(syntax.words()),
    }
}
