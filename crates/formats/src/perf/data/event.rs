//! An event's `perf_event_attr`, and the layout of the samples that it gives.

use super::cursor::Cursor;
use crate::error::Fault;
use crate::perf::events::default_name;

// The bits of `sample_type`.
const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;

// Of `read_format`.
const READ_TIMES: u64 = 0b11;
const READ_ID: u64 = 1 << 2;
const READ_GROUP: u64 = 1 << 3;
const READ_LOST: u64 = 1 << 4;

// Of `branch_sample_type`.
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

// Of the flags.
const INHERIT: u64 = 1 << 1;
const FREQ: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;

pub struct Event {
    pub name: String,
    /// 0 if the kernel varied it to keep a frequency.
    fixed_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_type: u64,
    user_registers: u64,
}

/// The parts of a sample that are used.
#[derive(Default)]
pub struct Fields<'a> {
    pub ip: Option<u64>,
    pub process: i32,
    pub thread: Option<i32>,
    pub period: u64,
    /// The running counts of a group, where one event samples for all.
    counts: Option<Cursor<'a>>,
    pub chain: Option<Cursor<'a>>,
    /// Entries of a source, a target and flags, if the branch stack is one of calls.
    pub calls: Option<Cursor<'a>>,
    /// Of a 64-bit process.
    registers: Option<Cursor<'a>>,
    /// A copy of the user's stack from its pointer up.
    pub stack: &'a [u8],
}

impl Event {
    pub fn read(mut attr: Cursor) -> Result<Self, Fault> {
        let (kind, _size, config, period) = (attr.u32()?, attr.u32()?, attr.u64()?, attr.u64()?);
        let (sample_type, read_format, flags) = (attr.u64()?, attr.u64()?, attr.u64()?);
        // Big-endian compilers fill bit fields from the top.
        let flags = if attr.is_big_endian() { flags.reverse_bits() } else { flags };
        // Older kernels end it sooner.
        let mut later = attr.numbers().skip(3);
        let (branch_type, user_registers) = (later.next().unwrap_or(0), later.next().unwrap_or(0));
        let (name, fixed_period) = (default_name(kind, config), if flags & FREQ == 0 { period } else { 0 });
        Ok(Self { name, fixed_period, sample_type, read_format, flags, branch_type, user_registers })
    }

    /// The bytes that those of `fields` take which it has.
    fn size_of(&self, fields: u64) -> u64 {
        8 * u64::from((self.sample_type & fields).count_ones())
    }

    fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// The id in a sample. Every event of a recording has it in the same place.
    pub fn id_of_sample(&self, sample: Cursor) -> Option<u64> {
        let distance = if self.has(IDENTIFIER) { 0 } else { self.size_of(IP | TID | TIME | ADDR) };
        sample.after(distance).ok().filter(|_| self.has(IDENTIFIER | ID))?.u64().ok()
    }

    pub fn time_of_sample(&self, sample: Cursor) -> Option<u64> {
        sample.after(self.size_of(IDENTIFIER | IP | TID)).ok().filter(|_| self.has(TIME))?.u64().ok()
    }

    /// The id at the end of some other record, if events may differ in what else is there.
    pub fn id_of_record(&self, record: Cursor) -> Option<u64> {
        record.numbers().next_back().filter(|_| self.has(IDENTIFIER) && self.flags & SAMPLE_ID_ALL != 0)
    }

    pub fn time_of_record(&self, record: Cursor) -> Option<u64> {
        let later = self.size_of(ID | STREAM_ID | CPU | IDENTIFIER) / 8;
        record.numbers().nth_back(later as usize).filter(|_| self.has(TIME) && self.flags & SAMPLE_ID_ALL != 0)
    }

    pub fn copies_stacks(&self) -> bool {
        self.has(STACK_USER) && self.has(REGS_USER)
    }

    /// Each thread then has counts of its own under one id.
    pub fn is_inherited(&self) -> bool {
        self.flags & INHERIT != 0
    }

    pub fn fields<'a>(&self, sample: Cursor<'a>) -> Result<Fields<'a>, Fault> {
        let mut fields = Fields { process: -1, period: self.fixed_period, ..Fields::default() };
        let mut rest = sample.after(self.size_of(IDENTIFIER))?;
        if self.has(IP) {
            fields.ip = Some(rest.u64()?);
        }
        if self.has(TID) {
            (fields.process, fields.thread) = (rest.i32()?, Some(rest.i32()?));
        }
        rest.bytes(self.size_of(TIME | ADDR | ID | STREAM_ID | CPU))?;
        if self.has(PERIOD) {
            fields.period = rest.u64()?;
        }
        if self.has(READ) {
            let is_group = self.read_format & READ_GROUP != 0;
            let members = if is_group { rest.u64()? } else { 1 };
            rest.bytes(if is_group { 8 * self.words_read(READ_TIMES) } else { 0 })?;
            let counts = rest.array("the counts of a group", members, 8 * self.words_per_count())?;
            fields.counts = Some(counts).filter(|_| self.read_format & READ_ID != 0);
        }
        if self.has(CALLCHAIN) {
            let length = rest.u64()?;
            fields.chain = Some(rest.array("a call chain", length, 8)?);
        }
        if self.has(RAW) {
            let size = rest.u32()?;
            rest.take("raw data", size.into())?;
        }
        if self.has(BRANCH_STACK) {
            let length = rest.u64()?;
            rest.bytes(if self.branch_type & BRANCH_HW_INDEX != 0 { 8 } else { 0 })?;
            let branches = rest.array("a branch stack", length, 24)?;
            rest.array("a branch stack", length, if self.branch_type & BRANCH_COUNTERS != 0 { 8 } else { 0 })?;
            fields.calls = Some(branches).filter(|_| self.branch_type & BRANCH_CALL_STACK != 0);
        }
        if self.copies_stacks() {
            const ABI_64: u64 = 2;
            let abi = rest.u64()?;
            let count = if abi == 0 { 0 } else { self.user_registers.count_ones() };
            fields.registers = Some(rest.array("the registers", count.into(), 8)?).filter(|_| abi == ABI_64);
            let size = rest.u64()?;
            let stack = rest.take("a copy of the stack", size)?.rest();
            fields.stack = if size == 0 { stack } else { &stack[..rest.u64()?.min(size) as usize] };
        }
        Ok(fields)
    }

    fn words_read(&self, parts: u64) -> u64 {
        (self.read_format & parts).count_ones().into()
    }

    fn words_per_count(&self) -> u64 {
        1 + self.words_read(READ_ID | READ_LOST | if self.read_format & READ_GROUP == 0 { READ_TIMES } else { 0 })
    }

    /// The id and running count of each event that the sample read.
    pub fn counts(&self, fields: &Fields) -> Option<Vec<(u64, u64)>> {
        let words: Vec<_> = fields.counts?.numbers().collect();
        let length = self.words_per_count() as usize;
        let id = length - 1 - self.words_read(READ_LOST) as usize;
        Some(words.chunks_exact(length).map(|count| (count[id], count[0])).collect())
    }

    /// A user register, by perf's number for it.
    pub fn register(&self, fields: &Fields, number: u32) -> Option<u64> {
        let position = (self.user_registers & ((1 << number) - 1)).count_ones();
        fields.registers.filter(|_| self.user_registers >> number & 1 != 0)?.numbers().nth(position as usize)
    }
}
