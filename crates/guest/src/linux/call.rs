//! The life of a system call: it is tried, may wait and be tried again, and then finishes or is interrupted.
//!
//! A waiting call may be tried again at any time, so a handler checks its own condition and keeps whatever it must
//! remember in [`Attempt`]. Waiting executes no guest instructions.

use std::io;

use libc::{EINTR, EINVAL, ENOSYS, pollfd};

use super::Process;
use super::descriptors::{Descriptor, Kind};

pub(super) type Args = [u64; 6];
pub(super) type Handler = fn(&mut Process, Args) -> Outcome;
pub(super) type Outcome<T = u64> = Result<T, Stop>;

/// Why a call has no value to return.
pub(super) enum Stop {
    /// An errno. Both ABIs and all supported hosts number them alike.
    Fail(i32),
    Wait(Wait),
    /// The thread is gone or has new registers.
    NoReturn,
}

impl Stop {
    /// For waits that a handler ends with EINTR even under `SA_RESTART`.
    pub fn never_restarted(self) -> Self {
        match self {
            Self::Wait(wait) => Self::Wait(Wait { restartable: false, ..wait }),
            other => other,
        }
    }
}

pub(super) fn fail<T>(errno: i32) -> Outcome<T> {
    Err(Stop::Fail(errno))
}

/// Fails with `errno` unless `condition` holds.
pub(super) fn require(condition: bool, errno: i32) -> Outcome<()> {
    if condition { Ok(()) } else { fail(errno) }
}

/// The result of a host call that returns -1 and sets errno on failure.
pub(super) fn host(result: impl TryInto<i64>) -> Outcome {
    match result.try_into() {
        Ok(value) if value != -1 => Ok(value as u64),
        _ => Err(io::Error::last_os_error().into()),
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error().unwrap_or(EINVAL) {
            // Whether a signal interrupts the guest's call depends on the guest's mask and handlers.
            EINTR => Self::Wait(Wait::polling()),
            errno => Self::Fail(errno),
        }
    }
}

/// When to try a call again, besides at its deadline and on any signal.
#[derive(Default)]
pub(super) struct Wait {
    /// When one of these host descriptors is ready.
    pub descriptors: Vec<pollfd>,
    /// Every so often, because nothing announces the change.
    pub polling: bool,
    /// Another process may end the wait, so it has to take real time.
    pub external: bool,
    /// `SA_RESTART` applies.
    pub restartable: bool,
    /// The call goes on after a handler even without `SA_RESTART`.
    pub always_restarted: bool,
}

impl Wait {
    pub fn polling() -> Self {
        Self { polling: true, external: true, restartable: true, ..Self::default() }
    }
}

/// What a call remembers from one try to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    pub is_retry: bool,
    /// On the monotonic clock.
    pub deadline: Option<u64>,
    /// When the call was made, on the same clock.
    made_at: u64,
    /// Bytes transferred so far, which are the result if the call is cut short.
    pub progress: u64,
}

/// A call that has not returned yet.
pub(super) struct Blocked {
    handler: Handler,
    args: Args,
    pub attempt: Attempt,
    pub wait: Wait,
    /// What its first argument named, if another thread has closed that since.
    closed: Option<Descriptor>,
}

impl Process {
    pub(super) fn system_call(&mut self) {
        self.clock.charge_system_call();
        let (number, args) = self.threads.current().cpu.enter_call();
        let handler = self.handler(number).unwrap_or_else(|| {
            self.warn_once(format!(
                "unknown system call {number} failed with ENOSYS; if the program has no fallback for it, build the \
                 program without the feature that needs it"
            ));
            Self::decline
        });
        self.try_call(handler, args, Attempt { made_at: self.clock.monotonic, ..Attempt::default() });
        (self.image.calls, self.image.previous_call) = (self.image.calls + 1, number);
    }

    /// For optional features that C libraries probe for and do without.
    pub(super) fn decline(&mut self, _: Args) -> Outcome {
        fail(ENOSYS)
    }

