//! Instructions that only compute. Those with several results or optional parts become several steps.

use whyslow_ptx::{Instruction, Operand, Type};

use super::Refusal;
use super::builder::Builder;
use super::ir::{Action, Value};
use super::operands::{MALFORMED, narrow, split_pair};
use crate::scalar::{Format, Rounding};

pub(super) fn full_name(instruction: &Instruction) -> String {
    instruction.modifiers.iter().fold(instruction.opcode.clone(), |name, modifier| name + "." + modifier)
}

fn name_without(instruction: &Instruction, modifier: &str) -> String {
    full_name(instruction).replace(&format!(".{modifier}"), "")
}

pub(super) fn lacking(instruction: &Instruction) -> Refusal {
    format!("it lacks `{}`", full_name(instruction))
}

impl Builder<'_, '_> {
    pub fn computation(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let types: Vec<Type> = instruction.types().collect();
        let (result, sources) = instruction.operands.split_first().ok_or_else(|| lacking(instruction))?;
        match (instruction.opcode.as_str(), &types[..], sources) {
            ("mov", &[ty], [source]) => self.movement(result, source, ty),
            ("setp", &[ty], [a, b, rest @ ..]) => {
                let (first, second) = split_pair(result);
                let [holds, other] = self.comparison(instruction, ty, [a, b], rest.first(), second.is_some())?;
                self.assign_computed(first, holds)?;
                second.map_or(Ok(()), |second| self.assign(second, other, Type::Pred))
            }
            ("set", &[to, ty], [a, b, rest @ ..]) => {
                let is_pair = matches!(ty, Type::F16x2 | Type::Bf16x2);
                let [low, high] = self.comparison(instruction, ty, [a, b], rest.first(), is_pair)?;
                let truth = narrow(Format::of(to).map_or(u64::MAX, |format| format.round(1.0, Rounding::Nearest)));
                let mut value = self.compute("selp.b32", &[truth, narrow(0), low])?;
                if is_pair {
                    let high = self.compute("selp.b32", &[truth, narrow(0), high])?;
                    value = self.compute("pack.b16", &[value, high])?;
                }
                self.assign(result, value, to)
            }
            ("slct", &[ty, by], [a, b, c]) => {
                let (a, b, c) = (self.source(a, ty)?, self.source(b, ty)?, self.source(c, by)?);
                let flush = if instruction.has("ftz") { ".ftz" } else { "" };
                let first = self.compute(&format!("setp.ge{flush}.{}", by.name()), &[c, narrow(0)])?;
                let value = self.compute(&format!("selp.{}", ty.name()), &[a, b, first])?;
                self.assign(result, value, ty)
            }
            ("min" | "max", &[Type::F32], [_, _, _]) => self.extreme_of_three(instruction, result, sources),
            ("add" | "sub" | "fma", &[Type::F32, half @ (Type::F16 | Type::Bf16)], [halves @ .., single]) => {
                let mut values = Vec::new();
                for source in halves {
                    let value = self.source(source, half)?;
                    values.push(self.compute(&format!("cvt.f32.{}", half.name()), &[value])?);
                }
                values.push(self.source(single, Type::F32)?);
                let pure = self.pure(&name_without(instruction, half.name()))?;
                if values.len() != pure.sources.len() {
                    return Err(MALFORMED.into());
                }
                self.produce(result, Type::F32, Action::Pure(pure), values)
            }
            ("lop3", _, [words @ .., with]) if words.len() == 4 => {
                let logic = ["and", "or"].into_iter().find(|logic| instruction.has(logic)).ok_or(MALFORMED)?;
                let words = words.iter().map(|word| self.source(word, Type::B32)).collect::<Result<Vec<_>, _>>()?;
                let (value, with) = (self.compute("lop3.b32", &words)?, self.source(with, Type::Pred)?);
                let is_set = self.compute("setp.ne.b32", &[value, narrow(0)])?;
                let holds = self.compute(&format!("{logic}.pred"), &[is_set, with])?;
                let (word, flag) = split_pair(result);
                self.assign(word, value, Type::B32)?;
                self.assign(flag.ok_or(MALFORMED)?, holds, Type::Pred)
            }
            (opcode, &[ty], _) if matches!(opcode, "addc" | "subc" | "madc") || instruction.has("cc") => {
                self.extended(instruction, ty, result, sources)
            }
            (opcode, _, _) => {
                let pure = self.pure(&full_name(instruction))?;
                if sources.len() != pure.sources.len() {
                    return Err(format!("{} with {} sources", lacking(instruction), sources.len()));
                }
                let mut values = Vec::new();
                for (index, (source, &ty)) in sources.iter().zip(&pure.sources).enumerate() {
                    values.push(match source {
                        Operand::Name(name) if opcode.starts_with('v') && index < 2 && name.contains('.') => {
                            self.video_source(instruction, name, types[types.len() - 2 + index])?
                        }
                        _ => self.source(source, ty)?,
                    });
                }
                self.produce(result, pure.result, Action::Pure(pure), values)
            }
        }
    }

