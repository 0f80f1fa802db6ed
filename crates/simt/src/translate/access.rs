//! Loads, stores, atomics and address conversion.

use whyslow_ptx::{Instruction, Operand, Space, Type};

use super::Refusal;
use super::builder::{Binding, Builder};
use super::compute::lacking;
use super::ir::{Access, Action, Constant, Value};
use super::operands::{MALFORMED, narrow};
use crate::run::{CONSTANT_WINDOW, LOCAL_WINDOW, SHARED_WINDOW, Update, WINDOW_SHIFT};

/// Modifiers of a load with which a program can wait for another thread's store.
const POLLING: [&str; 6] = ["volatile", "relaxed", "acquire", "cv", "cg", "mmio"];

pub(super) fn window(space: Space) -> u64 {
    match space {
        Space::Shared => SHARED_WINDOW,
        Space::Local => LOCAL_WINDOW,
        Space::Const => CONSTANT_WINDOW,
        _ => 0,
    }
}

/// Where the elements of an access lie.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Words { group: u32, offset: u32 },
    KernelParameter(u32),
    Memory { address: Value, access: Access },
}

impl Place {
    pub fn element(self, index: usize, bytes: usize) -> Self {
        let distance = (index * bytes) as u32;
        match self {
            Self::Words { group, offset } => Self::Words { group, offset: offset + distance },
            Self::KernelParameter(offset) => Self::KernelParameter(offset + distance),
            Self::Memory { address, access } => {
                let alignment = if index == 0 { access.stride } else { bytes as u8 };
                let offset = access.offset.wrapping_add(distance.into());
                Self::Memory { address, access: Access { offset, bytes: bytes as u8, alignment, ..access } }
            }
        }
    }
}

impl Builder<'_, '_> {
    pub fn memory(&mut self, instruction: &Instruction) -> Result<(), Refusal> {
        let ty = instruction.types().next();
        let space = instruction.space();
        match (instruction.opcode.as_str(), &instruction.operands[..], ty) {
            _ if instruction.has("async") => Err(lacking(instruction)),
            ("ld" | "ldu", [result, address, ..], Some(ty)) => self.load(instruction, result, address, ty),
            ("st", [address, source, ..], Some(ty)) => {
                let (elements, ty, place) = self.vector_access(instruction, source, address, ty)?;
                elements.iter().enumerate().filter(|(_, e)| **e != Operand::Sink).try_for_each(|(index, element)| {
                    let value = self.source(element, ty)?;
                    self.store(place.element(index, ty.bytes()), value, ty)
                })
            }
            ("atom", [result, address, sources @ ..], Some(ty)) => {
                self.atomic(instruction, Some(result), address, sources, ty)
            }
            ("red", [address, sources @ ..], Some(ty)) => self.atomic(instruction, None, address, sources, ty),
            ("cvta", [result, source], Some(ty)) => {
                let address = self.source(source, Type::U64)?;
                let window = window(space.ok_or(MALFORMED)?);
                let distance = Value::bits(if instruction.has("to") { window.wrapping_neg() } else { window }, true);
                let add = Action::Pure(self.pure("add.u64")?);
                self.produce(result, if ty.bytes() == 8 { ty } else { Type::U64 }, add, vec![address, distance])
            }
            ("isspacep", [result, source], _) => {
                let space = space.ok_or(MALFORMED)?;
                let address = self.source(source, Type::U64)?;
                let found = self.compute("shr.u64", &[address, narrow(WINDOW_SHIFT.into())])?;
                let inside = self.compute("setp.eq.u64", &[found, Value::bits(window(space) >> WINDOW_SHIFT, true)])?;
                // Parameters cannot be told from global memory.
                self.assign(result, if space == Space::Param { narrow(0) } else { inside }, Type::Pred)
            }
            _ => Err(lacking(instruction)),
        }
    }

    pub fn place(&mut self, operand: &Operand, mut space: Option<Space>, bytes: usize) -> Result<Place, Refusal> {
        let Operand::Address { base, offset } = operand else { return Err(MALFORMED.into()) };
        let within = |size: u32| u32::try_from(*offset).ok().filter(|&offset| offset as usize + bytes <= size as usize);
        let outside = "it reaches outside its parameter";
        match base.as_ref().and_then(|name| self.binding(name).ok()) {
            Some((Binding::Words { group, count }, _)) => {
                return Ok(Place::Words { group, offset: within(count * 4).ok_or(outside)? });
            }
            Some((Binding::KernelParameter { offset: start, bytes }, _)) => {
                return Ok(Place::KernelParameter(start + within(bytes).ok_or(outside)?));
            }
            Some((Binding::Memory { space: home, .. }, _)) => space = Some(home),
            Some((Binding::Frame(_), _)) => space = Some(Space::Local),
            _ => {}
        }
        let space = space.map(|space| match space {
            // A function's parameter whose address is taken lives in its frame.
            Space::Param if self.scope.return_block.is_some() => Space::Local,
            Space::Shared | Space::Local => space,
            _ => Space::Global,
        });
        let address = base.as_ref().map_or(Ok(narrow(0)), |name| self.value(name))?;
        let address = self.resize(address, !matches!(space, Some(Space::Shared | Space::Local)), false)?;
        Ok(Place::Memory {
            address,
            access: Access { space, offset: *offset, stride: bytes as u8, ..Access::default() },
        })
    }

