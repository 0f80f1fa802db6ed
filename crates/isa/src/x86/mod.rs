//! x86-64 instructions, as `iced-x86` decodes them, in text and as micro-operations.

mod family;
mod lower;
mod usage;

use std::cell::RefCell;

use iced_x86::{Formatter, Instruction, IntelFormatter, MemorySizeOptions};

pub use lower::lower;

/// Whether it is a string instruction under a `rep` prefix.
pub fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

/// The instruction in Intel's syntax. Targets and `rip`-relative operands are addresses, counted from its own.
pub fn disassemble(instruction: &Instruction) -> String {
    thread_local!(static FORMATTER: RefCell<IntelFormatter> = RefCell::new(formatter()));
    let mut text = String::new();
    FORMATTER.with_borrow_mut(|formatter| formatter.format(instruction, &mut text));
    text
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_memory_size_options(MemorySizeOptions::Minimal);
    formatter
}
