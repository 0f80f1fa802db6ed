//! Takes records out of the rings before those fill, and hands them over in order of time.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::records::{Event, Record};
use crate::ring::Ring;

struct Waiting {
    rings: Vec<Ring>,
    records: Vec<Record>,
    bytes: usize,
    most_bytes: usize,
    dropped: u64,
}

impl Waiting {
    fn drain_rings(&mut self) {
        let mut rings = std::mem::take(&mut self.rings);
        for ring in &mut rings {
            let was_full = ring.drain(|bytes| Record::parse(bytes).into_iter().for_each(|record| self.admit(record)));
            // The kernel says how many it dropped only with that CPU's next record, which may never come.
            self.dropped += u64::from(was_full);
        }
        self.rings = rings;
    }

    /// Samples give way first: a lost `exec` or mapping would misname a process's samples for as long as it runs.
    fn admit(&mut self, record: Record) {
        let reserve = if matches!(record.event, Event::Sample(_)) { self.most_bytes / 8 } else { 0 };
        if self.bytes + reserve > self.most_bytes {
            self.dropped += 1;
        } else {
            self.bytes += record.bytes();
            self.records.push(record);
        }
    }
}

pub struct Queue(Arc<Mutex<Waiting>>);

impl Queue {
    /// Each ring comes with the event that says when it is filling. Records beyond `most_bytes` are lost.
    pub fn new(rings: Vec<(File, Ring)>, most_bytes: usize) -> Self {
        let (alarms, rings): (Vec<_>, _) = rings.into_iter().unzip();
        let waiting = Arc::new(Mutex::new(Waiting { rings, records: Vec::new(), bytes: 0, most_bytes, dropped: 0 }));
        let watched = Arc::downgrade(&waiting);
        std::thread::spawn(move || watch(&alarms, &watched));
        Self(waiting)
    }

    /// All that happened before this call, and perhaps more.
    pub fn take(&self) -> Vec<Record> {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.drain_rings();
        let horizon = waiting.records.iter().map(|record| record.time).max().unwrap_or(0);
        // A ring that was read early may since have got the mapping that a sample in a later ring is in.
        waiting.drain_rings();
        let (mut ready, later): (Vec<_>, Vec<_>) = waiting.records.drain(..).partition(|it| it.time <= horizon);
        (waiting.bytes, waiting.records) = (later.iter().map(Record::bytes).sum(), later);
        let dropped = std::mem::take(&mut waiting.dropped);
        drop(waiting);
        ready.sort_by_key(|record| record.time);
        ready.extend((dropped > 0).then_some(Record {
            time: horizon,
            process: 0,
            thread: 0,
            event: Event::Lost(dropped),
        }));
        ready
    }
}

/// Ends soon after the queue does.
fn watch(alarms: &[File], waiting: &Weak<Mutex<Waiting>>) {
    const PATIENCE_MS: i32 = 1000;
    let readable = |alarm: &File| libc::pollfd { fd: alarm.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut alarms: Vec<_> = alarms.iter().map(readable).collect();
    loop {
        // SAFETY: the pointer and the length are those of a live vector.
        unsafe { libc::poll(alarms.as_mut_ptr(), alarms.len() as libc::nfds_t, PATIENCE_MS) };
        let Some(waiting) = waiting.upgrade() else { return };
        waiting.lock().unwrap_or_else(PoisonError::into_inner).drain_rings();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Sample;

    #[test]
    fn a_flood_of_samples_leaves_room_for_what_processes_do() {
        let mut waiting = Waiting { rings: Vec::new(), records: Vec::new(), bytes: 0, most_bytes: 1 << 20, dropped: 0 };
        let record = |event| Record { time: 0, process: 1, thread: 1, event };
        (0..100_000).for_each(|_| waiting.admit(record(Event::Sample(Sample::default()))));
        waiting.admit(record(Event::Exit));
        assert!(matches!(waiting.records.last().unwrap().event, Event::Exit));
        (0..100_000).for_each(|_| waiting.admit(record(Event::Exit)));
        assert!(waiting.bytes < waiting.most_bytes + 1024);
        assert_eq!(waiting.dropped + waiting.records.len() as u64, 200_001);
    }
}
