//! The PTX that fills each blank of the header.
//!
//! A blank is a constant of the site, a register that is set once for the function or the block, or a few instructions
//! in the place of the read.

use whyslow_ptx::{Guard, Type};

use super::template::{BLANK, OWN_REGISTER};
use crate::placement::{Base, Details};
use crate::site::{Code, Instruction, Register, Space, opcode_number};

/// The module's variable that the session fills before a launch.
pub(crate) const CONTROL: &str = "whyslow_control";

/// The words of [`CONTROL`]. The settings follow.
pub(crate) struct Control {
    /// 0 turns the handlers off.
    pub counters: u64,
    pub shard_bytes: u64,
    pub shard_mask: u64,
    pub thread_words: u64,
    pub launch: u64,
}

impl Control {
    pub const WORDS: usize = 5;

    pub fn words(&self) -> [u64; Self::WORDS] {
        [self.counters, self.shard_bytes, self.shard_mask, self.thread_words, self.launch]
    }
}

/// A register that many sites share. In `code`, `#` stands for [`BLANK`].
pub(super) struct Shared {
    pub name: &'static str,
    pub ty: Type,
    /// Whether it is set again in each block.
    pub is_of_block: bool,
    pub needs: &'static [&'static str],
    pub code: &'static str,
}

const fn of_function(name: &'static str, ty: Type, needs: &'static [&'static str], code: &'static str) -> Shared {
    Shared { name, ty, is_of_block: false, needs, code }
}

const fn of_block(name: &'static str, ty: Type, needs: &'static [&'static str], code: &'static str) -> Shared {
    Shared { name, ty, is_of_block: true, needs, code }
}

/// Scratch for the code of [`SHARED`] and for saved values.
pub(super) const SCRATCH: &str = ".reg .b32 #x, #y, #z, #old_base32; .reg .b64 #wide, #wider, #old_base64; \
                                  .reg .pred #old_guard;";

pub(super) const SHARED: [Shared; 12] = [
    of_function("lane", Type::B32, &[], "mov.u32 #lane, %laneid;"),
    of_function("lower_lanes", Type::B32, &[], "mov.u32 #lower_lanes, %lanemask_lt;"),
    of_function("is_on", Type::Pred, &[], "ld.global.u64 #wide, [whyslow_control]; setp.ne.u64 #is_on, #wide, 0;"),
    of_function(
        "counters",
        Type::B64,
        &[],
        "mov.u32 #x, %smid; ld.global.u32 #y, [whyslow_control+16]; and.b32 #x, #x, #y;
         ld.global.u32 #y, [whyslow_control+8]; ld.global.u64 #wide, [whyslow_control];
         mad.wide.u32 #counters, #x, #y, #wide;",
    ),
    of_function("launch", Type::B64, &[], "ld.global.u64 #launch, [whyslow_control+32];"),
    of_function(
        "thread",
        Type::B64,
        &[],
        "mov.u32 #x, %ctaid.z; mov.u32 #y, %nctaid.y; mov.u32 #z, %ctaid.y; mad.lo.u32 #x, #x, #y, #z;
         mov.u32 #y, %nctaid.x; mov.u32 #z, %ctaid.x; cvt.u64.u32 #wide, #z; mad.wide.u32 #wider, #x, #y, #wide;
         mov.u32 #x, %ntid.x; mov.u32 #y, %ntid.y; mul.lo.u32 #x, #x, #y; mov.u32 #z, %ntid.z; mul.lo.u32 #x, #x, #z;
         cvt.u64.u32 #wide, #x; mul.lo.u64 #wider, #wider, #wide;
         mov.u32 #x, %tid.z; mov.u32 #z, %tid.y; mad.lo.u32 #x, #x, #y, #z;
         mov.u32 #y, %ntid.x; mov.u32 #z, %tid.x; mad.lo.u32 #x, #x, #y, #z;
         cvt.u64.u32 #wide, #x; add.u64 #thread, #wider, #wide;",
    ),
    of_function(
        "thread_word",
        Type::B64,
        &["thread"],
        "ld.global.u64 #wide, [whyslow_control+24]; mad.lo.u64 #thread_word, #thread, 8, #wide;",
    ),
    of_block("active", Type::B32, &[], "activemask.b32 #active;"),
    of_block("active_size", Type::B32, &["active"], "popc.b32 #active_size, #active;"),
    of_block("active_first", Type::B32, &["active"], "brev.b32 #x, #active; clz.b32 #active_first, #x;"),
    of_block(
        "leads",
        Type::Pred,
        &["active", "lower_lanes"],
        "and.b32 #x, #active, #lower_lanes; setp.eq.u32 #leads, #x, 0;",
    ),
    // Set before each handler that reads it.
    of_function("executing", Type::B32, &[], ""),
];

/// Whether `name` is a register that holds one value throughout a handler.
pub(super) fn is_shared(name: &str) -> bool {
    let is_known = |name: &str| name.starts_with("setting_") || SHARED.iter().any(|shared| shared.name == name);
    name.strip_prefix(BLANK).is_some_and(is_known)
}

/// Where one copy of a handler stands.
pub(crate) struct Site<'a> {
    pub code: &'a Code,
    pub index: usize,
    pub details: &'a Details,
    /// With its position among the operands or results.
    pub register: Option<(usize, &'a Register)>,
    pub architecture: u32,
    /// Whether a generic address may lie in another block's shared memory.
    pub has_clusters: bool,
    /// Other sites will run the same copy, so this one's number and line are not constants.
    pub shares_copy: bool,
}

impl Site<'_> {
    fn instruction(&self) -> &Instruction {
        &self.code.instructions[self.index]
    }

    pub fn constant(&self, blank: &str) -> Option<i64> {
        let (instruction, is_guarded) = (self.instruction(), self.details.guard.is_some());
        Some(match blank {
            "id" | "line" if self.shares_copy => return None,
            "id" => (self.code.first_id + self.index) as i64,
            "line" => self.code.frames[instruction.frame].line.into(),
            "opcode" => opcode_number(&instruction.opcode).into(),
            "classes" => instruction.classes.0.into(),
            "architecture" => self.architecture.into(),
            "is_guarded" => is_guarded.into(),
            "executes" if !is_guarded => 1,
            "direction" if !is_guarded && self.details.table.is_none() => 1,
            "width" => instruction.width.into(),
            "is_generic" => (instruction.space == Space::Generic).into(),
            "space" if instruction.space != Space::Generic => instruction.space as i64,
            "address" | "shared_address" if instruction.space == Space::None => 0,
            "bits" => self.register?.1.bits.into(),
            "position" => self.register?.0 as i64,
            _ => return None,
        })
    }

    /// Instructions that put a blank's value in `to`, if it is not a register already.
    pub fn read(&self, blank: &str, to: &str, types: &mut Vec<Type>) -> Option<String> {
        let mut code = Snippet { text: String::new(), types };
        let value = match blank {
            "is_first" => code.put(Type::B32, &format!("selp.b32 _, 1, 0, {BLANK}leads")),
            "executes" => self.if_executing("1", &mut code),
            "direction" => self.direction(&mut code),
            "address" => self.address_in_space(&mut code),
            "shared_address" => self.shared_address(&mut code),
            "space" => self.space(&mut code),
            "value" | "value32" => {
                let register = self.register?.1;
                code.resized(&register.name, register.bits, if blank == "value" { 64 } else { 32 })
            }
            _ => return None,
        };
        let bits = if matches!(blank, "address" | "value") { 64 } else { 32 };
        Some(format!("{} mov.b{bits} {to}, {value};", code.text))
    }

    /// Instructions that put the 64-bit `value` in the site's register.
    pub fn write(&self, value: &str, types: &mut Vec<Type>) -> Option<String> {
        let mut code = Snippet { text: String::new(), types };
        let Register { name, bits } = self.register?.1;
        let value = code.put(Type::B64, &format!("mov.b64 _, {value}"));
        let last = match bits {
            1 => format!("setp.ne.b64 {name}, {}, 0;", code.put(Type::B64, &format!("and.b64 _, {value}, 1"))),
            8 => format!("cvt.u8.u64 {name}, {value};"),
            _ => format!("mov.b{bits} {name}, {};", code.resized(&value, 64, *bits)),
        };
        Some(code.text + &last)
    }

    fn if_executing(&self, value: &str, code: &mut Snippet) -> String {
        match &self.details.guard {
            None => value.to_owned(),
            Some(Guard { predicate, negated: false }) => {
                code.put(Type::B32, &format!("selp.b32 _, {value}, 0, {predicate}"))
            }
            Some(Guard { predicate, negated: true }) => {
                code.put(Type::B32, &format!("selp.b32 _, 0, {value}, {predicate}"))
            }
        }
    }

    fn direction(&self, code: &mut Snippet) -> String {
        let Some((index, firsts)) = &self.details.table else { return self.if_executing("1", code) };
        let mut direction = code.put(Type::B32, &format!("add.u32 _, {index}, 1"));
        for (entry, first) in firsts.iter().enumerate().filter(|&(entry, &first)| entry != first) {
            let is_entry = code.put(Type::Pred, &format!("setp.eq.u32 _, {index}, {entry}"));
            direction = code.put(Type::B32, &format!("selp.b32 _, {}, {direction}, {is_entry}", first + 1));
        }
        self.if_executing(&direction, code)
    }

    /// The address as the instruction has it, in so many bits.
    fn address(&self, bits: u32, code: &mut Snippet) -> String {
        let (ty, offset) = (bit_type(bits), self.details.offset);
        let base = match &self.details.base {
            Base::Zero => "0".to_owned(),
            // The sum wraps at the register's width.
            Base::Register(Register { name, bits: 32 }) => {
                let sum = code.put(Type::B32, &format!("add.s32 _, {name}, {offset}"));
                return code.resized(&sum, 32, bits);
            }
            Base::Register(register) => code.resized(&register.name, register.bits, bits),
            Base::Variable(name, space) if self.instruction().space == Space::Generic => {
                code.put(ty, &format!("cvta.{}.u64 _, {name}", space.name()))
            }
            Base::Variable(name, _) => code.put(ty, &format!("mov.u{bits} _, {name}")),
        };
        code.put(ty, &format!("add.s{bits} _, {base}, {offset}"))
    }

    fn shared(&self) -> &'static str {
        if self.has_clusters { "shared::cluster" } else { "shared" }
    }

    /// Picks by the space of a generic address: `global`, or what `otherwise` gives for another.
    fn by_space(
        &self,
        ty: Type,
        global: String,
        address: &str,
        code: &mut Snippet,
        otherwise: impl Fn(&str, Space, &mut Snippet) -> String,
    ) -> String {
        let spaces = [(self.shared(), Space::Shared), ("local", Space::Local), ("const", Space::Constant)];
        spaces.into_iter().fold(global, |chosen, (name, space)| {
            let is_there = code.put(Type::Pred, &format!("isspacep.{name} _, {address}"));
            let there = otherwise(name, space, code);
            code.put(ty, &format!("selp.{} _, {there}, {chosen}, {is_there}", ty.name()))
        })
    }

    fn space(&self, code: &mut Snippet) -> String {
        let (address, global) = (self.address(64, code), (Space::Global as u32).to_string());
        self.by_space(Type::B32, global, &address, code, |_, space, _| (space as u32).to_string())
    }

    fn address_in_space(&self, code: &mut Snippet) -> String {
        let address = self.address(64, code);
        if self.instruction().space != Space::Generic {
            return address;
        }
        let convert =
            |name: &str, _, code: &mut Snippet| code.put(Type::B64, &format!("cvta.to.{name}.u64 _, {address}"));
        self.by_space(Type::B64, address.clone(), &address, code, convert)
    }

    fn shared_address(&self, code: &mut Snippet) -> String {
        if self.instruction().space == Space::Shared {
            return self.address(32, code);
        }
        let mut address = self.address(64, code);
        if self.instruction().space == Space::Generic {
            address = code.put(Type::B64, &format!("cvta.to.{}.u64 _, {address}", self.shared()));
        }
        code.resized(&address, 64, 32)
    }
}

fn bit_type(bits: u32) -> Type {
    match bits {
        16 => Type::B16,
        32 => Type::B32,
        _ => Type::B64,
    }
}

/// Instructions whose results go to new registers of the handler.
struct Snippet<'a> {
    text: String,
    types: &'a mut Vec<Type>,
}

impl Snippet<'_> {
    /// Adds an instruction whose destination is written `_`, and returns that.
    fn put(&mut self, ty: Type, instruction: &str) -> String {
        let result = format!("{OWN_REGISTER}{}", self.types.len());
        self.types.push(ty);
        self.text += &instruction.replacen(" _,", &format!(" {result},"), 1);
        self.text.push(';');
        result
    }

    /// A register of any type as an unsigned number of `to` bits.
    fn resized(&mut self, name: &str, from: u32, to: u32) -> String {
        let source = match from {
            1 => return self.put(bit_type(to), &format!("selp.b{to} _, 1, 0, {name}")),
            8 => name.to_owned(),
            _ => self.put(bit_type(from), &format!("mov.b{from} _, {name}")),
        };
        if from == to { source } else { self.put(bit_type(to), &format!("cvt.u{to}.u{from} _, {source}")) }
    }
}
