//! The guest's signal state, and how a signal gets from its source to a handler.

use bytemuck::{Pod, Zeroable};
use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSEGV, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};

use super::Process;
use super::descriptors::{Kind, set_counter};
use crate::host_signals::{self, Disposition};
use crate::{Event, Exception, ExitStatus};

pub(super) const LAST_SIGNAL: i32 = 64;
const FIRST_REALTIME: i32 = 32;
/// More real-time signals than this are refused or dropped.
const LONGEST_QUEUE: usize = 4096;
const STOPPING: [i32; 4] = [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU];

pub(super) fn is_signal(number: i32) -> bool {
    (1..=LAST_SIGNAL).contains(&number)
}

/// Signal N is bit N - 1.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub(super) struct SignalSet(pub u64);

impl SignalSet {
    pub fn of(signal: i32) -> Self {
        Self(1 << (signal - 1))
    }

    pub fn contains(self, signal: i32) -> bool {
        self.0 & Self::of(signal).0 != 0
    }
}

/// `siginfo_t`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct SignalInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    padding: i32,
    /// The sender; or a timer's number; or the low half of a fault's address.
    pub pid: i32,
    /// The sender's user; or a timer's overruns; or the high half of a fault's address.
    pub uid: u32,
    /// What `sigqueue` or a timer attached; or a child's status; or a descriptor that is ready.
    pub value: u64,
    rest: [u64; 12],
}

impl SignalInfo {
    pub fn new(signal: i32, code: i32) -> Self {
        Self { signal, code, ..Self::zeroed() }
    }

    pub fn from_fault(signal: i32, code: i32, address: u64) -> Self {
        Self { pid: address as i32, uid: (address >> 32) as u32, ..Self::new(signal, code) }
    }

    pub fn fault_address(&self) -> u64 {
        u64::from(self.uid) << 32 | u64::from(self.pid as u32)
    }

    pub fn from_timer(signal: i32, number: u32, value: u64) -> Self {
        Self { pid: number as i32, value, ..Self::new(signal, libc::SI_TIMER) }
    }

    pub fn set_overruns(&mut self, overruns: u64) {
        if self.code == libc::SI_TIMER {
            self.uid = overruns.min(i32::MAX as u64) as u32;
        }
    }

    /// Whether it is the one that `F_SETSIG` asks for, with a code from `POLL_IN` to `POLL_HUP`.
    fn is_about_a_descriptor(&self) -> bool {
        self.signal != SIGCHLD && (1..=6).contains(&self.code)
    }

    /// Clears the CPU times that the host reports for a child, which would not repeat.
    pub fn without_host_times(self) -> Self {
        Self { rest: [0; 12], ..self }
    }
}

/// Signals that wait to be delivered, oldest first.
#[derive(Default)]
pub(super) struct Pending(Vec<SignalInfo>);

impl Pending {
    pub fn set(&self) -> SignalSet {
        SignalSet(self.0.iter().fold(0, |set, info| set | SignalSet::of(info.signal).0))
    }

    pub fn discard(&mut self, signal: i32) {
        self.0.retain(|info| info.signal != signal);
    }

    pub fn queued_by_timer(&mut self, like: &SignalInfo) -> Option<&mut SignalInfo> {
        self.0.iter_mut().find(|info| (info.signal, info.code, info.pid) == (like.signal, like.code, like.pid))
    }

    pub fn has_room_for(&self, signal: i32) -> bool {
        signal < FIRST_REALTIME || self.0.len() < LONGEST_QUEUE
    }

    fn add(&mut self, info: SignalInfo) {
        // Each POSIX timer has a place of its own, whatever its signal.
        let queues = info.signal >= FIRST_REALTIME || info.code == libc::SI_TIMER;
        if !self.set().contains(info.signal) || (queues && self.has_room_for(info.signal)) {
            self.0.push(info);
        }
    }

    /// Where the lowest signal in `wanted` is.
    fn find(&self, wanted: SignalSet) -> Option<usize> {
        (0..self.0.len()).filter(|&at| wanted.contains(self.0[at].signal)).min_by_key(|&at| self.0[at].signal)
    }
}

