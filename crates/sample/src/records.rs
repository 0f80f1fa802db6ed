//! The kernel's records, in the layout that [`events`](crate::events) asks for.

use std::ops::Range;
use std::path::PathBuf;

use arrayvec::ArrayVec;
use perf_event_open_sys::bindings as perf;
use whyslow_formats::native::Snapshot;

use crate::procfs;

/// A file as the kernel names it. The path is as the process sees it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileId {
    pub path: PathBuf,
    pub device: (u32, u32),
    /// 0 if it is unknown.
    pub inode: u64,
}

pub struct Mapped {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileId,
}

/// In both chains the innermost frame is first, and a caller's address is inside its call.
#[derive(Default)]
pub struct Sample {
    pub period: u64,
    /// The CPU was running a virtual machine, whose addresses mean nothing here.
    pub is_in_guest: bool,
    pub kernel: Vec<u64>,
    /// What the kernel found by following frame pointers.
    pub user: Vec<u64>,
    /// Those of [`Snapshot::REGISTERS`], if it is a 64-bit process.
    registers: ArrayVec<u64, { Snapshot::REGISTERS.count_ones() as usize }>,
    pub stack: Vec<u8>,
}

impl Sample {
    pub fn snapshot(&self) -> Option<Snapshot<'_>> {
        let position = |number: u32| (Snapshot::REGISTERS & ((1 << number) - 1)).count_ones() as usize;
        Snapshot::new(|number| self.registers.get(position(number)).copied(), &self.stack)
    }
}

pub enum Event {
    Sample(Sample),
    Map(Mapped),
    Name { name: String, is_exec: bool },
    Fork { parent: u32, parent_thread: u32 },
    Exit,
    Lost(u64),
    Throttle,
}

pub struct Record {
    pub time: u64,
    pub process: u32,
    pub thread: u32,
    pub event: Event,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.0.split_off(..4)?.first_chunk()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.0.split_off(..8)?.first_chunk()?))
    }

    fn name(&self) -> &'a [u8] {
        &self.0[..memchr::memchr(0, self.0).unwrap_or(self.0.len())]
    }
}

impl Record {
    /// `None` for the kinds that do not matter.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let kind = fields.u32()?;
        let misc = u32::from(u16::from_ne_bytes(*fields.0.split_off(..4)?.first_chunk()?));
        if kind == perf::PERF_RECORD_SAMPLE {
            let (ip, process, thread, time) = (fields.u64()?, fields.u32()?, fields.u32()?, fields.u64()?);
            let mode = misc & perf::PERF_RECORD_MISC_CPUMODE_MASK;
            return Some(Self { time, process, thread, event: Event::Sample(sample(fields, ip, mode)?) });
        }
        let time = u64::from_ne_bytes(*bytes.last_chunk()?);
        let (process, mut thread) = (fields.u32()?, fields.u32()?);
        let event = match kind {
            perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2 => Event::Map(mapped(fields, kind)?),
            perf::PERF_RECORD_COMM => Event::Name {
                name: String::from_utf8_lossy(fields.name()).into_owned(),
                is_exec: misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {
                let (parent, parent_thread) = (std::mem::replace(&mut thread, fields.u32()?), fields.u32()?);
                if kind == perf::PERF_RECORD_FORK { Event::Fork { parent, parent_thread } } else { Event::Exit }
            }
            perf::PERF_RECORD_LOST => Event::Lost(fields.u64()?),
            perf::PERF_RECORD_THROTTLE => Event::Throttle,
            _ => return None,
        };
        Some(Self { time, process, thread, event })
    }

    /// Roughly, the memory that it takes.
    pub fn bytes(&self) -> usize {
        let Event::Sample(sample) = &self.event else { return 2 * size_of::<Self>() };
        size_of::<Self>() + sample.stack.len() + 8 * (sample.kernel.len() + sample.user.len())
    }
}

fn mapped(mut fields: Fields, kind: u32) -> Option<Mapped> {
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let (mut device, mut inode) = ((0, 0), 0);
    if kind == perf::PERF_RECORD_MMAP2 {
        (device, inode) = ((fields.u32()?, fields.u32()?), fields.u64()?);
        let (_generation, _protection_and_flags) = (fields.u64()?, fields.u64()?);
    }
    let file = FileId { path: procfs::undeleted(fields.name()).into(), device, inode };
    Some(Mapped { addresses: start..start.saturating_add(length), offset, file })
}

fn sample(mut fields: Fields, ip: u64, mode: u32) -> Option<Sample> {
    let in_kernel = mode == perf::PERF_RECORD_MISC_KERNEL;
    let is_in_guest = matches!(mode, perf::PERF_RECORD_MISC_GUEST_KERNEL | perf::PERF_RECORD_MISC_GUEST_USER);
    let mut sample = Sample { period: fields.u64()?, is_in_guest, ..Sample::default() };
    let mut is_kernels = in_kernel;
    for _ in 0..fields.u64()? {
        match fields.u64()? {
            marker @ perf::PERF_CONTEXT_MAX.. => is_kernels = marker == perf::PERF_CONTEXT_KERNEL,
            address => {
                let chain = if is_kernels { &mut sample.kernel } else { &mut sample.user };
                chain.push(address.wrapping_sub((!chain.is_empty()).into()));
            }
        }
    }
    let innermost = if in_kernel { &mut sample.kernel } else { &mut sample.user };
    if innermost.is_empty() && !is_in_guest {
        innermost.push(ip);
    }
    // The sample ends here unless stacks are copied. The kernel's own threads have no registers.
    if fields.u64() == Some(perf::PERF_SAMPLE_REGS_ABI_64.into()) {
        sample.registers = (0..Snapshot::REGISTERS.count_ones()).map(|_| fields.u64()).collect::<Option<_>>()?;
        let room = fields.u64()? as usize;
        let stack = fields.0.split_off(..room)?;
        sample.stack = stack.get(..fields.u64().unwrap_or(0) as usize)?.to_vec();
    }
    Some(sample)
}
