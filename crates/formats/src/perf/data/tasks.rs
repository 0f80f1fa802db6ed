//! The names of threads and the address spaces of processes, as they stand at some moment of a recording.

use rustc_hash::FxHashMap;
use whyslow_symbols::hex;

use super::modules::Modules;
use super::records::{self, Record};
use crate::error::{Cause, Fault};
use crate::native::{self, KERNEL, Space, is_anonymous};

// The bits of a record's `misc`.
pub const MODE: u16 = 0b111;
pub const KERNEL_MODE: u16 = 1;
pub const USER_MODE: u16 = 2;
const IS_EXEC: u16 = 1 << 13;
const IS_DATA: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;

/// The kernel's mappings are filed under this process.
pub const KERNEL_PROCESS: i32 = -1;

pub type Mapping = native::Mapping<usize>;

pub struct Tasks<'a> {
    names: FxHashMap<i32, &'a [u8]>,
    spaces: FxHashMap<i32, Space<usize>>,
    /// How many more mappings may be copied for children.
    copies_left: usize,
}

impl<'a> Tasks<'a> {
    pub fn new(most_copies: usize) -> Self {
        Self {
            names: [(0, &b"swapper"[..])].into_iter().collect(),
            spaces: FxHashMap::default(),
            copies_left: most_copies,
        }
    }

    pub fn name(&self, thread: i32) -> &'a [u8] {
        self.names.get(&thread).copied().unwrap_or_default()
    }

    pub fn mapping(&self, process: i32, address: u64) -> Option<Mapping> {
        self.spaces.get(&process)?.at(address).copied()
    }

    /// Takes any record but a sample.
    pub fn follow(&mut self, record: &Record<'a>, modules: &mut Modules<'a>) -> Result<(), Fault> {
        let mut body = record.body;
        match record.kind {
            records::COMM => {
                const LONGEST_NAME: usize = 64;
                let (process, thread, name) = (body.i32()?, body.i32()?, body.name());
                self.names.insert(thread, &name[..name.len().min(LONGEST_NAME)]);
                if record.misc & IS_EXEC != 0 {
                    self.spaces.remove(&process);
                }
            }
            records::FORK => {
                let (process, parent, thread, parent_thread) = (body.i32()?, body.i32()?, body.i32()?, body.i32()?);
                self.names.insert(thread, self.name(parent_thread));
                // perf marks the forks that it makes up for processes that were already running.
                if process != parent && record.misc & IS_EXEC == 0 {
                    self.spaces.insert(process, self.spaces.get(&parent).cloned().unwrap_or_default());
                }
            }
            records::KSYMBOL => {
                const UNREGISTERED: u16 = 1;
                let (start, length, _kind, flags) = (body.u64()?, body.u32()?, body.u16()?, body.u16()?);
                if flags & UNREGISTERED == 0 {
                    let (end, module) = (start.saturating_add(length.into()), modules.generated_in_kernel(body.name()));
                    self.map(KERNEL_PROCESS, Mapping { start, end, to_offset: start.wrapping_neg(), module })
                        .map_err(|cause| record.body.fault(cause))?;
                }
            }
            _ if record.misc & IS_DATA != 0 || !matches!(record.misc & MODE, 0 | KERNEL_MODE | USER_MODE) => {}
            _ => self.follow_mapping(record, modules)?,
        }
        Ok(())
    }

    fn follow_mapping(&mut self, record: &Record<'a>, modules: &mut Modules<'a>) -> Result<(), Fault> {
        let mut body = record.body;
        let (process, _thread, start, length, offset) =
            (body.i32()?, body.i32()?, body.u64()?, body.u64()?, body.u64()?);
        let mut build_id = None;
        if record.kind == records::MMAP2 {
            let identity = body.bytes(32)?;
            build_id =
                (record.misc & HAS_BUILD_ID != 0).then(|| hex(&identity[4..][..usize::from(identity[0]).min(20)]));
        }
        let (path, end) = (body.name(), start.saturating_add(length));
        let in_kernel = record.misc & MODE == KERNEL_MODE;
        // The kernel's own offset is the address of the symbol that is named after its path.
        if let Some(symbol) = path.strip_prefix(KERNEL.as_bytes()).filter(|_| in_kernel) {
            modules.place_kernel(symbol, offset, build_id);
            return Ok(());
        }
        let (module, to_offset) = match !in_kernel && is_anonymous(path) {
            true => (modules.anonymous(process), 0),
            false => (modules.file(path, build_id), offset.wrapping_sub(start)),
        };
        let mapping = Mapping { start, end, to_offset, module };
        self.map(if in_kernel { KERNEL_PROCESS } else { process }, mapping).map_err(|cause| record.body.fault(cause))
    }

    fn map(&mut self, process: i32, new: Mapping) -> Result<(), Cause> {
        let space = self.spaces.entry(process).or_default();
        let copies_left = self.copies_left.checked_sub(space.shared_mappings());
        self.copies_left = copies_left.ok_or(Cause::Proportion("address spaces"))?;
        space.map(new);
        Ok(())
    }
}