/// What `sigaction` set.
#[derive(Clone, Copy, Default)]
pub(super) struct Action {
    pub handler: u64,
    pub flags: u64,
    /// Where the handler returns to, on x86-64.
    pub restorer: u64,
    pub mask: SignalSet,
}

impl Action {
    const DEFAULT: u64 = 0;
    const IGNORE: u64 = 1;

    fn has(&self, flag: i32) -> bool {
        self.flags as i32 & flag != 0
    }

    pub fn restarts_calls(&self) -> bool {
        self.has(libc::SA_RESTART) || !self.is_handler()
    }

    pub fn is_handler(&self) -> bool {
        self.handler > Self::IGNORE
    }

    pub fn is_explicit_ignore(&self) -> bool {
        self.handler == Self::IGNORE
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.is_explicit_ignore() || (!self.is_handler() && [SIGCHLD, SIGCONT, SIGURG, SIGWINCH].contains(&signal))
    }
}

/// `stack_t`. A size of 0 means none.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct AlternateStack {
    pub base: u64,
    pub flags: i32,
    padding: u32,
    pub size: u64,
}

impl AlternateStack {
    pub const AUTODISARM: i32 = 1 << 31;

    pub fn holds(&self, stack_pointer: u64) -> bool {
        self.flags & Self::AUTODISARM == 0 && stack_pointer > self.base && stack_pointer - self.base <= self.size
    }

    /// As `sigaltstack` reports it.
    pub fn seen_from(self, stack_pointer: u64) -> Self {
        let state = if self.holds(stack_pointer) { libc::SS_ONSTACK } else { 0 };
        Self { flags: if self.size == 0 { libc::SS_DISABLE } else { self.flags | state }, ..self }
    }
}

/// What a signal frame holds besides registers.
#[derive(Clone, Copy)]
pub(super) struct SavedState {
    pub mask: SignalSet,
    pub stack: AlternateStack,
}

/// A signal on its way into a handler.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub info: SignalInfo,
    /// What the thread's own instruction raised.
    pub cause: Option<Exception>,
    pub action: Action,
    pub saved: SavedState,
    /// The top of the alternate stack, if the handler moves there.
    pub new_stack: Option<u64>,
}

impl Delivery {
    /// False if a frame at `address` would overflow the alternate stack.
    pub fn has_room_at(&self, address: u64) -> bool {
        let stack = self.saved.stack;
        let on_alternate_stack = self.new_stack.is_some() || stack.flags & libc::SS_ONSTACK != 0;
        !on_alternate_stack || address.wrapping_sub(stack.base) < stack.size
    }
}

pub(super) struct Signals {
    actions: [Action; LAST_SIGNAL as usize],
    /// Dropped when the terminal or the caller sends them, although the program does not see them as ignored.
    ignored_by_caller: SignalSet,
    /// Sent to the process rather than to one thread.
    pub pending: Pending,
    pub need_dispatch: bool,
}

impl Signals {
    pub fn inherited(as_defaults: bool) -> Self {
        // These are the ones that `nohup` and a shell's `&` ignore, to shield a job from its terminal.
        let from_terminal = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(|signal| SignalSet::of(signal).0);
        let at_start = host_signals::ignored_at_start();
        let (ignored, hidden) =
            if as_defaults { (0, at_start & from_terminal.iter().sum::<u64>()) } else { (at_start, 0) };
        let (ignored, ignored_by_caller) = (SignalSet(ignored), SignalSet(hidden));
        let handler = |index: usize| if ignored.contains(index as i32 + 1) { Action::IGNORE } else { Action::DEFAULT };
        let actions = std::array::from_fn(|index| Action { handler: handler(index), ..Action::default() });
        Self { actions, ignored_by_caller, pending: Pending::default(), need_dispatch: false }
    }

    pub fn action(&self, signal: i32) -> Action {
        self.actions[signal as usize - 1]
    }

