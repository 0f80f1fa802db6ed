//! Plants faults in a cubin.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::Write;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::built::NVDISASM;

/// A field of an instruction: its first bit and its width.
pub type Field = (u32, u32);

pub const RESULT: Field = (16, 8);
pub const FIRST_OPERAND: Field = (24, 8);
pub const STALL: Field = (105, 4);
pub const KEEPS_WARP: Field = (109, 1);
pub const WRITE_SCOREBOARD: Field = (110, 3);
pub const READ_SCOREBOARD: Field = (113, 3);
pub const WAITS: Field = (116, 6);
pub const REUSE: Field = (122, 4);
pub const NO_SCOREBOARD: u128 = 7;

/// A cubin, with the text that one of its functions had before any change.
#[derive(Clone)]
pub struct Mutant {
    pub bytes: Vec<u8>,
    pub texts: Vec<String>,
    function: String,
    /// Where the function's code begins in the file.
    start: usize,
}

impl Mutant {
    pub fn new(cubin: &[u8], function: &str) -> Self {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(cubin).unwrap();
        let listing = Command::new(&*NVDISASM).arg("-c").arg(file.path()).output().unwrap().stdout;
        let listing = String::from_utf8(listing).unwrap();
        let code = listing.split("\t.section\t.text.").find(|text| text.split(',').next() == Some(function));
        let text = |line: &str| Some(line.split_once("*/")?.1.rsplit_once(';')?.0.trim().to_owned());
        let texts = code.expect(function).lines().filter_map(text).collect();
        let mut mutant = Self { bytes: cubin.to_vec(), texts, function: function.into(), start: 0 };
        mutant.start = mutant.section(&format!(".text.{function}")).start;
        mutant
    }

    fn section(&self, name: &str) -> std::ops::Range<usize> {
        let file = object::File::parse(&*self.bytes).unwrap();
        let (start, size) = file.section_by_name(name).expect(name).file_range().unwrap();
        start as usize..(start + size) as usize
    }

    /// The first instruction from `from` onwards whose text holds `part`.
    #[track_caller]
    pub fn find(&self, from: usize, part: &str) -> usize {
        from + self.texts[from..].iter().position(|text| text.contains(part)).expect(part)
    }

    pub fn bits(&self, index: usize) -> u128 {
        u128::from_le_bytes(*self.bytes[self.start + 16 * index..].first_chunk().unwrap())
    }

    pub fn replace(&mut self, index: usize, bits: u128) {
        self.bytes[self.start + 16 * index..][..16].copy_from_slice(&bits.to_le_bytes());
    }

    pub fn get(&self, index: usize, (first, width): Field) -> u128 {
        self.bits(index) >> first & ((1 << width) - 1)
    }

    pub fn set(&mut self, index: usize, field: Field, value: u128) {
        self.replace(index, self.bits(index) ^ (self.get(index, field) ^ value) << field.0);
    }

    /// Where the first record that starts with `head` is in the file.
    fn record(&self, section: &str, head: &[u8]) -> usize {
        self.section(section).step_by(4).find(|&at| self.bytes[at..].starts_with(head)).expect("no such record")
    }

    fn list(&self, code: u8) -> usize {
        self.record(&format!(".nv.info.{}", self.function), &[4, code]) + 4
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_le_bytes(*self.bytes[at..].first_chunk().unwrap())
    }

    fn change_word(&mut self, at: usize, change: impl Fn(u32) -> u32) {
        let changed = change(self.word(at));
        self.bytes[at..][..4].copy_from_slice(&changed.to_le_bytes());
    }

    /// Changes one of the function's figures in the cubin's common attributes.
    pub fn change_figure(&mut self, code: u8, change: impl Fn(u32) -> u32) {
        let symbol = object::File::parse(&*self.bytes).unwrap().symbol_by_name(&self.function).unwrap().index();
        let head = [[4, code, 8, 0], (symbol.0 as u32).to_le_bytes()].concat();
        self.change_word(self.record(".nv.info", &head) + head.len(), change);
    }

    /// The first word of one of the function's own attributes.
    pub fn first_in_list(&self, code: u8) -> u32 {
        self.word(self.list(code))
    }

    pub fn change_list(&mut self, code: u8, change: impl Fn(u32) -> u32) {
        self.change_word_of_list(code, 0, change);
    }

    pub fn change_word_of_list(&mut self, code: u8, position: usize, change: impl Fn(u32) -> u32) {
        self.change_word(self.list(code) + 4 * position, change);
    }

    pub fn move_relocation(&mut self, from: usize, to: usize) {
        let entries = self.section(&format!(".rela.text.{}", self.function));
        let [from, to] = [from, to].map(|index| (16 * index as u64).to_le_bytes());
        let entry = self.bytes[entries].chunks_mut(24).find(|entry| entry.starts_with(&from));
        entry.expect("no such relocation")[..8].copy_from_slice(&to);
    }
}

pub const REGISTER_COUNT: u8 = 0x2f;
pub const STACK_SIZE: u8 = 0x12;
pub const EXITS: u8 = 0x1c;
pub const INDIRECT_BRANCHES: u8 = 0x34;
/// Other lists of instructions, each with a kernel of forms.cu that has it.
pub const LISTS: [(&str, u8, &str); 3] =
    [("oddities", 0x28, "COOP_GROUP"), ("clusters", 0x31, "INT_WARP_WIDE"), ("clusters", 0x39, "MBARRIER")];
