//! Folds a site's constants through a handler, and drops what can no longer run or matter.
//!
//! The assembler would do the same, but only after reading every copy in full. Doing it here also tells which counters
//! and which of the site's values a copy really needs.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_ptx::{Guard, Instruction, Operand, Type};

use super::evaluate::{evaluate, integer_type};
use super::template::{BLANK, Line, OWN_LABEL, for_names, own_register};

/// Opcodes that do nothing but write their destination.
const PURE: &str = "mov add sub mul mad and or xor not shl shr min max setp selp cvt cvta isspacep popc brev bfind bfe";
/// Opcodes that take an immediate for any source.
const TAKE_IMMEDIATES: &str = "mov add sub mul mad and or xor shl shr min max setp selp red shfl";

fn is_among(list: &str, opcode: &str) -> bool {
    list.split(' ').any(|listed| listed == opcode)
}

/// What is known of a register that is written once.
#[derive(Clone, Debug)]
enum Known {
    Constant(i64),
    Copy(String),
    /// `selp` of two constants.
    Choice(String, i64, i64),
    Inverse(String),
    Sum(String, i64),
    /// A count of lanes.
    AtMost32,
}

pub(super) fn simplify(lines: &mut Vec<Line>, types: &[Type]) {
    loop {
        let before = lines.len();
        let has_changed = Propagation::new(lines, types).run(lines);
        drop_unreachable(lines);
        tidy_jumps(lines);
        drop_unused(lines);
        if !has_changed && lines.len() == before {
            return;
        }
    }
}

pub(super) fn instructions(lines: &[Line]) -> impl Iterator<Item = &Instruction> {
    lines.iter().filter_map(|line| if let Line::Instruction(instruction) = line { Some(instruction) } else { None })
}

struct Propagation<'a> {
    types: &'a [Type],
    /// A guarded write counts twice.
    writes: FxHashMap<String, u32>,
    known: FxHashMap<String, Known>,
}

impl<'a> Propagation<'a> {
    fn new(lines: &[Line], types: &'a [Type]) -> Self {
        let mut writes = FxHashMap::default();
        for instruction in instructions(lines) {
            for name in instruction.written() {
                *writes.entry(name.to_owned()).or_default() += 1 + u32::from(instruction.guard.is_some());
            }
        }
        let known = [(format!("{BLANK}active_size"), Known::AtMost32)].into_iter().collect();
        Self { types, writes, known }
    }

    /// Whether a register has one value wherever it can be read.
    fn is_steady(&self, name: &str) -> bool {
        self.writes.get(name).copied().unwrap_or(0) == u32::from(own_register(name).is_some())
    }

    /// Whether a register can stand in any instruction of its width. Blanks that are still to be filled cannot.
    fn is_untyped(&self, name: &str) -> bool {
        own_register(name).map_or_else(|| super::blanks::is_shared(name), |index| !self.types[index].is_float())
    }

    fn run(mut self, lines: &mut Vec<Line>) -> bool {
        let mut has_changed = false;
        lines.retain_mut(|line| {
            let Line::Instruction(instruction) = line else { return true };
            let old = instruction.clone();
            if !self.settle_guard(instruction) {
                return false;
            }
            self.substitute(instruction);
            self.reduce(instruction);
            self.learn(instruction);
            has_changed |= old != *instruction;
            true
        });
        has_changed
    }

    /// Returns false if the instruction never runs.
    fn settle_guard(&self, instruction: &mut Instruction) -> bool {
        let Some(guard) = &mut instruction.guard else { return true };
        match self.known.get(&guard.predicate) {
            Some(Known::Constant(value)) if (*value != 0) == guard.negated => return false,
            Some(Known::Constant(_)) => instruction.guard = None,
            Some(Known::Inverse(other)) => *guard = Guard { predicate: other.clone(), negated: !guard.negated },
            _ => {}
        }
        true
    }