    fn extreme_of_three(
        &mut self,
        instruction: &Instruction,
        result: &Operand,
        sources: &[Operand],
    ) -> Result<(), Refusal> {
        let mut values = sources.iter().map(|source| self.source(source, Type::F32)).collect::<Result<Vec<_>, _>>()?;
        if instruction.has("abs") {
            values = values.iter().map(|&value| self.compute("abs.f32", &[value])).collect::<Result<_, _>>()?;
        }
        let name = name_without(instruction, "abs");
        let of_two = self.compute(&name, &values[..2])?;
        let of_three = self.compute(&name, &[of_two, values[2]])?;
        self.assign(result, of_three, Type::F32)
    }

    /// Assigns a predicate, redirecting the step that has just computed it instead of copying.
    fn assign_computed(&mut self, destination: &Operand, value: Value) -> Result<(), Refusal> {
        match self.body.blocks[self.current].steps.pop_if(|step| step.result == value.register()) {
            Some(step) => self.produce(destination, Type::Pred, step.action, step.sources),
            None => self.assign(destination, value, Type::Pred),
        }
    }

    fn movement(&mut self, result: &Operand, source: &Operand, ty: Type) -> Result<(), Refusal> {
        let (results, sources) = (self.elements(result), self.elements(source));
        let part = match (ty.bytes(), results.len().max(sources.len())) {
            (16, _) => Type::B64,
            _ if results.len() == sources.len() => ty,
            (8, 2) => Type::B32,
            (8, 4) | (4, 2) => Type::B16,
            (4, 4) | (2, 2) => Type::B8,
            _ => return Err(MALFORMED.into()),
        };
        let source_type = if sources.len() == 1 { ty } else { part };
        let mut values =
            sources.iter().map(|source| self.source(source, source_type)).collect::<Result<Vec<_>, _>>()?;
        if results.len() > 1 {
            // The destinations may be among the sources.
            values = values.iter().map(|&value| self.step(Action::Copy, value.is_wide(), vec![value])).collect();
        }
        let mut bytes = source_type.bytes();
        while values.len() > results.len() {
            let pack = format!("pack.b{}", bytes * 8);
            let pairs = values.chunks_exact(2).map(|pair| self.compute(&pack, pair));
            (values, bytes) = (pairs.collect::<Result<_, _>>()?, bytes * 2);
        }
        while (1..results.len()).contains(&values.len()) {
            bytes /= 2;
            let mut halves = Vec::new();
            for value in values {
                halves.push(self.resize(value, false, false)?);
                halves.push(match bytes {
                    4 => self.compute("high.b32", &[value])?,
                    _ => self.compute("shr.u32", &[value, narrow(bytes as u64 * 8)])?,
                });
            }
            values = halves;
        }
        results.iter().zip(values).try_for_each(|(result, value)| self.assign(result, value, part))
    }