    pub fn set_action(&mut self, signal: i32, action: Action) {
        self.actions[signal as usize - 1] = action;
        // For these the host kernel acts on the disposition, by reaping children or stopping the process.
        let disposition = match signal {
            SIGCHLD if action.is_explicit_ignore() || action.has(libc::SA_NOCLDWAIT) => Disposition::QueueAndReap,
            SIGTSTP | SIGTTIN | SIGTTOU if action.is_explicit_ignore() => Disposition::Ignore,
            SIGTSTP | SIGTTIN | SIGTTOU if !action.is_handler() => Disposition::Default,
            SIGCHLD | SIGTSTP | SIGTTIN | SIGTTOU => Disposition::Queue,
            _ => return,
        };
        host_signals::set_disposition(signal, disposition);
    }

    /// Handlers do not survive `exec`.
    pub fn forget_handlers(&mut self) {
        for signal in 1..=LAST_SIGNAL {
            if self.action(signal).is_handler() {
                self.set_action(signal, Action::default());
            }
        }
    }
}

impl Process {
    /// Queues a signal for the thread at `target`, or for the process.
    pub(super) fn post_signal(&mut self, info: SignalInfo, target: Option<usize>) {
        // Even an ignored SIGCHLD is a reason to try `wait` again.
        self.signals.need_dispatch = true;
        let thread = &mut self.threads.all[target.unwrap_or(0)];
        if thread.mask.contains(info.signal) || !self.signals.action(info.signal).ignores(info.signal) {
            if target.is_some() { &mut thread.pending } else { &mut self.signals.pending }.add(info);
        }
    }

    pub(super) fn receive_host_signals(&mut self) {
        for bytes in host_signals::take_queued() {
            let mut info = bytemuck::pod_read_unaligned::<SignalInfo>(&bytes).without_host_times();
            info.pid = self.family.guest_pid(info.pid);
            if info.is_about_a_descriptor() {
                let ready = self.descriptors.numbered().find(|(_, descriptor)| descriptor.raw() == info.value as i32);
                info.value = ready.map_or(-1, |(number, _)| number) as u32 as u64;
            }
            let action = self.signals.action(info.signal);
            let stop_or_continue = [libc::CLD_STOPPED, libc::CLD_CONTINUED].contains(&info.code);
            if info.signal == SIGCHLD
                && (self.child_exits.hold(info) || stop_or_continue && action.has(libc::SA_NOCLDSTOP))
            {
                continue;
            }
            if self.signals.ignored_by_caller.contains(info.signal) && self.is_from_outside_the_run(&info) {
                continue;
            }
            // The host raises SIGPIPE for the guest's own `write`, which belongs to the thread that made the call.
            let own = info.signal == libc::SIGPIPE && info.pid == self.family.pid;
            if info.signal == SIGCHLD && info.code > 0 {
                self.note_racing_sigchld();
            } else if !own && !action.ignores(info.signal) {
                self.mark_not_repeatable("a signal came from outside the process");
            }
            self.post_signal(info, own.then_some(self.threads.selected()));
        }
    }

    /// A terminal's signals come from the kernel, and a shell passes a hang-up on from its own process.
    fn is_from_outside_the_run(&self, info: &SignalInfo) -> bool {
        info.code == libc::SI_KERNEL || info.pid == self.family.caller
    }

    pub(super) fn set_signal_mask(&mut self, mask: SignalSet) {
        self.threads.current().mask = SignalSet(mask.0 & !SignalSet::of(SIGKILL).0 & !SignalSet::of(SIGSTOP).0);
        self.signals.need_dispatch |= self.pending_signals().0 != 0;
    }

    pub(super) fn pending_signals(&mut self) -> SignalSet {
        SignalSet(self.threads.current().pending.set().0 | self.signals.pending.set().0)
    }

    /// Removes a signal in `wanted` that is pending for the current thread.
    pub(super) fn take_signal(&mut self, wanted: SignalSet) -> Option<SignalInfo> {
        let queues = [&mut self.threads.current().pending, &mut self.signals.pending];
        let info = queues.into_iter().find_map(|queue| queue.find(wanted).map(|at| queue.0.remove(at)))?;
        self.signals.need_dispatch = true;
        Some(info)
    }

