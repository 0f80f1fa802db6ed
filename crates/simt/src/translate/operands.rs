//! Operands as values and as destinations.

use whyslow_ptx::{Item, Operand, Type};

use super::Refusal;
use super::builder::{Binding, Builder};
use super::ir::{Action, Constant, Register, Value};
use crate::module::{float_as, integer_as};
use crate::run::Special;
use crate::scalar::Format;

pub(super) const MALFORMED: &str = "its operands are not those of the PTX manual";

pub(super) fn narrow(bits: u64) -> Value {
    Value::bits(bits, false)
}

fn component(selector: &str) -> Option<usize> {
    ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|name| *name == selector).map(|index| index % 4)
}

impl Builder<'_, '_> {
    pub fn binding(&mut self, name: &str) -> Result<(Binding, u32), Refusal> {
        if let Some((binding, number)) = self.scope.names.find(name) {
            return Ok((*binding, number));
        }
        let module = self.unit.module;
        match module.items.get(name).map(|&item| (item, &module.syntax.items[item])) {
            Some((_, Item::Variable(variable))) => Ok((self.static_variable(variable)?, 0)),
            Some((item, _)) => {
                let address = Value::bits(module.function_address(item), true);
                Ok((Binding::Memory { space: whyslow_ptx::Space::Global, address }, 0))
            }
            None => Err(format!("it does not know {name}")),
        }
    }

    pub fn named_register(&mut self, key: (u32, u32, u32), wide: bool) -> Register {
        let known = self.named.get(&key).copied();
        let register = known.unwrap_or_else(|| self.register(wide));
        self.named.insert(key, register);
        register
    }

    /// A register's value, or the address of a variable in its own space.
    pub fn value(&mut self, name: &str) -> Result<Value, Refusal> {
        let (stem, selector) = name.split_once('.').unwrap_or((name, "x"));
        let index = component(selector).ok_or_else(|| format!("it lacks the selector of {name}"))?;
        if self.scope.names.find(stem).is_none()
            && let Some(special) = self.special(stem, index)
        {
            return Ok(special);
        }
        match self.binding(stem)? {
            (Binding::Registers { group, ty, .. }, number) => {
                Ok(Value::Register(self.named_register((group, number, index as u32), ty.bytes() == 8)))
            }
            (Binding::KernelParameter { offset, .. }, _) => {
                Ok(Value::Constant { constant: Constant::ParameterAddress(offset), wide: true })
            }
            (Binding::Memory { address, .. }, _) => Ok(address),
            (Binding::Frame(offset), _) => self.frame_address(offset),
            (Binding::Words { .. }, _) => Err(format!("it cannot take the address of {name}")),
        }
    }

    fn special(&mut self, name: &str, axis: usize) -> Option<Value> {
        let constant = |constant| Some(Value::Constant { constant, wide: false });
        let special = match name.strip_prefix('%').filter(|_| axis < 3)? {
            "tid" => Special::Thread(axis),
            // Each block is a cluster of its own.
            "ctaid" | "clusterid" => Special::Block(axis),
            "ntid" => return constant(Constant::BlockSize(axis)),
            "nctaid" | "nclusterid" => return constant(Constant::GridSize(axis)),
            "laneid" => Special::Lane,
            "warpid" => Special::Warp,
            "lanemask_eq" => Special::LaneMask { below: false, own: true, above: false },
            "lanemask_lt" => Special::LaneMask { below: true, own: false, above: false },
            "lanemask_le" => Special::LaneMask { below: true, own: true, above: false },
            "lanemask_gt" => Special::LaneMask { below: false, own: false, above: true },
            "lanemask_ge" => Special::LaneMask { below: false, own: true, above: true },
            "clock" | "clock64" | "globaltimer" | "globaltimer_lo" => Special::Clock,
            "clock_hi" | "globaltimer_hi" => {
                let clock = self.step(Action::Special(Special::Clock), true, Vec::new());
                return self.compute("high.b32", &[clock]).ok();
            }
            "dynamic_smem_size" => return constant(Constant::DynamicSharedBytes),
            "total_smem_size" | "aggr_smem_size" => return constant(Constant::TotalSharedBytes),
            "smid" | "gridid" | "cluster_ctaid" | "cluster_ctarank" | "is_explicit_cluster" => return Some(narrow(0)),
            "nsmid" | "cluster_nctaid" | "cluster_nctarank" => return Some(narrow(1)),
            "reserved_smem_offset_1" => return Some(narrow(self.unit.reserved_shared_address())),
            "nwarpid" => return Some(narrow(64)),
            "envreg1" => return constant(Constant::Workspace { shift: 32 }),
            "envreg2" => return constant(Constant::Workspace { shift: 0 }),
            other => return other.starts_with("envreg").then_some(narrow(0)),
        };
        Some(self.step(Action::Special(special), special == Special::Clock, Vec::new()))
    }