    /// For requests that change nothing a guest could see here.
    pub(super) fn succeed(&mut self, _: Args) -> Outcome {
        Ok(0)
    }

    /// Tries the call of the thread at `index` again, if it is waiting.
    pub(super) fn retry_call(&mut self, index: usize) {
        self.threads.select(index);
        let Some(Blocked { handler, args, attempt, closed, .. }) = self.threads.current().blocked.take() else {
            return;
        };
        let displaced = closed.map(|closed| self.descriptors.replace(args[0], Some(closed)));
        self.try_call(handler, args, Attempt { is_retry: true, ..attempt });
        if let Some(displaced) = displaced {
            let closed = self.descriptors.replace(args[0], displaced);
            if let Some(call) = &mut self.threads.current().blocked {
                call.closed = closed;
            }
        }
    }

    /// As in Linux, calls that wait on a descriptor keep its file when it is closed, whatever gets its number next.
    pub(super) fn leave_to_waiting_calls(&mut self, number: u64) {
        let Ok(descriptor) = self.descriptors.get(number) else { return };
        // Nothing would make these ready once they have left the table.
        if matches!(descriptor.kind, Kind::Timer(_) | Kind::Signals(_)) {
            return;
        }
        for call in self.threads.all.iter_mut().filter_map(|thread| thread.blocked.as_mut()) {
            if let [watched] = call.wait.descriptors.as_mut_slice()
                && watched.fd == descriptor.raw()
                && call.args[0] as u32 == number as u32
                && let Ok(copy) = descriptor.duplicate(false)
            {
                watched.fd = copy.raw();
                call.closed = Some(copy);
            }
        }
    }

    fn try_call(&mut self, handler: Handler, args: Args, attempt: Attempt) {
        self.attempt = attempt;
        let outcome = handler(self, args);
        if matches!(outcome, Err(Stop::Fail(libc::EPIPE))) {
            // The SIGPIPE is this thread's, and a call that waited fails in another's turn.
            self.receive_host_signals();
        }
        let attempt = self.attempt;
        let value = match outcome {
            Ok(value) => value,
            Err(Stop::NoReturn) => return,
            Err(Stop::Fail(_)) if attempt.progress > 0 => attempt.progress,
            Err(Stop::Fail(errno)) => -i64::from(errno) as u64,
            Err(Stop::Wait(wait)) => {
                match self.due_action() {
                    Some(action) => {
                        self.interrupt_call(wait.always_restarted || wait.restartable && action.restarts_calls())
                    }
                    None => {
                        self.threads.current().blocked = Some(Blocked { handler, args, attempt, wait, closed: None })
                    }
                }
                return;
            }
        };
        if let Some(mask) = self.threads.current().mask_to_restore.take() {
            self.set_signal_mask(mask);
        }
        self.threads.current().cpu.set_result(value);
    }

    fn interrupt_call(&mut self, restart: bool) {
        self.leave_futex_queue();
        self.threads.current().opening = None;
        let cpu = &mut self.threads.current().cpu;
        match self.attempt.progress {
            0 if restart => cpu.restart_call(),
            0 => cpu.set_result(-i64::from(EINTR) as u64),
            progress => cpu.set_result(progress),
        }
        self.signals.need_dispatch = true;
    }

    /// Starts the call's timeout on its first try, and says whether it has run out.
    pub(super) fn timed_out(&mut self, timeout: Option<u64>) -> bool {
        if self.attempt.deadline.is_none() {
            self.attempt.deadline = timeout.map(|nanos| self.clock.monotonic.saturating_add(nanos));
        }
        self.time_left() == Some(0)
    }

    /// Whether other threads have run, or a timer has, since the call began to wait.
    pub(super) fn time_passed_in_call(&self) -> bool {
        self.clock.monotonic != self.attempt.made_at
    }

    pub(super) fn time_left(&self) -> Option<u64> {
        self.attempt.deadline.map(|deadline| deadline.saturating_sub(self.clock.monotonic))
    }
}
