//! Which callback an instruction needs, from as little of its encoding as tells that.

use whyslow_qemu_stream::StackUse;

#[derive(Clone, Copy)]
pub enum Role {
    None,
    /// Virtual addresses may mean something else after it.
    Remaps,
    /// It may access memory. `stores` is known if all its accesses are of one kind.
    Accesses {
        stores: Option<bool>,
        stack: StackUse,
        repeats: bool,
    },
}

/// A load or store of one register.
fn moves(stores: bool, is_stack_pointer: bool, is_on_stack: bool) -> Role {
    let stack = match (is_stack_pointer, stores, is_on_stack) {
        (true, true, false) => StackUse::Saves,
        (true, false, false) => StackUse::Loads,
        (true, false, true) => StackUse::Pops,
        _ => StackUse::None,
    };
    Role::Accesses { stores: Some(stores), stack, repeats: false }
}

const MAY_ACCESS: Role = Role::Accesses { stores: None, stack: StackUse::None, repeats: false };

pub fn of_riscv(bytes: &[u8], is_rv32: bool) -> Role {
    const SP: u32 = 2;
    const SATP: u32 = 0x180;
    let bits = bytes.iter().take(4).rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
    let field = |from: u32, width: u32| bits >> from & ((1 << width) - 1);
    let (rd, kind, base) = (field(7, 5), field(12, 3), field(15, 5));
    match (field(0, 2), field(13, 3)) {
        (0, 0) | (1, _) | (2, 0 | 4) => return Role::None,
        (0, 4) | (2, 5) => return MAY_ACCESS,
        // RV64's load of a doubleword from the stack is RV32's of a float.
        (2, 3) if is_rv32 => return moves(false, false, true),
        (2, 2 | 3) => return moves(false, rd == SP, true),
        (0 | 2, kind) => return moves(kind > 4, false, false),
        _ => {}
    }
    match field(0, 7) {
        0x03 => moves(false, rd == SP, base == SP),
        0x23 => moves(true, field(20, 5) == SP, base == SP),
        0x07 => moves(false, false, false),
        0x27 => moves(true, false, false),
        // Atomics, of which only load-reserved leaves its line clean.
        0x2f => moves(field(27, 5) != 2, false, false),
        // Operations on cache blocks.
        0x0f if kind == 2 => MAY_ACCESS,
        // The fences of translation, and writes to satp.
        0x73 if kind == 0 && matches!(field(25, 7), 0x09 | 0x0b | 0x11 | 0x13 | 0x31 | 0x33) => Role::Remaps,
        0x73 if field(20, 12) == SATP && (kind & 3 == 1 || base != 0) => Role::Remaps,
        // The hypervisor's loads and stores, and vendors' instructions.
        0x73 if kind == 4 => MAY_ACCESS,
        0x0b | 0x2b | 0x5b | 0x7b => MAY_ACCESS,
        _ => Role::None,
    }
}

pub fn of_x86(bytes: &[u8]) -> Role {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    let (rex, rest) = match rest {
        [rex @ 0x40..=0x4f, rest @ ..] => (*rex, rest),
        _ => (0, rest),
    };
    let is_memory = |operands: u8| operands >> 6 != 3;
    match *rest {
        // A move to a control register, invpcid and invlpg.
        [0x0f, 0x22, ..] | [0x0f, 0x38, 0x82, ..] => Role::Remaps,
        [0x0f, 0x01, operands, ..] if is_memory(operands) && operands >> 3 & 7 == 7 => Role::Remaps,
        [opcode @ (0x89 | 0x8b), operands, ref more @ ..] if is_memory(operands) => {
            let base = if operands & 7 == 4 { more.first().map_or(0, |index| index & 7) } else { operands & 7 };
            // A variable at a fixed place belongs to a CPU, and not to a task.
            let is_fixed = operands >> 6 == 0 && base == 5 || !prefixes.is_empty();
            let is_stack_pointer = rex & 0x4c == 0x48 && operands >> 3 & 7 == 4;
            moves(opcode == 0x89, is_stack_pointer && !is_fixed, rex & 1 == 0 && base == 4)
        }
        [0x5c] if rex & 1 == 0 => moves(false, true, true),
        [0x50..=0x57 | 0xe8, ..] => moves(true, false, true),
        [0x58..=0x5f | 0xc3, ..] => moves(false, false, true),
        [0x6c..=0x6f | 0xa4..=0xa7 | 0xaa..=0xaf] if prefixes.iter().any(|prefix| matches!(prefix, 0xf2 | 0xf3)) => {
            Role::Accesses { stores: None, stack: StackUse::None, repeats: true }
        }
        _ => MAY_ACCESS,
    }
}
