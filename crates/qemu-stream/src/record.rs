//! One word of a CPU's ring.

/// The entry into a block, an access that has succeeded, or a ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record(pub u64);

/// What an access does with the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackUse {
    None,
    /// Stores it somewhere other than on its own stack.
    Saves,
    /// Loads it from such a place.
    Loads,
    /// Loads it from its own stack.
    Pops,
}

impl Record {
    /// Physical addresses are taken modulo this.
    pub const SPACE: u64 = 1 << 37;
    /// The virtual address was the physical one.
    pub const UNTRANSLATED: u64 = 1 << 46;
    pub const STORE: u64 = 1 << 47;
    /// It has no address.
    pub const DEVICE: u64 = 1 << 42;
    /// Its instruction is a whole block. QEMU makes such a block, unannounced, to repeat an access to a device.
    pub const ALONE: u64 = 1 << 43;
    /// One element of a repeated string instruction.
    pub const REPEATED: u64 = 1 << 44;
    const STACK_SHIFT: u32 = 40;
    const INSTRUCTION_SHIFT: u32 = 48;
    const TICKET: u64 = 1 << 62;
    const BLOCK: u64 = 1 << 63;

    pub fn block(translation: u32) -> Self {
        Self(Self::BLOCK | u64::from(translation))
    }

    /// An access by a block's `instruction`, to which its address and flags are still to be added.
    pub fn access(instruction: u16, stack: StackUse) -> Self {
        Self(u64::from(instruction) << Self::INSTRUCTION_SHIFT | (stack as u64) << Self::STACK_SHIFT)
    }

    /// Tickets are numbered across all CPUs. One comes before each load of a stack pointer, which puts the moves of a
    /// task between CPUs in their order.
    pub fn ticket(number: u64) -> Self {
        Self(Self::TICKET | number)
    }

    #[inline(always)]
    pub fn as_block(self) -> Option<u32> {
        self.has(Self::BLOCK).then_some(self.0 as u32)
    }

    #[inline(always)]
    pub fn as_ticket(self) -> Option<u64> {
        self.has(Self::TICKET).then_some(self.0 & !Self::TICKET)
    }

    /// Whether a record that is no block is an access to memory, and no more than that.
    #[inline(always)]
    pub fn is_plain_access(self) -> bool {
        !self.has(Self::TICKET | Self::DEVICE | Self::REPEATED | 3 << Self::STACK_SHIFT)
    }

    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 % Self::SPACE
    }

    #[inline(always)]
    pub fn instruction(self) -> u16 {
        (self.0 >> Self::INSTRUCTION_SHIFT) as u16
    }

    /// Orders the accesses of a block: by instruction, and a load before a store.
    #[inline(always)]
    pub fn rank(self) -> u32 {
        (self.0 / Self::STORE) as u32
    }

    /// From 0 to 3: [`Record::UNTRANSLATED`] and [`Record::STORE`], as the low and the high bit.
    #[inline(always)]
    pub fn variety(self) -> usize {
        (self.0 / Self::UNTRANSLATED % 4) as usize
    }

    pub fn stack_use(self) -> StackUse {
        [StackUse::None, StackUse::Saves, StackUse::Loads, StackUse::Pops][(self.0 >> Self::STACK_SHIFT & 3) as usize]
    }
}
