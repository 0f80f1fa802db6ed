//! What an operation can reach: its warp's registers, its block's memory, and the launch.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::Pod;
use rustc_hash::FxHashSet;

use super::access::Window;
use super::footprint::Footprint;
use super::lanes::{ALL, Isa, LANES, Lanes, Portable, Row, each};
use super::{Flow, Op, Program, Stop};
use crate::memory::{Memory, Ranges};
use crate::translate::ir::Constant;
use crate::{FaultKind, Launch};

/// The place of an operand: a byte offset into the warp's registers or, if negative, back from the end of the launch's
/// constants. The low bit says whether it is wide.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Slot(i32);

const ROW_BYTES: i32 = size_of::<Row>() as i32;

impl Slot {
    pub const NONE: Self = Self(2);

    pub fn register(row: u32, wide: bool) -> Self {
        Self(row as i32 * ROW_BYTES + i32::from(wide))
    }

    pub fn constant(rows_from_end: u32, wide: bool) -> Self {
        Self(-(rows_from_end as i32) * ROW_BYTES + i32::from(wide))
    }

    pub fn is_wide(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    fn offset(self) -> isize {
        (self.0 & -ROW_BYTES) as isize
    }
}

/// Rows that follow the last slot, so that any slot can be read at either width.
pub(super) const SPARE_ROWS: usize = 2;

/// What a launch is given.
pub(crate) struct Inputs<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch<'a>,
    pub memory: &'a Memory,
    pub heap: &'a Mutex<Ranges>,
    pub parameter_address: u64,
    pub workspace: u64,
}

/// What all blocks of a launch read.
pub(crate) struct Grid<'a> {
    pub inputs: &'a Inputs<'a>,
    constants: Vec<Row>,
    /// For each warp of a block, its threads' x, y and z.
    pub thread_indices: Vec<[Row; 3]>,
}

impl<'a> Grid<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        let Inputs { program, launch, .. } = inputs;
        let mut constants = vec![Row::default(); program.constant_rows + SPARE_ROWS];
        for &(slot, constant) in &program.constants {
            let bits = match constant {
                Constant::Bits(bits) => bits,
                Constant::Parameter { offset, bytes } => {
                    let bytes = &launch.parameters[offset as usize..][..bytes.into()];
                    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
                }
                Constant::ParameterAddress(offset) => inputs.parameter_address + u64::from(offset),
                Constant::BlockSize(axis) => launch.block[axis].into(),
                Constant::GridSize(axis) => launch.grid[axis].into(),
                Constant::DynamicSharedAddress => program.dynamic_shared_address,
                Constant::DynamicSharedBytes => launch.shared_bytes.into(),
                Constant::TotalSharedBytes => inputs.shared_bytes(),
                Constant::Workspace { shift } => inputs.workspace >> shift,
            };
            let row = program.constant_rows.wrapping_add_signed(slot.offset() / ROW_BYTES as isize);
            if slot.is_wide() {
                constants[row..row + 2].fill(Row(bytemuck::cast([bits; LANES / 2])));
            } else {
                constants[row] = Row([bits as u32; LANES]);
            }
        }
        let indices = |warp: u32| {
            [0, 1, 2].map(|axis| Row(each(|lane| coordinates(u64::from(warp) * 32 + lane as u64, launch.block)[axis])))
        };
        Self { inputs, constants, thread_indices: (0..inputs.threads().div_ceil(32)).map(indices).collect() }
    }

    pub fn constants_end(&self) -> *const u8 {
        self.constants.as_ptr().wrapping_add(self.inputs.program.constant_rows).cast()
    }
}

impl Inputs<'_> {
    pub fn threads(&self) -> u32 {
        self.launch.block.iter().product()
    }

    pub fn shared_bytes(&self) -> u64 {
        match self.launch.shared_bytes {
            0 => (self.program.signature.shared_bytes + self.program.reserved_shared_bytes).into(),
            dynamic => self.program.dynamic_shared_address + u64::from(dynamic),
        }
    }

    /// The x, y and z of a thread of a block.
    pub fn thread_index(&self, thread: u32) -> [u32; 3] {
        coordinates(thread.into(), self.launch.block)
    }
}

pub(super) fn coordinates(number: u64, extent: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extent.map(u64::from);
    [number % x, number / x % y, number / (x * y)].map(|index| index as u32)
}

