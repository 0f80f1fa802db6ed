//! Asynchronous copies, which complete at once, and the barriers in shared memory that go with them.

use whyslow_ptx::{Instruction, Operand, Space, Type};

use super::Refusal;
use super::access::{Place, window};
use super::builder::{Binding, Builder};
use super::compute::lacking;
use super::ir::{Action, Guard, Value};
use super::operands::{MALFORMED, narrow};
use crate::run::{Builtin, Update};

impl Builder<'_, '_> {
    pub fn copy(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let modifiers: Vec<&str> = instruction.modifiers.iter().map(String::as_str).collect();
        let operands = &instruction.operands[..];
        let operands = &operands[..operands.len().saturating_sub(instruction.has("L2::cache_hint").into())];
        let spaces: Vec<Space> = modifiers.iter().filter_map(|name| Space::named(name)).collect();
        match (&modifiers[..], operands, &spaces[..]) {
            (["async", "commit_group" | "wait_group" | "wait_all"], ..)
            | (["async", "bulk", "commit_group" | "wait_group" | "prefetch", ..], ..) => Ok(()),
            (["async", "mbarrier", ..], [barrier], _) => {
                let arrivals = narrow(instruction.has("noinc").into());
                self.arrive(barrier, instruction.space(), [arrivals, narrow(0)], false).map(drop)
            }
            (["async", "ca" | "cg", ..], [to, from, Operand::Int(bytes @ (4 | 8 | 16)), rest @ ..], _) => {
                self.small_copy(to, from, *bytes as usize, rest.first())
            }
            (
                ["async", "bulk", _, _, _] | ["async", "bulk", _, _, _, "L2::cache_hint"],
                [to, from, bytes, rest @ ..],
                &[a, b],
            ) => {
                let sources = vec![self.generic(to, a)?, self.generic(from, b)?, self.source(bytes, Type::U32)?];
                let completed = self.compute("neg.s32", &sources[2..])?;
                self.step(Action::Builtin(Builtin::Copy), true, sources);
                rest.iter()
                    .try_for_each(|barrier| self.arrive(barrier, Some(a), [narrow(0), completed], false).map(drop))
            }
            _ => Err(lacking(instruction)),
        }
    }

    fn generic(&mut self, operand: &Operand, space: Space) -> Result<Value, Refusal> {
        let Place::Memory { address, access } = self.place(operand, Some(space), 1)? else {
            return Err(MALFORMED.into());
        };
        self.compute("add.u64", &[address, Value::bits(window(space).wrapping_add_signed(access.offset), true)])
    }

    /// Bytes beyond the source's size, which a predicate can also make zero, are filled with zeros.
    fn small_copy(
        &mut self,
        to: &Operand,
        from: &Operand,
        bytes: usize,
        size: Option<&Operand>,
    ) -> Result<(), Refusal> {
        let (to, from) = (self.place(to, Some(Space::Shared), bytes)?, self.place(from, Some(Space::Global), bytes)?);
        let mut available = match size {
            Some(ignore @ Operand::Name(name))
                if matches!(self.binding(name)?.0, Binding::Registers { ty: Type::Pred, .. }) =>
            {
                let ignore = self.source(ignore, Type::Pred)?;
                Some(self.compute("selp.b32", &[narrow(0), narrow(bytes as u64), ignore])?)
            }
            Some(size) => Some(self.source(size, Type::U32)?).filter(|size| size.known() != Some(bytes as u64)),
            None => None,
        };
        let outer = self.guard.take();
        if let (Some(Guard { predicate, negated }), Some(size)) = (outer, available) {
            let sizes = if negated { [narrow(0), size] } else { [size, narrow(0)] };
            available = Some(self.compute("selp.b32", &[sizes[0], sizes[1], predicate])?);
        }
        let ty = if available.is_some() { Type::B8 } else { Type::B32 };
        for index in 0..bytes / ty.bytes() {
            let Place::Memory { address, access } = from.element(index, ty.bytes()) else {
                return Err(MALFORMED.into());
            };
            self.guard = None;
            let value = self.register(false);
            self.step_into(value, Action::Copy, vec![narrow(0)]);
            let present =
                available.map(|size| self.compute("setp.gt.u32", &[size, narrow(index as u64)])).transpose()?;
            self.guard = present.map(|predicate| Guard { predicate, negated: false }).or(outer);
            self.step_into(value, Action::Load(access), vec![address]);
            self.guard = outer;
            self.store(to.element(index, ty.bytes()), Value::Register(value), ty)?;
        }
        Ok(())
    }

    /// Returns the barrier's earlier state.
    fn arrive(
        &mut self,
        barrier: &Operand,
        space: Option<Space>,
        [arrivals, bytes]: [Value; 2],
        drops: bool,
    ) -> Result<Value, Refusal> {
        let Place::Memory { address, access } = self.place(barrier, space, 8)?.element(0, 8) else {
            return Err(MALFORMED.into());
        };
        Ok(self.step(Action::Atomic(access, Update::Arrive { drops }), true, vec![address, arrivals, bytes]))
    }

    /// The state's layout is that of [`Update::Arrive`].
    pub fn memory_barrier(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let space = instruction.space();
        match (instruction.modifiers.first().map_or("", String::as_str), &instruction.operands[..]) {
            ("inval", _) => Ok(()),
            ("init", [barrier, count]) => {
                let count = self.source(count, Type::U32)?;
                let state = self.compute("mul.wide.u32", &[count, narrow(1 << 21 | 1)])?;
                let place = self.place(barrier, space, 8)?.element(0, 8);
                self.store(place, state, Type::B64)
            }
            (name @ ("expect_tx" | "complete_tx"), [barrier, bytes]) => {
                let bytes = self.source(bytes, Type::U32)?;
                let bytes = if name == "expect_tx" { bytes } else { self.compute("neg.s32", &[bytes])? };
                self.arrive(barrier, space, [narrow(0), bytes], false).map(drop)
            }
            (name @ ("arrive" | "arrive_drop"), [state, barrier, rest @ ..]) => {
                let count = self.source(rest.first().unwrap_or(&Operand::Int(1)), Type::U32)?;
                let operands = if instruction.has("expect_tx") { [narrow(1), count] } else { [count, narrow(0)] };
                let old = self.arrive(barrier, space, operands, name == "arrive_drop")?;
                self.assign(state, old, Type::B64)
            }
            ("pending_count", [count, state]) => {
                let state = self.source(state, Type::B64)?;
                let pending = self.compute("bfe.u32", &[state, narrow(0), narrow(21)])?;
                self.assign(count, pending, Type::U32)
            }
            ("test_wait" | "try_wait", [result, barrier, phase, ..]) => {
                let Place::Memory { address, access } = self.place(barrier, space, 8)?.element(0, 8) else {
                    return Err(MALFORMED.into());
                };
                let mut awaited = self.source(phase, Type::B64)?;
                if instruction.has("parity") {
                    awaited = self.compute("shl.b64", &[awaited, narrow(63)])?;
                }
                let state = self.step(Action::Load(access), true, vec![address]);
                let difference = self.compute("xor.b64", &[state, awaited])?;
                let has_passed = self.compute("setp.lt.s64", &[difference, narrow(0)])?;
                self.effect(Action::Poll, vec![difference, address]);
                self.assign(result, has_passed, Type::Pred)
            }
            _ => Err(lacking(instruction)),
        }
    }
}
