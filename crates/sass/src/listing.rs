//! Reads what `nvdisasm` prints: each instruction's text, its targets, and the registers that it reads and writes.

use rustc_hash::FxHashMap;

use crate::architecture::{Architecture, Names, Traits};
use crate::attributes::REGISTER_COUNT;
use crate::cubin::{Cubin, DAMAGED};
use crate::registers::{Condition, File, Register, Registers};
use crate::tools::Tools;
use crate::word::{BYTES, Word};

/// The headings of the table of registers.
const FILES: [(&str, File); 4] =
    [("GPR", File::General), ("UGPR", File::Uniform), ("PRED", File::Predicate), ("UPRED", File::UniformPredicate)];
/// The text of what nvdisasm leaves out.
const UNREACHABLE: &str = "(unreachable)";

#[derive(Clone, Debug)]
pub struct Instruction {
    /// In its section.
    pub address: u32,
    /// With addresses in the place of labels.
    pub text: String,
    /// With its modifiers.
    pub opcode: String,
    pub traits: Traits,
    /// It executes if all hold.
    pub conditions: Vec<Condition>,
    pub(crate) section: usize,
    pub(crate) word: Word,
    /// Its guard is always false.
    pub(crate) is_disabled: bool,
    pub(crate) operands: Vec<String>,
    /// The registers in its text, the guard first. A pair or a vector is named by its first.
    pub(crate) named: Vec<Register>,
    pub(crate) reads: Registers,
    pub(crate) writes: Registers,
    /// The addresses of the labels that it names in its own section.
    pub(crate) targets: Vec<u32>,
    pub(crate) is_labelled: bool,
}

impl Instruction {
    pub(crate) fn is(&self, names: &Names) -> bool {
        names.has(&self.opcode)
    }

    pub(crate) fn is_conditional(&self) -> bool {
        self.is_disabled || !self.conditions.is_empty()
    }

    pub(crate) fn registers(&self) -> Registers {
        self.reads | self.writes | self.named.iter().copied().collect()
    }

    /// Whether the next instruction can follow it directly.
    pub(crate) fn falls_through(&self) -> bool {
        self.is_reachable() && !self.traits.is_control
            || self.is_conditional()
            || self.is(&self.word.architecture.opcodes.warp_jumps)
    }

    pub fn is_reachable(&self) -> bool {
        self.text != UNREACHABLE
    }

    pub fn operands(&self) -> impl Iterator<Item = Register> {
        self.reads.iter()
    }

    pub fn results(&self) -> impl Iterator<Item = Register> {
        self.writes.iter()
    }

    /// For a jump through a register, that register.
    pub fn jump_register(&self) -> Option<Register> {
        self.named.iter().copied().find(|it| self.traits.is_indirect && !it.file.is_predicate())
    }

    /// Whether we can tell when its results are written.
    pub fn has_readable_results(&self) -> bool {
        let opcodes = &self.word.architecture.opcodes;
        self.word.write_scoreboard().is_some()
            || [&opcodes.fixed, &opcodes.scoreboarded, &opcodes.tensor].iter().any(|names| self.is(names))
    }

    /// Gives it a scoreboard that shows when it is done with its registers, if it needs one and can take one.
    pub(crate) fn track(&mut self, scoreboard: usize) {
        let Architecture { opcodes, fields, .. } = self.word.architecture;
        if !self.is(&opcodes.scoreboarded) || self.word.write_scoreboard().is_some() {
            return;
        }
        if self.writes != Registers::NONE {
            self.word.raise(fields.write_scoreboard, scoreboard);
        } else if self.word.read_scoreboard().is_none() && self.reads.meets(Registers::GENERAL) {
            self.word.raise(fields.read_scoreboard, scoreboard);
        }
    }
}

/// The instructions of each function's section, without the padding at its end.
pub(crate) fn read(cubin: &Cubin, functions: &[usize], tools: &Tools) -> Result<Vec<Vec<Instruction>>, String> {
    let architecture = Architecture::get(cubin.architecture)?;
    // nvdisasm makes no table for a function with every register, though the last ones are never used.
    let mut readable = cubin.clone();
    readable.change_numbers(REGISTER_COUNT, |_, count| count.min(architecture.registers.most - 1));
    let text = tools.disassemble(&readable.bytes, functions)?;
    let mut listings: FxHashMap<&str, &str> = FxHashMap::default();
    for listing in text.split("\t.section\t").skip(1) {
        listings.extend(listing.split_once(','));
    }
    let parse = |&function: &usize| {
        let section = cubin.symbols[function].section;
        let listing = listings.get(&*cubin.sections[section].name).ok_or("nvdisasm does not list its code")?;
        parse_section(listing, cubin.data(section), section, architecture)
    };
    functions.iter().map(parse).collect()
}

/// For each position in a row of the table, the register that it stands for.
#[derive(Default)]
struct Columns {
    headings: Vec<String>,
    registers: Vec<Option<Register>>,
}

impl Columns {
    /// The first heading names the files, and the rest spell each number downwards.
    fn add_heading(&mut self, row: &str) {
        self.headings.push(row.to_owned());
        if !row.contains('#') {
            return;
        }
        let title = |cell: &str| FILES.iter().find(|(name, _)| *name == cell.trim()).map(|&(_, file)| file);
        let files = self.headings[0].split('|').flat_map(|cell| std::iter::repeat_n(title(cell), cell.len() + 1));
        let register = |(at, file): (usize, Option<File>)| {
            let digits: String = self.headings[1..].iter().filter_map(|row| row.get(at..=at)).collect();
            Register::new(file?, digits.trim().parse().ok()?)
        };
        self.registers = files.enumerate().map(register).collect();
    }