    /// The action for the signal that the current thread would take next, if it is not ignored.
    pub(super) fn due_action(&mut self) -> Option<Action> {
        let thread = self.threads.current();
        let unblocked = SignalSet(!thread.mask.0);
        for queue in [&mut thread.pending, &mut self.signals.pending] {
            while let Some(at) = queue.find(unblocked) {
                let signal = queue.0[at].signal;
                let action = self.signals.actions[signal as usize - 1];
                if !action.ignores(signal) {
                    return Some(action);
                }
                queue.0.remove(at);
            }
        }
        None
    }

    pub(super) fn has_pending_signals(&self, index: usize) -> bool {
        self.signals.pending.set().0 | self.threads.all[index].pending.set().0 != 0
    }

    /// Interrupts calls and enters handlers, for every thread that has a signal to take.
    pub(super) fn dispatch_signals(&mut self) {
        while std::mem::take(&mut self.signals.need_dispatch) && self.exit.is_none() {
            for index in 0..self.threads.all.len() {
                if self.cores.as_ref().is_some_and(|cores| cores.is_running(self.threads.all[index].id)) {
                    continue;
                }
                self.retry_call(index);
                while self.exit.is_none() && self.threads.current().is_runnable() && self.due_action().is_some() {
                    let unblocked = SignalSet(!self.threads.current().mask.0);
                    if let Some(info) = self.take_signal(unblocked) {
                        self.deliver(info);
                    }
                }
                if self.threads.current().is_runnable()
                    && let Some(mask) = self.threads.current().mask_to_restore.take()
                {
                    self.set_signal_mask(mask);
                }
            }
            let pending =
                self.threads.all.iter().fold(self.signals.pending.set().0, |set, it| set | it.pending.set().0);
            for descriptor in self.descriptors.iter() {
                if let Kind::Signals(wanted) = descriptor.kind {
                    set_counter(descriptor.raw(), pending & wanted.0 != 0);
                }
            }
        }
    }

    fn deliver(&mut self, info: SignalInfo) {
        if self.signals.action(info.signal).is_handler() {
            if !self.enter_handler(info, None) {
                self.end(ExitStatus::Signal(SIGSEGV));
            }
        } else if STOPPING.contains(&info.signal) {
            // SAFETY: `raise` takes a plain integer. The host's disposition is the default too.
            unsafe { libc::raise(info.signal) };
        } else {
            self.end(ExitStatus::Signal(info.signal));
        }
    }

    /// The current thread's instruction raised `info`, which can be neither blocked nor ignored.
    pub(super) fn fault(&mut self, info: SignalInfo, exception: Exception) {
        let caught = exception != Exception::Unsupported
            && self.signals.action(info.signal).is_handler()
            && !self.threads.current().mask.contains(info.signal);
        if !(caught && self.enter_handler(info, Some(exception))) {
            self.events.push(Event::Crashed { thread: self.threads.current().id, exception });
            self.end(ExitStatus::Signal(if caught { SIGSEGV } else { info.signal }));
        }
    }

    /// False if the stack has no room for the frame.
    fn enter_handler(&mut self, info: SignalInfo, cause: Option<Exception>) -> bool {
        let action = self.signals.action(info.signal);
        let thread = self.threads.current();
        let (stack, stack_pointer) = (thread.alternate_stack, thread.cpu.stack_pointer());
        let mask = thread.mask_to_restore.take().unwrap_or(thread.mask);
        let saved = SavedState { mask, stack: stack.seen_from(stack_pointer) };
        let switches = !stack.holds(stack_pointer) && action.has(libc::SA_ONSTACK) && stack.size != 0;
        let new_stack = switches.then_some(stack.base.wrapping_add(stack.size));
        if thread.cpu.push_signal_frame(&mut self.memory, Delivery { info, cause, action, saved, new_stack }).is_err() {
            return false;
        }
        if stack.flags & AlternateStack::AUTODISARM != 0 {
            thread.alternate_stack = AlternateStack::default();
        }
        self.events.push(Event::HandlerEntered(thread.id));
        let itself = if action.has(libc::SA_NODEFER) { 0 } else { SignalSet::of(info.signal).0 };
        let mask = SignalSet(thread.mask.0 | action.mask.0 | itself);
        self.set_signal_mask(mask);
        if action.has(libc::SA_RESETHAND) {
            self.signals.set_action(info.signal, Action::default());
        }
        true
    }
}