    fn substitute(&self, instruction: &mut Instruction) {
        let destination = instruction.destination().cloned();
        for_names(instruction, &mut |name| {
            if let Some(Known::Copy(source)) = self.known.get(name) {
                name.clone_from(source);
            }
        });
        let takes_immediates = is_among(TAKE_IMMEDIATES, &instruction.opcode)
            && integer_type(instruction).is_some_and(|ty| ty != Type::Pred || instruction.opcode == "mov");
        let sources = usize::from(destination.is_some());
        for operand in &mut instruction.operands[sources..] {
            match operand {
                Operand::Name(name) if takes_immediates && !self.is_predicate(name) => {
                    if let Some(Known::Constant(value)) = self.known.get(name) {
                        *operand = Operand::Int(*value);
                    }
                }
                Operand::Address { base: Some(base), offset } => {
                    if let Some(Known::Sum(inner, addend)) = self.known.get(base)
                        && i32::try_from(offset.saturating_add(*addend)).is_ok()
                    {
                        (*base, *offset) = (inner.clone(), *offset + addend);
                    }
                }
                _ => {}
            }
        }
        if let Some(destination) = destination {
            instruction.operands[0] = destination;
        }
    }

    fn is_predicate(&self, name: &str) -> bool {
        own_register(name).is_some_and(|index| self.types[index] == Type::Pred)
    }

    fn of(&self, operand: &Operand) -> Option<Known> {
        match operand {
            Operand::Int(value) => Some(Known::Constant(*value)),
            Operand::Name(name) => self.known.get(name).cloned(),
            _ => None,
        }
    }

    /// Turns an instruction into a move, or a `not`, where that does as well.
    fn reduce(&self, instruction: &mut Instruction) {
        let [Operand::Name(destination), sources @ ..] = &instruction.operands[..] else { return };
        let Some(index) = own_register(destination).filter(|&index| !self.types[index].is_float()) else { return };
        let known: Vec<_> = sources.iter().map(|source| self.of(source)).collect();
        let constant =
            |known: &Option<Known>| if let Some(Known::Constant(value)) = known { Some(*value) } else { None };
        let constants: Option<Vec<_>> = known.iter().map(constant).collect();
        let is_integer = integer_type(instruction).is_some();
        let is_plain = is_integer && instruction.modifiers.len() == 1;
        let is_predicate = self.types[index] == Type::Pred;
        let moved = |operand: &Operand| ("mov", operand.clone());
        use Known::*;
        let (opcode, source) = match (instruction.opcode.as_str(), &known[..]) {
            _ if let Some(value) = constants.and_then(|values| evaluate(instruction, &values)) => {
                // A load or a conversion may write a register that is wider than its type.
                if instruction.opcode == "cvt"
                    && instruction.types().next().map(Type::bytes) != Some(self.types[index].bytes())
                {
                    return;
                }
                ("mov", Operand::Int(value))
            }
            ("selp", [_, _, Some(Constant(choice))]) if is_integer => moved(&sources[usize::from(*choice == 0)]),
            ("setp", [Some(Choice(predicate, first, second)), Some(Constant(other))]) => {
                match [first, second].map(|value| evaluate(instruction, &[*value, *other]).map(|holds| holds != 0)) {
                    [Some(true), Some(false)] => ("mov", Operand::Name(predicate.clone())),
                    [Some(false), Some(true)] => ("not", Operand::Name(predicate.clone())),
                    _ => return,
                }
            }
            ("min", [Some(AtMost32), Some(Constant(32..=0x7fff))]) if is_plain => moved(&sources[0]),
            (opcode @ ("and" | "or" | "xor" | "add"), [first, second]) if is_plain => {
                let (value, other) = match (constant(first), constant(second)) {
                    (Some(value), _) => (value, &sources[1]),
                    (_, Some(value)) => (value, &sources[0]),
                    _ => return,
                };
                let value = if is_predicate { -i64::from(value != 0) } else { value };
                match (opcode, value) {
                    ("and", 0) | ("or", -1) => ("mov", Operand::Int(value)),
                    ("and", -1) | (_, 0) => moved(other),
                    _ => return,
                }
            }
            _ => return,
        };
        if matches!(source, Operand::Name(_) | Operand::Int(_)) {
            let ty = if is_predicate { "pred".to_owned() } else { format!("b{}", 8 * self.types[index].bytes()) };
            (instruction.opcode, instruction.modifiers) = (opcode.to_owned(), vec![ty]);
            instruction.operands.splice(1.., [source]);
        }
    }

