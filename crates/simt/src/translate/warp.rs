//! Barriers, and the instructions in which a warp's lanes cooperate.

use whyslow_ptx::{Instruction, Operand, Type};

use super::Refusal;
use super::builder::Builder;
use super::compute::lacking;
use super::ir::{Action, BarrierKind, Transfer, Value};
use super::operands::{MALFORMED, narrow, split_pair};
use crate::run::{Collective, Reduction, Shuffle, Special};

fn collective(kind: Collective) -> Action {
    Action::Collective { kind, converged: false }
}

impl Builder<'_, '_> {
    pub fn cooperate(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let opcode = instruction.opcode.as_str();
        let operands = &instruction.operands[..];
        match (opcode, operands) {
            ("activemask", [result]) => {
                return self.produce(result, Type::B32, Action::Special(Special::ActiveMask), Vec::new());
            }
            ("bar" | "barrier", _) if !instruction.has("warp") => return self.barrier(instruction),
            _ => {}
        }
        // Before sm_70 there were forms without `.sync` and without a member mask.
        let (members, operands) = match operands.split_last() {
            Some((members, rest)) if instruction.has("sync") => (self.source(members, Type::B32)?, rest),
            _ => (self.step(Action::Special(Special::ActiveMask), false, Vec::new()), operands),
        };
        let Some((results, sources)) = operands.split_first() else {
            self.effect(collective(Collective::Meet), vec![members]);
            return Ok(());
        };
        let (result, flag) = split_pair(results);
        let ty = instruction.types().next().unwrap_or(Type::B32);
        let mode = instruction.modifiers.iter().map(String::as_str).find(|modifier| *modifier != "sync");
        let mut values = vec![members];
        for source in sources {
            values.push(self.source(source, if opcode == "vote" { Type::Pred } else { ty })?);
        }
        let kind = match (opcode, mode, sources.len(), ty.bytes() == 8) {
            ("vote", Some("ballot"), 1, _) => Collective::Ballot,
            ("vote", Some("all"), 1, _) => Collective::All,
            ("vote", Some("any"), 1, _) => Collective::Any,
            ("vote", Some("uni"), 1, _) => Collective::Uniform,
            ("match", Some("any"), 1, _) => Collective::MatchAny,
            ("match", Some("all"), 1, _) => Collective::MatchAll,
            ("elect", None, 0, _) => Collective::Elect,
            ("shfl", Some(mode), 3, false) => Collective::Shuffle(Shuffle::named(mode).ok_or(MALFORMED)?),
            ("redux", Some(name), 1, false) => {
                Collective::Reduce(Reduction::named(name, ty).ok_or_else(|| lacking(instruction))?)
            }
            _ => return Err(lacking(instruction)),
        };
        let Some(flag) = flag else { return self.produce(result, Type::B32, collective(kind), values) };
        let value = self.step(collective(kind), false, values.clone());
        let truth = match kind {
            Collective::Shuffle(shuffle) => {
                self.step(Action::Collective { kind: Collective::InRange(shuffle), converged: true }, false, values)
            }
            Collective::Elect => {
                let lane = self.step(Action::Special(Special::Lane), false, Vec::new());
                self.compute("setp.eq.u32", &[value, lane])?
            }
            _ => self.compute("setp.ne.u32", &[value, narrow(0)])?,
        };
        self.assign(result, value, Type::B32)?;
        self.assign(flag, truth, Type::Pred)
    }

    fn barrier(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let kinds = [
            ("sync", BarrierKind::Wait),
            ("arrive", BarrierKind::Arrive),
            ("popc", BarrierKind::Count),
            ("and", BarrierKind::All),
            ("or", BarrierKind::Any),
        ];
        let kind = kinds.iter().find(|(name, _)| instruction.has(name) && !instruction.has("cluster"));
        let (_, kind) = *kind.ok_or_else(|| lacking(instruction))?;
        let all = Operand::Int(0);
        let (result, number, threads, predicate) = match (instruction.has("red"), &instruction.operands[..]) {
            (false, [number]) => (None, number, &all, &all),
            (false, [number, threads]) => (None, number, threads, &all),
            (true, [result, number, predicate]) => (Some(result), number, &all, predicate),
            (true, [result, number, threads, predicate]) => (Some(result), number, threads, predicate),
            _ => return Err(MALFORMED.into()),
        };
        let sources: Vec<Value> = vec![
            self.source(number, Type::U32)?,
            self.source(threads, Type::U32)?,
            self.source(predicate, Type::Pred)?,
        ];
        let values = self.suspend(Transfer::Barrier(kind), sources, result.iter().len());
        result.map_or(Ok(()), |result| self.assign(result, values[0], Type::U32))
    }
}
