//! Events that the kernel puts on the counters together, and that are read together.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, PERF_FORMAT_GROUP, PERF_FORMAT_TOTAL_TIME_ENABLED,
    PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use super::pmu::Encoding;
use super::scaling::Counts;

/// While a thread starts or ends, the kernel may refuse to read a group that the thread inherits.
const ATTEMPTS: usize = 4;
/// The number of events, and the two times.
const HEADER_WORDS: usize = 3;

/// Where a group counts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    /// With the threads and processes that it starts.
    Thread {
        id: u32,
        waits_for_exec: bool,
    },
    Cgroup {
        folder: RawFd,
        cpu: u32,
    },
    Cpu(u32),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mode {
    pub excludes_kernel: bool,
    /// It never yields its counters to another group.
    pub is_pinned: bool,
}

#[derive(Debug)]
pub(super) struct Group {
    /// The leader is the first.
    events: Vec<File>,
    last: Counts,
}

impl Group {
    /// Opens at least one event, and starts it unless it waits for `exec`.
    pub fn open(events: &[Encoding], place: Place, mode: Mode) -> io::Result<Self> {
        // A thread that starts meanwhile inherits a part of the group, which spoils it for as long as that lives.
        let attempts = (1..ATTEMPTS).map(|_| Self::open_once(events, place, mode));
        let mut lasting = attempts.filter(|it| !it.as_ref().is_err_and(|error| is_passing(error, place)));
        lasting.next().unwrap_or_else(|| Self::open_once(events, place, mode))
    }

    fn open_once(events: &[Encoding], place: Place, mode: Mode) -> io::Result<Self> {
        let mut group =
            Self { events: Vec::new(), last: Counts { values: vec![0; events.len()], ..Counts::default() } };
        for &event in events {
            group.events.push(open_event(event, place, mode, group.events.first())?);
        }
        group.totals()?;
        let waits = matches!(place, Place::Thread { waits_for_exec: true, .. });
        // SAFETY: the descriptor is an open event's, and the request takes no pointer.
        if !waits && unsafe { perf_event_open_sys::ioctls::ENABLE(group.events[0].as_raw_fd(), 0) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(group)
    }

    /// What it has counted since the last read that succeeded.
    pub fn read(&mut self) -> Option<Counts> {
        let now = (0..ATTEMPTS).find_map(|_| self.totals().ok())?;
        let before = std::mem::replace(&mut self.last, now);
        let values = self.last.values.iter().zip(before.values).map(|(now, before)| now.saturating_sub(before));
        Some(Counts {
            enabled: self.last.enabled.saturating_sub(before.enabled),
            running: self.last.running.saturating_sub(before.running),
            values: values.collect(),
        })
    }

    fn totals(&self) -> io::Result<Counts> {
        let mut bytes = vec![0; size_of::<u64>() * (HEADER_WORDS + self.events.len())];
        // A pinned group that found no counter reads as empty.
        if (&self.events[0]).read(&mut bytes)? != bytes.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
        Ok(Counts { enabled: words[1], running: words[2], values: words[HEADER_WORDS..].to_vec() })
    }
}

/// A running thread may also swap its events with its new child's, and then its leader is refused as another's.
fn is_passing(error: &io::Error, place: Place) -> bool {
    matches!((error.raw_os_error(), place), (Some(libc::ECHILD | libc::EINVAL), Place::Thread { .. }))
}

/// Whether this process may count what the kernel does.
pub(super) fn may_count_kernel() -> bool {
    let nothing = Encoding { kind: PERF_TYPE_SOFTWARE, words: [PERF_COUNT_SW_DUMMY.into(), 0, 0] };
    open_event(nothing, Place::Thread { id: 0, waits_for_exec: false }, Mode::default(), None).is_ok()
}

fn open_event(event: Encoding, place: Place, mode: Mode, leader: Option<&File>) -> io::Result<File> {
    let size = size_of::<perf_event_attr>() as u32;
    let mut attributes = perf_event_attr { size, type_: event.kind, ..Default::default() };
    [attributes.config, attributes.config1, attributes.config2] = event.words;
    attributes.read_format =
        (PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    // The others count whenever their leader does.
    attributes.set_disabled(leader.is_none().into());
    attributes.set_pinned((leader.is_none() && mode.is_pinned).into());
    attributes.set_exclude_kernel(mode.excludes_kernel.into());
    attributes.set_exclude_hv(mode.excludes_kernel.into());
    let (who, cpu, flags) = match place {
        Place::Thread { id, waits_for_exec } => {
            attributes.set_inherit(1);
            attributes.set_enable_on_exec((leader.is_none() && waits_for_exec).into());
            (id as i32, -1, 0)
        }
        Place::Cgroup { folder, cpu } => (folder, cpu as i32, PERF_FLAG_PID_CGROUP),
        Place::Cpu(cpu) => (-1, cpu as i32, 0),
    };
    let (leader, flags) = (leader.map_or(-1, File::as_raw_fd), (flags | PERF_FLAG_FD_CLOEXEC).into());
    // SAFETY: the attributes state their own size, and outlive the call.
    match unsafe { perf_event_open_sys::perf_event_open(&mut attributes, who, cpu, leader, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}
