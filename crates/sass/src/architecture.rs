//! An architecture's data file. Its comments say what each entry means.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rustc_hash::FxHashSet;
use serde::Deserialize;

use crate::registers::File;

const FILES: [&str; 1] = [include_str!("../sm_90.toml")];
const WARP: u32 = 32;

/// The lowest bit, and the width.
pub(crate) type Field = [u32; 2];

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Names(FxHashSet<String>);

impl From<String> for Names {
    fn from(list: String) -> Self {
        Self(list.split_whitespace().map(str::to_owned).collect())
    }
}

impl Names {
    /// `opcode` has its modifiers.
    pub fn has(&self, opcode: &str) -> bool {
        let ends = opcode.match_indices('.').map(|(at, _)| at).chain([opcode.len()]);
        ends.take(2).any(|end| self.0.contains(&opcode[..end]))
    }

    pub fn has_modifier_of(&self, opcode: &str) -> bool {
        opcode.split('.').skip(1).any(|modifier| self.0.contains(modifier))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Architecture {
    pub number: u32,
    pub(crate) registers: RegisterLimits,
    pub(crate) cycles: Cycles,
    pub(crate) fields: Fields,
    pub(crate) opcodes: Opcodes,
    pub(crate) classes: Classes,
    unseen: BTreeMap<String, Names>,
    widths: BTreeMap<String, Names>,
    pub(crate) relative: Vec<Relative>,
    listed: BTreeMap<String, [usize; 2]>,
    layouts: BTreeMap<String, Names>,
    emitted: BTreeMap<String, Vec<toml::Value>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct RegisterLimits {
    pub most: u32,
    pub reserved: u32,
    pub unit: u32,
    warp_unit: u32,
    of_block: u32,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Cycles {
    pub fixed: u32,
    pub r#move: u32,
    pub tensor: u32,
    pub scoreboard: u32,
    pub branch: u32,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Fields {
    pub form: Field,
    pub uniform: Field,
    pub guard: Field,
    pub condition: Field,
    pub immediate: Field,
    pub displacement: Field,
    pub stall: Field,
    pub stays: Field,
    pub write_scoreboard: Field,
    pub read_scoreboard: Field,
    pub waits: Field,
    pub reuse: Field,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Opcodes {
    pub fixed: Names,
    pub scoreboarded: Names,
    pub tensor: Names,
    pub asynchronous: Names,
    pub immovable: Names,
    pub sets_register_count: Names,
    pub begins_collective: Names,
    pub ends_collective: Names,
    pub jumps: Names,
    pub indirect_jumps: Names,
    pub calls: Names,
    pub between_sections: Names,
    pub returns: Names,
    pub exits: Names,
    pub warp_jumps: Names,
    pub regroups: Names,
    pub brackets: Names,
    pub yields: Names,
    pub doubly_guarded: Names,
    pub agreed: Names,
    pub disagreed: Names,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Classes {
    pub load: Names,
    pub store: Names,
    pub atomic: Names,
    pub global: Names,
    pub shared: Names,
    pub local: Names,
    pub constant: Names,
    barrier: Names,
    warp: Names,
    floating: Names,
    texture: Names,
    copy: Names,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Relative {
    pub opcodes: Names,
    pub shift: u32,
    pub fields: Vec<Field>,
}

/// What an opcode does.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// Any jump, call, return or exit.
    pub is_control: bool,
    pub is_indirect: bool,
    pub is_call: bool,
    pub is_exit: bool,
    pub is_barrier: bool,
    pub is_of_warp: bool,
    pub is_floating: bool,
    pub is_tensor: bool,
    pub is_texture: bool,
    pub is_copy: bool,
    /// The kind of its traffic, if that is not one address and width for each thread.
    pub unseen: Option<&'static str>,
}

/// A field that holds a register, in some forms of an instruction.
pub(crate) struct Slot<'a> {
    pub file: File,
    pub field: Field,
    /// Their digits. With none, it is there in all.
    pub forms: &'a str,
    pub needs_uniform_bit: bool,
}

impl Slot<'_> {
    fn parse(text: &str) -> Option<Slot<'_>> {
        let plain = text.trim_end_matches('?');
        let (place, forms) = plain.split_once(':').unwrap_or((plain, ""));
        let (prefix, lowest) = place.split_at(place.find(|letter: char| letter.is_ascii_digit())?);
        let file = File::named(prefix)?;
        Some(Slot { file, field: [lowest.parse().ok()?, file.field_bits()], forms, needs_uniform_bit: plain != text })
    }
}

impl Architecture {
    /// Those whose code can be rewritten.
    pub fn all() -> &'static [Architecture] {
        static ALL: LazyLock<[Architecture; FILES.len()]> =
            LazyLock::new(|| FILES.map(|text| toml::from_str(text).expect("a shipped architecture is valid")));
        &*ALL
    }

    /// The latest of [`Self::all`].
    pub fn newest() -> &'static Architecture {
        Self::all().iter().max_by_key(|each| each.number).expect("one is shipped")
    }

    /// `number` is 90 for sm_90.
    pub fn get(number: u32) -> Result<&'static Architecture, String> {
        Self::all().iter().find(|each| each.number == number).ok_or_else(|| {
            let known: Vec<_> = Self::all().iter().map(|each| format!("sm_{}", each.number)).collect();
            format!("machine code for sm_{number} cannot be rewritten, only that for {}", known.join(" and "))
        })
    }

    /// The most registers that a thread may have in a block of this size.
    pub fn most_registers(&self, threads: u32) -> u32 {
        let RegisterLimits { most, unit, warp_unit, of_block, .. } = self.registers;
        (of_block / threads.max(1).next_multiple_of(WARP * warp_unit) / unit * unit).min(most)
    }

    pub(crate) fn traits(&'static self, opcode: &str) -> Traits {
        let (opcodes, classes) = (&self.opcodes, &self.classes);
        let any = |lists: &[&Names]| lists.iter().any(|list| list.has(opcode));
        Traits {
            is_control: any(&[
                &opcodes.jumps,
                &opcodes.indirect_jumps,
                &opcodes.calls,
                &opcodes.returns,
                &opcodes.exits,
            ]),
            is_indirect: opcodes.indirect_jumps.has(opcode),
            is_call: opcodes.calls.has(opcode),
            is_exit: opcodes.exits.has(opcode),
            is_barrier: classes.barrier.has(opcode),
            is_of_warp: classes.warp.has(opcode),
            is_floating: classes.floating.has(opcode),
            is_tensor: any(&[&opcodes.tensor, &opcodes.asynchronous]),
            is_texture: classes.texture.has(opcode),
            is_copy: classes.copy.has(opcode),
            unseen: self.unseen.iter().find(|(_, names)| names.has(opcode)).map(|(kind, _)| kind.as_str()),
        }
    }

    pub(crate) fn width(&self, opcode: &str) -> u32 {
        let named = self.widths.iter().find(|(_, modifiers)| modifiers.has_modifier_of(opcode));
        named.and_then(|(bytes, _)| bytes.parse().ok()).unwrap_or(4)
    }

    /// If this attribute lists instructions: the words of a record, and which of them is the offset.
    pub(crate) fn listing_attribute(&self, kind: u8) -> Option<[usize; 2]> {
        self.listed.get(&format!("{kind:#04x}")).copied()
    }

    /// Each way in which it may keep its registers.
    pub(crate) fn layouts(&self, opcode: &str) -> impl Iterator<Item = impl Iterator<Item = Slot<'_>>> {
        let fitting = self.layouts.iter().filter(move |(_, names)| names.has(opcode));
        fitting.map(|(layout, _)| layout.split_whitespace().filter_map(Slot::parse))
    }

    /// Its bits, and the lowest bit of each of its registers.
    pub(crate) fn emitted(&self, name: &str) -> (u128, impl Iterator<Item = u32>) {
        let entry = &self.emitted[name];
        let bits = entry[0].as_str().and_then(|digits| u128::from_str_radix(digits, 16).ok());
        (bits.expect("a shipped architecture is valid"), entry.iter().filter_map(|it| Some(it.as_integer()? as u32)))
    }
}