/// What belongs to one host thread.
#[derive(Default)]
pub(crate) struct Worker {
    /// The allocation that each access met last.
    pub windows: Vec<Window>,
    /// The counter that each access added to last, and its place in the footprint.
    pub counters: Vec<Option<(u64, usize)>>,
    /// The starts of the allocations written to.
    pub written: FxHashSet<u64>,
    /// Present while blocks run speculatively.
    pub footprint: Option<Footprint>,
    /// Printed text, with the number of its block.
    pub output: Vec<(u64, Vec<u8>)>,
}

/// What an operation saw last, and how often since.
#[derive(Clone, Copy, Default)]
pub(crate) struct Poll {
    pub seen: u64,
    pub repeats: u32,
}

/// The lanes of several paths that have met at cooperating operations, and their operands.
pub(crate) struct Meeting {
    pub lanes: u32,
    pub values: Lanes<u64>,
}

pub(crate) struct Context<'a> {
    pub registers: *mut u8,
    pub constants: *const u8,
    pub grid: &'a Grid<'a>,
    pub worker: &'a mut Worker,
    pub shared: &'a mut [u8],
    /// Local memory: eight bytes of each lane, then the next eight.
    pub local: &'a mut Vec<Lanes<u64>>,
    pub polls: &'a mut [Poll],
    /// The running function's part of local memory.
    pub frame: Range<u32>,
    pub block_number: u64,
    pub block: [u32; 3],
    pub warp: usize,
    /// The lanes that have not exited.
    pub live: u32,
    /// The block's warp instructions so far, and how many it may reach.
    pub executed: u64,
    pub limit: u64,
    pub meeting: Option<Box<Meeting>>,
    pub stop: Option<Box<Stop>>,
}

impl Context<'_> {
    #[inline(always)]
    pub fn read<T: Pod>(&self, slot: Slot) -> &Lanes<T> {
        let base = if slot.0 < 0 { self.constants } else { self.registers };
        // SAFETY: slots come from the program that both files were sized for, with spare rows. Any bits are a `T`.
        unsafe { &*base.offset(slot.offset()).cast() }
    }

    #[inline(always)]
    pub fn register<T: Pod>(&mut self, slot: Slot) -> &mut Lanes<T> {
        // SAFETY: as in `read`; results are never constants.
        unsafe { &mut *self.registers.offset(slot.offset()).cast() }
    }

    #[inline(always)]
    pub fn write<I: Isa, T: Pod>(&mut self, slot: Slot, values: Lanes<T>, mask: u32) -> Flow {
        let (register, mut aside) = (self.register(slot), MaybeUninit::uninit());
        // One place to store to lets the compiler keep `values` in the host's registers.
        let place = if mask == ALL { &raw mut *register } else { aside.as_mut_ptr() };
        // SAFETY: both places are valid, and `aside` is read only if it has just been written.
        unsafe {
            place.write(values);
            if mask != ALL {
                I::blend(register, aside.assume_init_ref(), mask);
            }
        }
        Flow::Next
    }

    /// One lane of a slot of either width.
    #[inline(always)]
    pub fn get(&self, slot: Slot, lane: usize) -> u64 {
        if slot.is_wide() { self.read::<u64>(slot)[lane] } else { self.read::<u32>(slot)[lane].into() }
    }

    #[inline(always)]
    pub fn set(&mut self, slot: Slot, lane: usize, value: u64) {
        if slot.is_wide() { self.register(slot)[lane] = value } else { self.register(slot)[lane] = value as u32 }
    }

    pub fn get_all(&self, slot: Slot) -> Lanes<u64> {
        if slot.is_wide() { *self.read(slot) } else { self.read::<u32>(slot).map(u64::from) }
    }

    pub fn set_all(&mut self, slot: Slot, values: &Lanes<u64>, mask: u32) {
        if slot.is_wide() {
            self.write::<Portable, _>(slot, *values, mask);
        } else {
            self.write::<Portable, _>(slot, each(|lane| values[lane] as u32), mask);
        }
    }

    #[cold]
    pub fn fault(&self, kind: FaultKind, detail: String, origin: u32, lane: usize) -> Box<Stop> {
        Box::new(Stop { kind, detail, origin, block: self.block, thread: (self.warp * LANES + lane) as u32 })
    }

    /// Runs `work` for each lane in turn, up to the first that fails.
    #[inline(always)]
    pub fn per_lane(
        &mut self,
        op: &Op,
        mask: u32,
        mut work: impl FnMut(&mut Self, usize) -> Result<(), Failure>,
    ) -> Flow {
        for lane in super::lanes::lanes_of(mask) {
            if let Err(failure) = work(self, lane) {
                self.stop = Some(self.fault(failure.0, failure.1, op.origin, lane));
                return Flow::Stop;
            }
        }
        Flow::Next
    }
}

pub(super) type Failure = Box<(FaultKind, String)>;
