//! What each process has mapped. The records keep that current, and /proc fills in what came before them.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_formats::native::{Mapping, Space, is_anonymous};

use crate::binaries::{Binaries, MappedFile};
use crate::records::Mapped;
use crate::{Error, procfs};

/// Names and values that say whose a sample is.
pub type Labels = BTreeMap<String, String>;

const SECOND: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Process {
    /// Anonymous memory has no file.
    pub space: Space<Option<Rc<MappedFile>>>,
    pub program: Option<Rc<MappedFile>>,
    /// What it was last found to belong to.
    pub labels: Option<Rc<Labels>>,
    /// The number of the last interval in which it was sampled, and its root there.
    pub group: Option<(u64, u32)>,
    parent: u32,
    seen_at: u64,
    read_at: Option<u64>,
    /// It is still freeing the former program's memory, and that is whose time it is.
    is_in_exec: bool,
    has_ended: bool,
}

impl Process {
    fn map(&mut self, mapped: Mapped, binaries: &mut Binaries) -> Option<Rc<MappedFile>> {
        let Mapped { addresses, offset, file } = mapped;
        let (start, end) = (addresses.start, addresses.end);
        let module = (!is_anonymous(file.path.as_os_str().as_bytes())).then(|| binaries.mapped(file, addresses));
        let to_offset = if module.is_some() { offset.wrapping_sub(start) } else { 0 };
        self.space.map(Mapping { start, end, to_offset, module: module.clone() });
        module
    }

    /// Through a thread, since the first one may have ended.
    fn read(&mut self, thread: u32, time: u64, binaries: &mut Binaries) {
        self.read_at = Some(time);
        let Some(executable) = procfs::executable(thread) else { return };
        self.group = None;
        for mapped in procfs::mappings(thread) {
            let program = self.map(mapped, binaries).filter(|mapped| mapped.file.path == executable);
            self.program = program.or(self.program.take());
        }
    }
}

#[derive(Default)]
pub struct Processes {
    by_id: FxHashMap<u32, Process>,
    swept_at: u64,
}

impl Processes {
    pub fn get(&mut self, id: u32, thread: u32, time: u64, binaries: &mut Binaries) -> &mut Process {
        let process = self.by_id.entry(id).or_insert_with(|| {
            let mut process = Process { parent: procfs::stat(id).map_or(0, |stat| stat.parent), ..Process::default() };
            process.read(thread, time, binaries);
            process
        });
        process.seen_at = time;
        process
    }

    /// As [`Self::get`], for a process that is running the code at `ip`. Nothing is mapped there if a record was lost.
    pub fn running(
        &mut self,
        id: u32,
        thread: u32,
        time: u64,
        ip: Option<u64>,
        binaries: &mut Binaries,
    ) -> &mut Process {
        let process = self.get(id, thread, time, binaries);
        if ip.is_some_and(|ip| process.space.at(ip).is_none())
            && process.read_at.is_none_or(|then| time > then + SECOND)
        {
            process.read(thread, time, binaries);
        }
        process
    }

    pub fn labels(&self, id: u32) -> Option<Rc<Labels>> {
        self.by_id.get(&id)?.labels.clone()
    }

    /// A thread, and the nearest ancestors of its process.
    pub fn lineage(&self, id: u32, thread: u32) -> Vec<u32> {
        const GENERATIONS: usize = 8;
        let parent = |id: &u32| Some(self.by_id.get(id)?.parent).filter(|&parent| parent != 0);
        [thread].into_iter().chain(std::iter::successors(parent(&id), parent)).take(GENERATIONS).collect()
    }

    pub fn fork(&mut self, id: u32, parent_id: u32, parent_thread: u32, time: u64, binaries: &mut Binaries) {
        let parent = self.get(parent_id, parent_thread, time, binaries);
        let (space, program, labels) = (parent.space.clone(), parent.program.clone(), parent.labels.clone());
        self.by_id
            .insert(id, Process { space, program, labels, parent: parent_id, seen_at: time, ..Process::default() });
    }

    pub fn exec(&mut self, id: u32, time: u64) {
        let process = self.by_id.entry(id).or_default();
        (process.space, process.is_in_exec) = (Space::default(), true);
        (process.seen_at, process.read_at, process.has_ended) = (time, None, false);
    }

    /// One that is unknown is read whole when it is first needed.
    pub fn map(&mut self, id: u32, mapped: Mapped, binaries: &mut Binaries) {
        let Some(process) = self.by_id.get_mut(&id) else { return };
        let file = process.map(mapped, binaries);
        if std::mem::take(&mut process.is_in_exec) {
            // `exec` maps the program before all else.
            (process.program, process.group) = (file, None);
        }
    }

    pub fn exit(&mut self, id: u32, time: u64) {
        if let Some(process) = self.by_id.get_mut(&id) {
            (process.has_ended, process.seen_at) = (true, time);
        }
    }

    /// Forgets those that have ended, and in case their end was missed, those that have long been idle.
    pub fn sweep(&mut self, time: u64, binaries: &mut Binaries) {
        if time > self.swept_at + SECOND {
            self.swept_at = time;
            self.by_id.retain(|_, process| time < process.seen_at + if process.has_ended { 1 } else { 300 } * SECOND);
            binaries.sweep();
        }
    }
}

/// A process that the user named.
pub struct Watched {
    pub id: u32,
    started: u64,
}

impl Watched {
    /// A thread's id stands for its process.
    pub fn find(task: u32) -> Result<Self, Error> {
        let id = procfs::status(task, "Tgid").ok_or(Error::NoProcess(task))?;
        let stat = procfs::stat(id).filter(|stat| !stat.has_ended).ok_or(Error::NoProcess(task))?;
        Ok(Self { id, started: stat.started })
    }

    pub fn has_ended(&self) -> bool {
        procfs::stat(self.id).is_none_or(|stat| stat.has_ended || stat.started != self.started)
    }
}
