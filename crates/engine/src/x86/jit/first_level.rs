//! The first-level caches, which translated code runs itself so that only their misses reach the stream.
//!
//! Each line of the address space has a stamp: 0, or the clock at its last use. The clock counts down, by one for each
//! block, so one comparison with it tells a miss and the largest stamp of a set is its least recently used line. Lines
//! are told apart by the low 32 bits of their address.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, ECX, EDX, RAX, RCX, RDX};
use whyslow_machine::runtime::Record;
use whyslow_machine::{Cache, Machine, Replacement};

use super::context::{BUDGET, SPARE, TALLY, field};
use crate::x64::{Assembler, at, indexed, resized};

const SHORTEST_LINE: u32 = 64;
/// Empty ways hold this line, whose stamp makes it the first victim.
const NO_LINE: u32 = u32::MAX / SHORTEST_LINE + 1;
/// Per side.
const STAMPS: usize = NO_LINE as usize + 1;
const MAX_LINES: usize = 1 << 14;
const CLOCK_START: u32 = 1 << 30;
/// More than the clock can fall between two entries to translated code.
const CLOCK_RESERVE: u32 = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Data,
    Fetch,
}

impl Side {
    pub fn of(kind: u64) -> Self {
        if kind == Record::FETCH { Self::Fetch } else { Self::Data }
    }

    /// The stamp of `line` plus the line in `index`.
    pub fn stamp(self, index: Register, line: u32) -> MemoryOperand {
        field!(
            lines.stamps,
            index,
            if index == Register::None { 1 } else { 4 },
            4 * (self as usize * STAMPS + line as usize)
        )
    }
}

/// All zeros is a valid value. The arrays are by [`Side`].
#[repr(C)]
pub struct Lines {
    pub stamps: [[u32; STAMPS]; 2],
    /// Set after set.
    ways: [[u32; MAX_LINES]; 2],
    /// Translated code keeps it in [`BUDGET`].
    pub clock: u32,
}

#[derive(Clone, Copy)]
struct Shape {
    set_mask: u32,
    ways: u32,
}

#[derive(Clone, Copy)]
pub struct FirstLevel {
    line_shift: u32,
    /// By side. Without them, every access goes to the stream.
    shapes: Option<[Shape; 2]>,
}

impl FirstLevel {
    /// Translated code does not know dirty lines, which matter if the caches `tell_stores`.
    pub fn new(machine: &Machine, tell_stores: bool) -> Self {
        let shape = |cache: Option<Cache>| {
            let Cache { size, ways, line, replacement, .. } = cache?;
            let count = size / u64::from(line);
            let fits = replacement == Replacement::Lru && line >= SHORTEST_LINE && count <= MAX_LINES as u64;
            (fits && !tell_stores).then(|| Shape { set_mask: count as u32 / ways - 1, ways })
        };
        let shapes = shape(machine.l1d).zip(shape(machine.l1i)).map(<[_; 2]>::from);
        let line = machine.l1d.filter(|_| shapes.is_some()).map_or(SHORTEST_LINE, |cache| cache.line);
        Self { line_shift: line.ilog2(), shapes }
    }

    pub fn empty(&self, lines: &mut Lines) {
        for (side, shape) in self.shapes.iter().flatten().enumerate() {
            lines.ways[side][..((shape.set_mask + 1) * shape.ways) as usize].fill(NO_LINE);
            lines.stamps[side][NO_LINE as usize] = u32::MAX;
        }
        lines.clock = CLOCK_START;
    }

    /// As [`FirstLevel::empty`], for lines that have been in use.
    pub fn evict_all(&self, lines: &mut Lines) {
        for (side, shape) in self.shapes.iter().flatten().enumerate() {
            let held = &lines.ways[side][..((shape.set_mask + 1) * shape.ways) as usize];
            held.iter().for_each(|&line| lines.stamps[side][line as usize] = 0);
        }
        self.empty(lines);
    }

    pub fn is_inline(&self) -> bool {
        self.shapes.is_some()
    }

    pub fn line_shift(&self) -> u32 {
        self.line_shift
    }

    /// What a probe in translated code does. Returns whether it hit.
    #[inline]
    pub fn touch(&self, lines: &mut Lines, side: Side, address: u64) -> bool {
        let Some(shapes) = self.shapes else { return false };
        let (Shape { set_mask, ways }, line) = (shapes[side as usize], address as u32 >> self.line_shift);
        let stamps = &mut lines.stamps[side as usize];
        if stamps[line as usize] != 0 {
            stamps[line as usize] = lines.clock;
            return true;
        }
        let set = &mut lines.ways[side as usize][((line & set_mask) * ways) as usize..][..ways as usize];
        let victim = set.iter_mut().max_by_key(|way| stamps[**way as usize]).expect("a set has a way");
        stamps[std::mem::replace(victim, line) as usize] = 0;
        stamps[NO_LINE as usize] = u32::MAX;
        stamps[line as usize] = lines.clock - 1;
        lines.clock -= 2;
        false
    }

    /// Sets the clock and the stamps back before the clock can run out. Only ancient lines lose their order.
    #[inline]
    pub fn wind(&self, lines: &mut Lines) {
        if lines.clock >= CLOCK_RESERVE {
            return;
        }
        for (side, shape) in self.shapes.iter().flatten().enumerate() {
            let held = &lines.ways[side][..((shape.set_mask + 1) * shape.ways) as usize];
            for &line in held.iter().filter(|&&line| line != NO_LINE) {
                let stamp = &mut lines.stamps[side][line as usize];
                *stamp = CLOCK_START + (*stamp - lines.clock).min(CLOCK_START);
            }
        }
        lines.clock = CLOCK_START;
    }