    /// The elements of the data operand, their type, and the place of the whole.
    fn vector_access(
        &mut self,
        instruction: &Instruction,
        data: &Operand,
        address: &Operand,
        ty: Type,
    ) -> Result<(Vec<Operand>, Type, Place), Refusal> {
        let elements = self.elements(data);
        let (ty, count) = if ty == Type::B128 { (Type::B64, 2) } else { (ty, instruction.vector()) };
        if elements.len() != count || !matches!(count, 1 | 2 | 4 | 8) {
            return Err(MALFORMED.into());
        }
        let mut place = self.place(address, instruction.space(), count * ty.bytes())?;
        if let (Place::Memory { address, .. }, "ld" | "ldu" | "atom") = (&mut place, instruction.opcode.as_str()) {
            // A result may overwrite the address.
            let overwrites = instruction.written().iter().any(|name| instruction.read().contains(name));
            if overwrites {
                *address = self.step(Action::Copy, address.is_wide(), vec![*address]);
            }
        }
        Ok((elements, ty, place))
    }

    fn load(
        &mut self,
        instruction: &Instruction,
        result: &Operand,
        address: &Operand,
        ty: Type,
    ) -> Result<(), Refusal> {
        let (elements, ty, place) = self.vector_access(instruction, result, address, ty)?;
        let (bytes, wide) = (ty.bytes(), ty.bytes() == 8);
        for (index, element) in elements.iter().enumerate() {
            let place = place.element(index, bytes);
            let (mut action, mut sources) = match place {
                Place::Memory { address, access } => (Action::Load(access), vec![address]),
                Place::KernelParameter(offset) => {
                    let constant = Constant::Parameter { offset, bytes: bytes as u8 };
                    (Action::Copy, vec![Value::Constant { constant, wide }])
                }
                Place::Words { group, offset } => (Action::Copy, vec![self.read_words(group, offset, bytes)?]),
            };
            if ty.is_signed() && bytes < 4 {
                sources = vec![self.step(action, false, sources)];
                action = Action::Pure(self.pure(&format!("cvt.s32.{}", ty.name()))?);
            }
            self.produce(element, ty, action, sources)?;
            if index == 0 && POLLING.iter().any(|modifier| instruction.has(modifier)) {
                self.poll(element, place)?;
            }
        }
        Ok(())
    }

    fn poll(&mut self, result: &Operand, place: Place) -> Result<(), Refusal> {
        if let (Operand::Name(name), Place::Memory { address, .. }, false) =
            (result, place, self.scope.is_instrumentation)
        {
            let value = self.value(name)?;
            self.effect(Action::Poll, vec![value, address]);
        }
        Ok(())
    }

    pub fn word(&mut self, group: u32, index: u32) -> Value {
        Value::Register(self.named_register((group, index, 0), false))
    }

    fn read_words(&mut self, group: u32, offset: u32, bytes: usize) -> Result<Value, Refusal> {
        let word = self.word(group, offset / 4);
        match bytes {
            8 => {
                let high = self.word(group, offset / 4 + 1);
                self.compute("pack.b32", &[word, high])
            }
            4 => Ok(word),
            _ => self.compute("bfe.u32", &[word, narrow(u64::from(offset % 4) * 8), narrow(bytes as u64 * 8)]),
        }
    }

    pub fn store(&mut self, place: Place, value: Value, ty: Type) -> Result<(), Refusal> {
        match place {
            Place::Memory { address, access } => self.effect(Action::Store(access), vec![address, value]),
            Place::KernelParameter(_) => return Err("it stores to a kernel's parameter".into()),
            Place::Words { group, offset } => {
                let mut words = self.words_of(value)?;
                if ty.bytes() < 4 {
                    let old = self.named.get(&(group, offset / 4, 0)).copied().map_or(narrow(0), Value::Register);
                    let field = [narrow(u64::from(offset % 4) * 8), narrow(ty.bytes() as u64 * 8)];
                    words = vec![self.compute("bfi.b32", &[value, old, field[0], field[1]])?];
                }
                for (index, word) in (offset / 4..).zip(words) {
                    let register = self.named_register((group, index, 0), false);
                    self.step_into(register, Action::Copy, vec![word]);
                }
            }
        }
        Ok(())
    }

    pub fn words_of(&mut self, value: Value) -> Result<Vec<Value>, Refusal> {
        if !value.is_wide() {
            return Ok(vec![value]);
        }
        Ok(vec![self.compute("cvt.u32.u64", &[value])?, self.compute("high.b32", &[value])?])
    }

    fn atomic(
        &mut self,
        instruction: &Instruction,
        result: Option<&Operand>,
        address: &Operand,
        sources: &[Operand],
        ty: Type,
    ) -> Result<(), Refusal> {
        let update = instruction.modifiers.iter().find_map(|name| Update::named(name, ty));
        let update = update.ok_or_else(|| lacking(instruction))?;
        let (operands, ty, place) = self.vector_access(instruction, sources.first().ok_or(MALFORMED)?, address, ty)?;
        let results = result.map(|result| self.elements(result)).unwrap_or_default();
        for (index, operand) in operands.iter().enumerate() {
            let place = place.element(index, ty.bytes());
            let Place::Memory { address, access } = place else { return Err(MALFORMED.into()) };
            let first = self.source(operand, ty)?;
            let second =
                if instruction.has("cas") { self.source(sources.get(1).ok_or(MALFORMED)?, ty)? } else { first };
            let (action, sources) = (Action::Atomic(access, update), vec![address, first, second]);
            match results.get(index) {
                None | Some(Operand::Sink) => self.effect(action, sources),
                Some(result) => self.produce(result, ty, action, sources).and_then(|()| self.poll(result, place))?,
            }
        }
        Ok(())
    }
}