    fn marked(&self, row: &str, marks: &[u8]) -> Registers {
        row.bytes().zip(&self.registers).filter(|(mark, _)| marks.contains(mark)).filter_map(|(_, &it)| it).collect()
    }
}

fn parse_section(
    listing: &str,
    code: &[u8],
    section: usize,
    architecture: &'static Architecture,
) -> Result<Vec<Instruction>, String> {
    let (mut columns, mut labels, mut lines) = (Columns::default(), FxHashMap::default(), Vec::new());
    let (words, mut waiting) = (code.as_chunks().0, Vec::new());
    for line in listing.lines() {
        let (statement, row) = line.split_once("// ").map_or((line.trim(), ""), |(left, row)| (left.trim(), row));
        if let Some(label) = statement.strip_suffix(':') {
            waiting.push(label);
        } else if let Some((address, text)) = statement.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            let index = usize::from_str_radix(address, 16).map(|address| address / BYTES as usize).ok();
            let index = index.filter(|index| (lines.len()..words.len()).contains(index)).ok_or(DAMAGED)?;
            lines.resize(index, (UNREACHABLE, [Registers::NONE; 2], false));
            let marks = [columns.marked(row, b"vx"), columns.marked(row, b"^x")];
            lines.push((text.trim_end_matches(';').trim(), marks, !waiting.is_empty()));
            labels.extend(waiting.drain(..).map(|label| (label, index as u32 * BYTES)));
        } else if statement.is_empty() && row.starts_with('|') && columns.registers.is_empty() {
            columns.add_heading(row);
        }
    }
    let mut instructions = Vec::new();
    for ((text, [reads, writes], is_labelled), &bits) in lines.into_iter().zip(words) {
        let (address, word) =
            (instructions.len() as u32 * BYTES, Word { bits: u128::from_le_bytes(bits), architecture });
        let mut instruction =
            Instruction { address, section, reads, writes, is_labelled, ..parse(text, word, &labels) };
        correct_registers(&mut instruction);
        instructions.push(instruction);
    }
    while instructions.pop_if(|last| last.opcode == "NOP" && !last.is_labelled).is_some() {}
    instructions.pop_if(|last| last.targets == [last.address] && !last.is_conditional());
    while instructions.pop_if(|last| !last.is_reachable()).is_some() {}
    Ok(instructions)
}

fn parse(text: &str, word: Word, labels: &FxHashMap<&str, u32>) -> Instruction {
    let (text, table) = text.split_once("(*").unwrap_or((text, ""));
    let table = table.split_once("BRANCH_TARGETS ").map_or("", |(_, list)| list.split('"').next().unwrap_or_default());
    let mut targets: Vec<u32> = table.split(',').filter_map(|label| labels.get(label).copied()).collect();
    let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    // A symbol may be called anything, so registers are looked for only in front of it.
    let plain = text[..text.find(['`', '(']).unwrap_or(text.len())].to_owned();
    if let Some((before, label)) = text.split_once("`(").map(|(before, rest)| (before, rest.trim_end_matches(')'))) {
        targets.extend(labels.get(label));
        let address = labels.get(label).filter(|_| label.starts_with(".L"));
        text = address.map_or_else(|| format!("{before}{label}"), |address| format!("{before}{address:#x}"));
    }

    let (guard, rest) = plain.strip_prefix('@').and_then(|rest| rest.split_once(' ')).unwrap_or(("", &plain));
    let (opcode, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let operands: Vec<String> = rest.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect();
    let second = operands.last().filter(|_| word.architecture.opcodes.doubly_guarded.has(opcode));
    // A modifier follows a dot, as the B1 of R2.B1 does.
    let words = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && !"._".contains(letter));
    let names = [guard.trim_start_matches('!')].into_iter().chain(words.filter_map(|word| word.split('.').next()));
    Instruction {
        address: 0,
        text,
        opcode: opcode.to_owned(),
        traits: word.architecture.traits(opcode),
        conditions: [guard].into_iter().chain(second.map(String::as_str)).filter_map(Condition::parse).collect(),
        section: 0,
        word,
        is_disabled: ["!PT", "!UPT"].contains(&guard),
        named: names.filter_map(Register::parse).collect(),
        operands,
        reads: Registers::NONE,
        writes: Registers::NONE,
        targets,
        is_labelled: false,
    }
}

/// The table leaves out moves of all predicates at once, and credits a call with what its callee may do.
fn correct_registers(instruction: &mut Instruction) {
    let named: Registers = instruction.named.iter().copied().filter(|it| it.file != File::Barrier).collect();
    if instruction.traits.is_control {
        let wide = instruction.named.iter().filter(|it| !it.file.is_predicate()).map(|it| it.plus(1));
        (instruction.reads, instruction.writes) = (named | instruction.reads & wide.collect(), Registers::NONE);
    }
    for (name, file) in [("PR", File::Predicate), ("UPR", File::UniformPredicate)] {
        let Some(position) = instruction.operands.iter().position(|operand| operand == name) else { continue };
        let mask = instruction.operands.last().and_then(|it| u32::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        let chosen: Registers =
            file.registers().filter(|it| mask.is_none_or(|mask| mask >> it.number & 1 == 1)).collect();
        if position == 0 {
            instruction.writes |= chosen;
        }
        if position != 0 || mask.is_none() {
            instruction.reads |= chosen;
        }
    }
    instruction.reads |= named - instruction.writes;
}