    /// Emits the routine that records the address in [`SPARE`] for the context's `site` and goes back to its `resume`.
    /// It also brings the line in, unless all accesses are being recorded.
    pub fn emit_routine(&self, asm: &mut Assembler, side: Side) -> u32 {
        let start = asm.here();
        let saved = [RAX, RCX, RDX].into_iter().zip((0..).map(|index| field!(saved, Register::None, 1, 8 * index)));
        saved.clone().for_each(|(register, place)| asm.op2(Mov_rm64_r64, place, register));
        if side == Side::Data {
            // The host is likely to miss too, and can fetch the line meanwhile.
            asm.op1(Prefetcht0_m8, at(SPARE, 0));
        }
        asm.op2(Mov_r64_rm64, RAX, field!(stream));
        asm.op2(Mov_rm64_r64, at(RAX, 0), SPARE);
        asm.op2(Mov_r32_rm32, ECX, field!(site));
        asm.op2(Add_r64_rm64, RCX, TALLY);
        asm.op2(Mov_rm64_r64, at(RAX, 8), RCX);
        asm.op2(Add_rm64_imm8, RAX, size_of::<Record>() as i32);
        asm.op2(Mov_rm64_r64, field!(stream), RAX);
        if let Some(shapes) = self.shapes {
            asm.op2(Cmp_rm8_imm8, field!(records_all), 0);
            let recorded = asm.jump_ahead(Jne_rel32_64);
            self.emit_fill(asm, side, shapes[side as usize]);
            asm.land(recorded);
        }
        saved.for_each(|(register, place)| asm.op2(Mov_r64_rm64, register, place));
        asm.op2(Mov_r32_rm32, resized(SPARE, 4), field!(resume));
        asm.op2(Add_r64_rm64, SPARE, field!(code_origin));
        asm.op1(Jmp_rm64, SPARE);
        start
    }

    fn emit_fill(&self, asm: &mut Assembler, side: Side, Shape { set_mask, ways }: Shape) {
        let line = resized(SPARE, 4);
        let way = |number: u32| field!(lines.ways, RCX, 4, 4 * (side as usize * MAX_LINES + number as usize));
        let way_bits = if ways <= 8 { 3 } else { 6 };
        asm.op2(Shr_rm32_imm8, line, self.line_shift as i32);
        asm.op2(Mov_r32_rm32, ECX, line);
        asm.op2(And_rm32_imm32, ECX, set_mask as i32);
        asm.op3(Imul_r32_rm32_imm8, ECX, ECX, ways as i32);
        // Finds the largest stamp, with its way in the low bits.
        for number in 0..ways {
            let key = if number == 0 { RDX } else { RAX };
            asm.op2(Mov_r32_rm32, EAX, way(number));
            asm.op2(Mov_r32_rm32, EAX, side.stamp(RAX, 0));
            if way_bits > 3 {
                asm.op2(Shl_rm64_imm8, RAX, way_bits - 3);
            }
            asm.op2(Lea_r64_m, key, indexed(Register::None, RAX, 8, number as i32));
            if number > 0 {
                asm.op2(Cmp_r64_rm64, RAX, RDX);
                asm.op2(Cmova_r64_rm64, RDX, RAX);
            }
        }
        asm.op2(And_rm32_imm8, EDX, (1 << way_bits) - 1);
        asm.op2(Add_r32_rm32, ECX, EDX);
        asm.op2(Mov_r32_rm32, EAX, way(0));
        asm.op2(Mov_rm32_r32, way(0), line);
        asm.op2(Mov_rm32_imm32, side.stamp(RAX, 0), 0);
        asm.op2(Mov_rm32_imm32, side.stamp(Register::None, NO_LINE), -1);
        // The new line comes after what the block has used, and before what it will.
        asm.op2(Lea_r32_m, EAX, at(BUDGET, -1));
        asm.op2(Mov_rm32_r32, side.stamp(SPARE, 0), EAX);
        asm.op2(Sub_rm64_imm8, BUDGET, 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x64::{NearMemory, Placement};

    #[test]
    fn stamps_agree_with_lists_in_order_of_use_while_the_clock_is_wound() {
        let machine = Machine::load("zen3", &["l1d.size=3K".into(), "l1d.ways=12".into()]).unwrap();
        let memory = NearMemory::data(size_of::<Lines>() as u32, Placement::High).unwrap();
        // SAFETY: the mapping is large enough, and zeros are a valid value.
        let lines = unsafe { &mut *(memory.host_address(0) as *mut Lines) };
        let level = FirstLevel::new(&machine, false);
        level.empty(lines);
        let (mut rng, mut sets, mut hits) = (fastrand::Rng::with_seed(1), [const { Vec::new() }; 4], 0);
        for _ in 0..100_000 {
            level.wind(lines);
            lines.clock -= rng.u32(1..1 << 17);
            let line = rng.u64(..80);
            let set = &mut sets[line as usize % 4];
            let held = set.iter().position(|&other| other == line).map(|at| set.remove(at));
            set.insert(0, line);
            set.truncate(12);
            assert_eq!(level.touch(lines, Side::Data, line * 64), held.is_some());
            hits += u32::from(held.is_some());
        }
        assert!((50_000..70_000).contains(&hits), "{hits}");
    }
}