    fn learn(&mut self, instruction: &Instruction) {
        use Operand::{Int, Name};
        let [Name(destination), sources @ ..] = &instruction.operands[..] else { return };
        let is_own = own_register(destination).is_some() && self.is_untyped(destination);
        let Some(ty) = integer_type(instruction).filter(|_| is_own && self.is_steady(destination)) else { return };
        let is_usable = |name: &str| self.is_steady(name) && (ty == Type::Pred || self.is_untyped(name));
        let known = match (instruction.opcode.as_str(), sources) {
            ("mov", [Int(value)]) => Known::Constant(*value),
            ("mov", [Name(source)]) if is_usable(source) => Known::Copy(source.clone()),
            ("not", [Name(source)]) if ty == Type::Pred && is_usable(source) => Known::Inverse(source.clone()),
            ("selp", [Int(first), Int(second), Name(predicate)]) if self.is_steady(predicate) => {
                Known::Choice(predicate.clone(), *first, *second)
            }
            ("add", [Name(base), Int(addend)]) if ty.bytes() == 8 && is_usable(base) => {
                Known::Sum(base.clone(), *addend)
            }
            ("popc", _) if ty == Type::B32 => Known::AtMost32,
            _ => return,
        };
        self.known.insert(destination.clone(), known);
    }
}

fn jump_target(instruction: &Instruction) -> Option<&str> {
    match (instruction.opcode.as_str(), &instruction.operands[..]) {
        ("bra", [Operand::Name(label)]) => Some(label),
        _ => None,
    }
}

/// The labels that `line` can jump to.
fn targets(line: &Line) -> Vec<&str> {
    match line {
        Line::Instruction(instruction) => jump_target(instruction).into_iter().collect(),
        Line::Named(_, table) => table.arguments().filter(|label| label.starts_with(OWN_LABEL)).collect(),
        _ => Vec::new(),
    }
}

fn drop_unreachable(lines: &mut Vec<Line>) {
    let positions: FxHashMap<&str, usize> = (lines.iter().enumerate())
        .filter_map(
            |(position, line)| if let Line::Label(label) = line { Some((label.as_str(), position)) } else { None },
        )
        .collect();
    let mut is_reached = vec![false; lines.len()];
    let tables = lines.iter().filter(|line| matches!(line, Line::Named(..)));
    let mut starts: Vec<usize> = tables.flat_map(targets).map(|label| positions[label]).chain([0]).collect();
    while let Some(start) = starts.pop() {
        for (line, is_reached) in lines.iter().zip(&mut is_reached).skip(start) {
            if std::mem::replace(is_reached, true) {
                break;
            }
            starts.extend(targets(line).iter().filter_map(|label| positions.get(label)));
            if matches!(line, Line::Instruction(it) if it.guard.is_none() && jump_target(it).is_some()) {
                break;
            }
        }
    }
    let mut is_reached = is_reached.into_iter();
    lines.retain(|line| is_reached.next() == Some(true) || matches!(line, Line::Named(..)));
}

/// Drops jumps to the next line and labels that nothing names, and turns a branch around a jump into one branch.
fn tidy_jumps(lines: &mut Vec<Line>) {
    let leads_on = |rest: &[Line], jump: &Instruction| {
        let mut labels = rest.iter().map_while(|line| if let Line::Label(label) = line { Some(label) } else { None });
        jump_target(jump).is_some_and(|target| labels.any(|label| label == target))
    };
    let mut position = 0;
    while position < lines.len() {
        match &mut lines[position..] {
            [Line::Instruction(jump), rest @ ..] if leads_on(rest, jump) => drop(lines.remove(position)),
            [Line::Instruction(branch), Line::Instruction(jump), rest @ ..]
                if leads_on(rest, branch) && jump.guard.is_none() && jump_target(jump).is_some() =>
            {
                if let Some(Guard { predicate, negated }) = branch.guard.take() {
                    jump.guard = Some(Guard { predicate, negated: !negated });
                    lines.remove(position);
                }
                position += 1;
            }
            _ => position += 1,
        }
    }
    let named: FxHashSet<String> = lines.iter().flat_map(targets).map(str::to_owned).collect();
    lines.retain(|line| !matches!(line, Line::Label(label) if !named.contains(label)));
}

fn drop_unused(lines: &mut Vec<Line>) {
    let read: FxHashSet<usize> = instructions(lines).flat_map(Instruction::read).filter_map(own_register).collect();
    let is_unused = |name: &&str| own_register(name).is_some_and(|index| !read.contains(&index));
    lines.retain(|line| {
        !matches!(line, Line::Instruction(it) if is_among(PURE, &it.opcode) && it.written().iter().all(is_unused))
    });
}
