//! The thread that keeps the store in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use whyslow_fleet_store::{Compaction, Error};

use super::Server;

const REST: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);
const CLEAR_AWAY_EVERY: Duration = Duration::from_secs(15 * 60);

pub struct Upkeep {
    stop: Sender<()>,
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Upkeep {
    /// A server that `compacts` also expires and clears away. Replaced files stay as long as a query may take.
    pub fn start(server: Arc<Server>, compacts: bool, query_timeout: Duration) -> Self {
        let (stop, stopped) = channel();
        let mut keeper = Keeper {
            server,
            compacts,
            grace: query_timeout + 10 * REST,
            compaction: Compaction::default(),
            cleared: None,
        };
        Self {
            stop,
            is_stopped: keeper.compaction.is_stopped.clone(),
            thread: std::thread::spawn(move || keeper.run(&stopped)),
        }
    }

    /// Gives up the merge in hand, and leaves only the files that count.
    pub fn stop(self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        drop(self.stop);
        // A panic has been reported already.
        let _ = self.thread.join();
    }
}

struct Keeper {
    server: Arc<Server>,
    compacts: bool,
    grace: Duration,
    compaction: Compaction,
    cleared: Option<Instant>,
}

impl Keeper {
    fn run(&mut self, stopped: &Receiver<()>) {
        let mut rest = REST;
        while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
            self.server.intake.forget_idle_senders();
            let merged = catch_unwind(AssertUnwindSafe(|| self.merge()))
                .unwrap_or_else(|_| Err(Error::Away("a merge failed".to_owned())));
            // Even then, or above all then: it is what makes room on a full disk.
            let tidied = self.server.store.tidy(self.grace);
            rest = match tidied.and(merged) {
                Ok(true) => Duration::ZERO,
                Ok(false) => REST,
                Err(error) => {
                    self.server.measures.store_failed(&error);
                    REST_AFTER_FAILURE
                }
            };
        }
        if let Err(error) = self.server.store.tidy(Duration::ZERO) {
            crate::tell(error);
        }
    }

    /// Says whether there may be more to do.
    fn merge(&mut self) -> Result<bool, Error> {
        let store = &self.server.store;
        if !self.compacts {
            return Ok(false);
        }
        store.expire()?;
        if self.cleared.is_none_or(|cleared| cleared.elapsed() > CLEAR_AWAY_EVERY) {
            self.cleared = Some(Instant::now());
            self.compaction.damaged.clear();
            store.clear_away()?;
        }
        let has_merged = store.compact(&mut self.compaction)?;
        self.server.measures.compactions.inc_by(has_merged.into());
        Ok(has_merged)
    }
}