    /// The first result and, if wanted, the second: its opposite, or the comparison of a pair's upper halves.
    fn comparison(
        &mut self,
        instruction: &Instruction,
        ty: Type,
        [a, b]: [&Operand; 2],
        with: Option<&Operand>,
        wants_both: bool,
    ) -> Result<[Value; 2], Refusal> {
        let relation = instruction.modifiers.first().ok_or(MALFORMED)?;
        let flush = if instruction.has("ftz") { ".ftz" } else { "" };
        let name = format!("setp.{relation}{flush}.{}", ty.name().trim_end_matches("x2"));
        let (a, b) = (self.source(a, ty)?, self.source(b, ty)?);
        let mut results = vec![self.compute(&name, &[a, b])?];
        if wants_both && matches!(ty, Type::F16x2 | Type::Bf16x2) {
            let highs = [self.compute("shr.u32", &[a, narrow(16)])?, self.compute("shr.u32", &[b, narrow(16)])?];
            results.push(self.compute(&name, &highs)?);
        } else if wants_both {
            results.push(self.compute("not.pred", &results[..1])?);
        }
        if let Some(with) = with {
            let logic = ["and", "or", "xor"].into_iter().find(|logic| instruction.has(logic)).ok_or(MALFORMED)?;
            let with = self.source(with, Type::Pred)?;
            for result in &mut results {
                *result = self.compute(&format!("{logic}.pred"), &[*result, with])?;
            }
        }
        Ok([results[0], results[results.len() - 1]])
    }

    fn extended(
        &mut self,
        instruction: &Instruction,
        ty: Type,
        result: &Operand,
        sources: &[Operand],
    ) -> Result<(), Refusal> {
        let mut values = sources.iter().map(|source| self.source(source, ty)).collect::<Result<Vec<_>, _>>()?;
        if let [a, b, c] = values[..] {
            let half = if instruction.has("hi") { "hi" } else { "lo" };
            values = vec![self.compute(&format!("mul.{half}.{}", ty.name()), &[a, b])?, c];
        }
        let [a, mut b] = values[..] else { return Err(MALFORMED.into()) };
        // A subtraction adds the complement, so its flag means "no borrow". nvcc's 128-bit division reads it with `addc`.
        let (subtracts, bits) = (instruction.opcode.starts_with("sub"), ty.bytes() * 8);
        if subtracts {
            b = self.compute(&format!("not.b{bits}"), &[b])?;
        }
        let form = format!("add.u{bits}");
        let carry =
            if instruction.opcode.ends_with('c') { Value::Register(self.carry) } else { narrow(subtracts.into()) };
        let sum = self.compute(&format!("carrying.{form}"), &[a, b, carry])?;
        if instruction.has("cc") {
            let carry = self.compute(&format!("carry.{form}"), &[a, b, carry])?;
            self.step_into(self.carry, Action::Copy, vec![carry]);
        }
        self.assign(result, sum, ty)
    }

    /// The byte or half that a scalar video instruction selects.
    fn video_source(&mut self, instruction: &Instruction, name: &str, ty: Type) -> Result<Value, Refusal> {
        let (register, selector) = name.split_once('.').ok_or(MALFORMED)?;
        let (index, bits) = match *selector.as_bytes() {
            [b'b', index @ b'0'..=b'3'] if !instruction.opcode.ends_with(['2', '4']) => (index - b'0', 8),
            [b'h', index @ b'0'..=b'1'] if !instruction.opcode.ends_with(['2', '4']) => (index - b'0', 16),
            _ => return Err(format!("it lacks the selector of {name}")),
        };
        let whole = self.value(register)?;
        self.compute(&format!("bfe.{}", ty.name()), &[whole, narrow(u64::from(index) * bits), narrow(bits)])
    }
}
