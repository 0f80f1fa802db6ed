//! The memory that an instruction accesses.

use crate::listing::Instruction;
use crate::registers::{File, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load,
    Store,
    Atomic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Constant,
    Generic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    pub space: Space,
    /// In bytes.
    pub width: u32,
    /// The address is the sum of these and the offset. Each says whether it is a pair.
    pub registers: Vec<(Register, bool)>,
    pub offset: i32,
}

impl Access {
    pub fn has_wide_address(&self) -> bool {
        matches!(self.space, Space::Global | Space::Generic)
    }
}

impl Instruction {
    /// `Err` for an access whose address cannot be worked out. Parameters are not traffic.
    pub fn access(&self) -> Result<Option<Access>, &'static str> {
        use {AccessKind::*, Space::*};
        let classes = &self.word.architecture.classes;
        let kinds = [(&classes.load, Load), (&classes.store, Store), (&classes.atomic, Atomic)];
        let Some(&(_, kind)) = kinds.iter().find(|(names, _)| self.is(names)) else { return Ok(None) };
        let spaces = [
            (&classes.global, Global),
            (&classes.shared, Shared),
            (&classes.local, Local),
            (&classes.constant, Constant),
        ];
        let space = spaces.iter().find(|(names, _)| self.is(names)).map_or(Generic, |&(_, space)| space);
        if self.is_disabled || self.operands.iter().any(|operand| operand.starts_with("c[0x0]")) {
            return Ok(None);
        }

        const UNKNOWN: &str = "an access in an unknown form";
        let width = self.word.architecture.width(&self.opcode);
        let mut access = Access { kind, space, width, registers: Vec::new(), offset: 0 };
        let sum = self.operands.iter().find_map(|operand| operand.strip_suffix(']')?.rsplit('[').next());
        for term in sum.ok_or(UNKNOWN)?.split('+') {
            let (name, suffix) = term.split_once('.').unwrap_or((term, ""));
            match Register::parse(name) {
                _ if !["", "64", "U32"].contains(&suffix) => return Err(UNKNOWN),
                _ if ["RZ", "URZ"].contains(&name) => {}
                Some(register @ Register { file: File::General | File::Uniform, .. }) => {
                    access.registers.push((register, access.has_wide_address() && suffix != "U32"));
                }
                _ => access.offset = i32::from_str_radix(&name.replacen("0x", "", 1), 16).map_err(|_| UNKNOWN)?,
            }
        }
        Ok(Some(access))
    }
}
