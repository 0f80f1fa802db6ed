//! Sends the spool's uploads, oldest first, on a thread of its own.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use whyslow_fleet_upload::Client;

use crate::spool::Spool;
use crate::tell;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// Well within the time that systemd and Kubernetes allow after SIGTERM.
const PARTING: Duration = Duration::from_secs(15);

struct State {
    spool: Spool,
    /// The latest upload that could not be written. It gets one attempt.
    unspooled: Option<Vec<u8>>,
    is_closing: bool,
    is_closed: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, limit: Duration, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| !is_ready(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Waits for an upload, and gives it with its file. `None` when the agent ends and there is none.
    fn next(&self) -> Option<(Vec<u8>, Option<PathBuf>)> {
        loop {
            let has_news = |state: &State| state.is_closing || state.unspooled.is_some() || state.spool.count() > 0;
            let mut state = self.wait_until(LAST_RETRY, has_news);
            if let Some(body) = state.unspooled.take() {
                return Some((body, None));
            }
            match state.spool.oldest().map(|path| (std::fs::read(&path), path)) {
                Some((Ok(body), path)) => return Some((body, Some(path))),
                Some((Err(error), path)) => {
                    if error.kind() != ErrorKind::NotFound {
                        tell(&format!("dropped {}, which cannot be read: {error}", path.display()));
                    }
                    state.spool.remove(&path);
                }
                None if state.is_closing => return None,
                None => {}
            }
        }
    }

    fn deliver(&self, client: &Client) {
        let (mut delay, mut trouble) = (FIRST_RETRY, None);
        while let Some((body, file)) = self.next() {
            let is_last_chance = self.lock().is_closing;
            match client.upload(&body) {
                Ok(_) => trouble.take().into_iter().for_each(|_| tell("the server takes uploads again")),
                Err(failure) if failure.is_final() || file.is_none() => tell(&format!("dropped an upload: {failure}")),
                Err(failure) => {
                    let message = failure.to_string();
                    if trouble.replace(message.clone()).as_ref() != Some(&message) {
                        tell(&format!("uploads wait in the spool: {message}"));
                    }
                    if is_last_chance {
                        return;
                    }
                    // So that a fleet does not come back all at once.
                    drop(self.wait_until(delay.mul_f64(0.5 + fastrand::f64()), |state| state.is_closing));
                    delay = LAST_RETRY.min(2 * delay);
                    continue;
                }
            }
            delay = FIRST_RETRY;
            file.into_iter().for_each(|file| self.lock().spool.remove(&file));
        }
    }
}

pub struct Sender(Arc<Shared>);

impl Sender {
    pub fn start(spool: Spool, client: Client) -> Self {
        let state = Mutex::new(State { spool, unspooled: None, is_closing: false, is_closed: false });
        let shared = Arc::new(Shared { state, changed: Condvar::new() });
        let sender = Self(Arc::clone(&shared));
        std::thread::spawn(move || {
            shared.deliver(&client);
            shared.lock().is_closed = true;
            shared.changed.notify_all();
        });
        sender
    }

    /// Waits for the disk, but never for the server. Uploads go in the order of their names.
    pub fn send(&self, name: &str, body: Vec<u8>) {
        let mut state = self.0.lock();
        match state.spool.add(name, &body) {
            Ok(0) => {}
            Ok(dropped) => tell(&format!("the spool is full: dropped the oldest {dropped}; raise --spool-size")),
            Err(error) => {
                let folder = state.spool.folder().display();
                tell(&format!("cannot keep an upload in {folder}: {error}; it is lost unless the server takes it now"));
                state.unspooled = Some(body);
            }
        }
        self.0.changed.notify_all();
    }

    /// Sends what it can in a short time. The next agent sends the rest.
    pub fn finish(self) {
        self.0.lock().is_closing = true;
        self.0.changed.notify_all();
        let state = self.0.wait_until(PARTING, |state| state.is_closed);
        if let left @ 1.. = state.spool.count() {
            tell(&format!("uploads left in {} for the next start: {left}", state.spool.folder().display()));
        }
    }
}
