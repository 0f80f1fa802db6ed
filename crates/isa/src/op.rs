//! An instruction as a timing model sees it, whatever its instruction set.

use crate::Class;

/// One operation: the unit it needs, the registers and memory it touches, and where it goes next.
///
/// A RISC-V instruction is one operation. An x86-64 instruction is one or more, of which at most one reads memory and
/// at most one writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    pub class: Class,
    /// Length of the instruction in bytes on its first operation, and zero on the rest.
    pub len: u8,
    pub dest: Option<Reg>,
    /// In operand order, so a store's address is first and its data second. The zero register leaves a gap.
    /// The third of a load or store is its index.
    pub sources: [Option<Reg>; 3],
    /// Further inputs, mostly flags and masks.
    pub also_reads: [Option<Reg>; 2],
    /// The flags it sets.
    pub also_writes: [Option<Reg>; 2],
    pub memory: Option<MemoryRef>,
    /// Set on an instruction's last operation.
    pub control: Control,
    /// Works on the low 32 bits of 64-bit registers.
    pub word: bool,
    /// A multiplication or division whose first operand is signed.
    pub signed: bool,
    pub fusion: Fusion,
    /// The width it works on, or zero for a scalar.
    pub vector_bytes: u8,
}

impl Op {
    /// A four-byte instruction that touches nothing.
    pub const fn new(class: Class) -> Self {
        Self {
            class,
            len: 4,
            dest: None,
            sources: [None; 3],
            also_reads: [None; 2],
            also_writes: [None; 2],
            memory: None,
            control: Control::None,
            word: false,
            signed: false,
            fusion: Fusion::None,
            vector_bytes: 0,
        }
    }

    /// Every register it waits for.
    pub fn inputs(&self) -> impl Iterator<Item = Reg> + use<> {
        let ([a, b, c], [d, e]) = (self.sources, self.also_reads);
        [a, b, c, d, e].into_iter().flatten()
    }

    /// Every register it writes.
    pub fn outputs(&self) -> impl Iterator<Item = Reg> + use<> {
        [self.dest, self.also_writes[0], self.also_writes[1]].into_iter().flatten()
    }

    pub const fn starts_instruction(&self) -> bool {
        self.len > 0
    }

    pub const fn is_absorbed(&self) -> bool {
        matches!(self.fusion, Fusion::Absorbed)
    }
}

/// How an operation can share its place in the pipeline with others, on a core that does so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fusion {
    None,
    /// A load, with the part of its instruction that uses the value.
    Micro,
    /// A comparison or test, with a conditional branch.
    Compare,
    /// Simple arithmetic on a register, with a conditional branch.
    Arithmetic,
    /// It is the fused instruction with this index in the machine's description.
    Described(u8),
    /// Such an instruction, later in the block, does its work. It touches nothing, and takes no slot and no time.
    Absorbed,
}

/// An architectural register: 0..32 are integer and 32..64 floating point. The zero register never appears.
///
/// On x86-64, 0..16 are the general registers in encoding order, 16..24 the masks and 32..64 the vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u8);

impl Reg {
    pub const COUNT: usize = 64;
    /// The carry flag, which cores rename apart from the rest.
    pub const CARRY: Self = Self(24);
    /// The other arithmetic flags.
    pub const FLAGS: Self = Self(25);
    /// The whole x87 stack. Which register `st(i)` names cannot be told from one instruction.
    pub const X87: Self = Self(26);
    /// They carry values between the operations of one instruction.
    pub const TEMPORARIES: [Self; 3] = [Self(27), Self(28), Self(29)];

    pub const fn is_float(self) -> bool {
        self.0 >= 32
    }
}

/// The data access an operation makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryRef {
    pub bytes: u8,
    pub reads: bool,
    pub writes: bool,
    /// The address is the first source plus this.
    pub offset: i32,
}

/// How an operation changes the flow of control.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    None,
    /// Conditional, to a fixed target.
    Branch,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// Enters or leaves a trap handler or the operating system.
    Trap,
}
