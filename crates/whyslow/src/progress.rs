//! A note on the terminal, for work that takes a while.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::output::tell;

/// For work that cannot say how far it is: notes what is going on, and for how long it has.
pub fn during<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let mut progress = Progress::new();
    if progress.due.is_none() {
        return work();
    }
    let (working, ended) = mpsc::channel::<()>();
    let tick = move || {
        while ended.recv_timeout(Progress::INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let seconds = progress.began.elapsed().as_secs();
            progress.show(|| format!("{what}, {seconds} s"));
        }
    };
    thread::scope(|scope| {
        let ticker = thread::Builder::new().spawn_scoped(scope, tick);
        let result = work();
        drop(working);
        // The scope alone does not wait for the thread to be gone, and a fork may follow.
        let _ = ticker.map(|ticker| ticker.join());
        result
    })
}

pub struct Progress {
    began: Instant,
    /// When to draw next, counted from `began`. `None` without a terminal.
    due: Option<Duration>,
    is_shown: bool,
    process: u32,
}

impl Progress {
    const FIRST: Duration = Duration::from_secs(2);
    const INTERVAL: Duration = Duration::from_millis(250);

    pub fn new() -> Self {
        let is_terminal = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let due = is_terminal.then_some(Self::FIRST);
        Self { began: Instant::now(), due, is_shown: false, process: std::process::id() }
    }

    pub fn update(&mut self, instructions: u64) {
        self.show(|| format!("{}M instructions", instructions / 1_000_000));
    }

    pub fn show(&mut self, news: impl FnOnce() -> String) {
        let Some(due) = self.due else { return };
        let elapsed = self.began.elapsed();
        // A forked child inherits this object, but only the first process draws.
        if elapsed < due || std::process::id() != self.process {
            return;
        }
        self.due = Some(elapsed + Self::INTERVAL);
        self.is_shown = true;
        let text = format!("[whyslow: {}]", news());
        // At the right margin, with the cursor put back, so that it keeps out of the way of the program's output.
        tell(&format!("\x1b7\x1b[999C\x1b[{}D{text}\x1b8", text.len()));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            tell("\x1b[K");
        }
    }
}
