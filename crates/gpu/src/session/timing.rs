//! The session's part in the study of time, which instruments nothing.

use super::{Session, unsaved};
use crate::results::Event;
use crate::{Launch, Timing};

/// The grid, the block and the shared bytes.
pub(super) type LaunchShape = ([u32; 3], [u32; 3], u32);

impl Session {
    pub fn wants_timing(&self) -> bool {
        self.plan.is_timed
    }

    /// Takes the time of any launch, and keeps it if the launch is selected.
    pub fn record_timing(&mut self, launch: &Launch, timing: Timing) -> Result<(), String> {
        let mut record = || {
            let Some(kernel) = self.admit(launch)? else { return Ok(()) };
            let (shapes, Launch { grid, block, .. }) = (&mut self.kernels[kernel].shapes, *launch);
            let key = (grid, block, timing.shared_bytes);
            let (at, [launches, total, shortest, longest]) = match shapes.get(&key) {
                Some(&known) => known,
                None => {
                    let at = self.writer.reserve(4)?;
                    self.writer.note(&Event::Shape { kernel, grid, block, timing, at })?;
                    (at, [0, 0, u64::MAX, 0])
                }
            };
            let time = timing.nanoseconds;
            let times = [launches + 1, total + time, shortest.min(time), longest.max(time)];
            shapes.insert(key, (at, times));
            self.writer.put(at, &times)
        };
        record().map_err(unsaved)
    }
}
