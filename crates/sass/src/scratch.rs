//! Finds registers for the handlers of one trampoline.

use crate::registers::{File, Register, Registers};

/// What a register costs, from the cheapest. Dead ones come before more of the spare, which may lower the occupancy.
const TAKEN: u32 = 0;
const FREE: u32 = 1;
const MORE: u32 = 1 << 4;
const AWAITED: u32 = 1 << 12;
const SAVED: u32 = 1 << 16;

/// What is the same for a whole kernel.
pub(crate) struct Budget {
    /// General registers from this number on are spare.
    pub own: u32,
    /// Those below this are paid for already, and none from `limit` on exists.
    pub paid: u32,
    pub limit: u32,
    /// Other threads of the warp share uniform registers and barriers, so only those that no code uses will do.
    pub unused: Registers,
    pub has_stack: bool,
}

pub(crate) struct Scratch<'a> {
    pub budget: &'a Budget,
    pub live: Registers,
    /// These may be had after a wait.
    pub awaited: Registers,
    pub forbidden: Registers,
    pub taken: Registers,
}

impl Scratch<'_> {
    fn cost(&self, register: Register) -> Option<u32> {
        let (number, budget) = (u32::from(register.number), self.budget);
        match register.file {
            _ if self.forbidden.has(register) => None,
            File::Uniform | File::UniformPredicate | File::Barrier => budget.unused.has(register).then_some(FREE),
            File::General if number >= budget.limit || register == Register::STACK_POINTER => None,
            File::General if self.taken.has(register) => Some(TAKEN),
            File::General if number >= budget.own => Some(if number < budget.paid { FREE } else { MORE + number }),
            file if self.live.has(register) => (budget.has_stack || file == File::Predicate).then_some(SAVED),
            _ => Some(if self.awaited.has(register) { AWAITED } else { FREE }),
        }
    }

    /// The first of `size` aligned registers that are not `busy`. They then are.
    pub fn take(&mut self, file: File, size: u8, busy: &mut Registers) -> Result<Register, String> {
        let run = |first: Register| (0..size).map(move |offset| first.plus(offset));
        let cost = |first| run(first).map(|it| self.cost(it).filter(|_| !busy.has(it))).sum::<Option<u32>>();
        let candidates = file.registers().rev().filter(|first| first.number % size == 0);
        let (_, first) = candidates
            .filter_map(|first| Some((cost(first)?, first)))
            .min_by_key(|&(cost, _)| cost)
            .ok_or_else(|| {
                let kind = match file {
                    File::General => "register",
                    File::Uniform => "uniform register",
                    File::Predicate => "predicate",
                    File::UniformPredicate => "uniform predicate",
                    File::Barrier => "convergence barrier",
                };
                format!("it leaves no {kind} for a handler")
            })?;
        *busy |= run(first).collect();
        self.taken |= run(first).collect();
        Ok(first)
    }

    /// Those that were taken though they are live.
    pub fn spilled(&self) -> Vec<Register> {
        (self.taken & self.live).of(File::General).filter(|it| u32::from(it.number) < self.budget.own).collect()
    }
}
