//! What an instruction's modifiers say, and which names it reads and writes.

use crate::{Instruction, Operand, Space, Type};

/// Opcodes whose first operand can be a register that they only read.
const FIRST_IS_SOURCE: [&str; 8] =
    ["bra", "brx", "nanosleep", "pmevent", "setmaxnreg", "stackrestore", "call", "brkpt"];

impl Instruction {
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|m| m == modifier)
    }

    /// The types among the modifiers, in order: for `cvt`, the destination's and then the source's.
    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.modifiers.iter().filter_map(|m| Type::named(m))
    }

    /// The first state space among the modifiers. A memory access without one is generic.
    pub fn space(&self) -> Option<Space> {
        self.modifiers.iter().find_map(|m| Space::named(m))
    }

    /// 1, or the N of `.vN`.
    pub fn vector(&self) -> usize {
        self.modifiers.iter().find_map(|m| m.strip_prefix('v')?.parse().ok()).unwrap_or(1)
    }

    /// The operand that receives the results.
    pub fn destination(&self) -> Option<&Operand> {
        let first = self.operands.first()?;
        let is_written = match (self.opcode.as_str(), first) {
            (_, Operand::Address { .. } | Operand::Coordinates(_) | Operand::Int(_)) => false,
            ("call", Operand::List(_)) => true,
            ("bar" | "barrier", _) => self.has("red"),
            ("tcgen05", _) => self.has("ld"),
            (opcode, _) => !FIRST_IS_SOURCE.contains(&opcode),
        };
        is_written.then_some(first)
    }

    /// The names that it writes, without selectors. Those of a call may be parameters, not registers.
    pub fn written(&self) -> Vec<&str> {
        let mut names = Vec::new();
        if let Some(destination) = self.destination() {
            destination.collect_names(&mut names);
        }
        names
    }

    /// The names that it reads, guard first, without selectors. [`crate::Names`] tells the registers among them from
    /// variables; labels, functions and special registers are not found there.
    pub fn read(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.guard.iter().map(|guard| guard.predicate.as_str()).collect();
        let accumulates = self.opcode == "wgmma";
        for operand in self.operands.iter().skip(usize::from(self.destination().is_some() && !accumulates)) {
            operand.collect_names(&mut names);
        }
        names
    }
}

impl Operand {
    fn collect_names<'a>(&'a self, names: &mut Vec<&'a str>) {
        match self {
            Self::Name(name)
            | Self::Not(name)
            | Self::Negated(name)
            | Self::Offset(name, _)
            | Self::Address { base: Some(name), .. } => names.extend(name.split('.').next()),
            Self::Coordinates(parts) | Self::Vector(parts) | Self::List(parts) => {
                parts.iter().for_each(|part| part.collect_names(names));
            }
            Self::Pair(first, second) => {
                first.collect_names(names);
                second.collect_names(names);
            }
            Self::Int(_) | Self::F32(_) | Self::F64(_) | Self::Sink | Self::Address { base: None, .. } => {}
        }
    }
}