    /// Truncates or extends.
    pub fn resize(&mut self, value: Value, wide: bool, signed: bool) -> Result<Value, Refusal> {
        match (value.is_wide(), wide) {
            (true, false) => self.compute("cvt.u32.u64", &[value]),
            (false, true) => self.compute(if signed { "cvt.s64.s32" } else { "cvt.u64.u32" }, &[value]),
            _ => Ok(value),
        }
    }

    pub fn source(&mut self, operand: &Operand, ty: Type) -> Result<Value, Refusal> {
        let wide = ty.bytes() == 8;
        let value = match operand {
            Operand::Name(name) => self.value(name)?,
            Operand::Not(name) => self.value(name).and_then(|value| self.compute("not.pred", &[value]))?,
            Operand::Offset(name, offset) => {
                let base = self.value(name)?;
                self.compute(if wide { "add.u64" } else { "add.u32" }, &[base, Value::bits(*offset as u64, wide)])?
            }
            Operand::Int(value) => Value::bits(integer_as(*value, ty), wide),
            Operand::F32(bits) => Value::bits(float_as((*bits).into(), Format::SINGLE, ty), wide),
            Operand::F64(bits) => Value::bits(float_as(*bits, Format::DOUBLE, ty), wide),
            Operand::Vector(parts) if parts.len() == 1 => self.source(&parts[0], ty)?,
            _ => return Err(MALFORMED.into()),
        };
        self.resize(value, wide, false)
    }

    /// The elements of a vector operand, which may also be the name of a vector register.
    pub fn elements(&mut self, operand: &Operand) -> Vec<Operand> {
        match operand {
            Operand::Vector(parts) => parts.clone(),
            Operand::Name(name) => match self.scope.names.find(name) {
                Some((&Binding::Registers { vector: count @ 2.., .. }, _)) => {
                    "xyzw".chars().take(count as usize).map(|axis| Operand::Name(format!("{name}.{axis}"))).collect()
                }
                _ => vec![operand.clone()],
            },
            _ => vec![operand.clone()],
        }
    }

    fn destination(&mut self, operand: &Operand) -> Result<Option<Register>, Refusal> {
        match operand {
            Operand::Sink => Ok(None),
            Operand::Name(name) => Ok(Some(self.value(name)?.register().ok_or(MALFORMED)?)),
            _ => Err(MALFORMED.into()),
        }
    }

    /// Writes a value of type `ty`, extending it if the register is wider.
    pub fn assign(&mut self, operand: &Operand, value: Value, ty: Type) -> Result<(), Refusal> {
        if let Some(register) = self.destination(operand)? {
            let value = self.resize(value, register.wide, ty.is_signed())?;
            self.step_into(register, Action::Copy, vec![value]);
        }
        Ok(())
    }

    /// Writes the result of a step, without a copy where the register fits.
    pub fn produce(&mut self, operand: &Operand, ty: Type, action: Action, sources: Vec<Value>) -> Result<(), Refusal> {
        let wide = ty.bytes() == 8;
        match self.destination(operand)? {
            Some(register) if register.wide == wide => self.step_into(register, action, sources),
            _ => {
                let value = self.step(action, wide, sources);
                self.assign(operand, value, ty)?;
            }
        }
        Ok(())
    }
}

/// The two destinations of `a|b`, where the second is optional.
pub(super) fn split_pair(operand: &Operand) -> (&Operand, Option<&Operand>) {
    if let Operand::Pair(first, second) = operand { (first, Some(second)) } else { (operand, None) }
}
