//! When a parent learns that its child has ended.
//!
//! A child runs beside its parent in real time. News of an only child's end is withheld until the parent waits for it or
//! can do nothing else, which is the same moment in every run. News at any other moment makes the run unrepeatable.

use libc::SIGCHLD;

use super::Process;
use super::signals::SignalInfo;

/// How long a parent may compute, in nanoseconds of CPU time, before it is taken to be spinning on its child's end.
const PATIENCE: u64 = 100_000_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum News {
    Withheld {
        until: u64,
    },
    /// Given at a moment that repeats.
    Given,
    /// Given as it comes.
    #[default]
    Racing,
}

#[derive(Default)]
pub(super) struct ChildExits {
    unreaped: u32,
    news: News,
    held: Option<SignalInfo>,
}

impl ChildExits {
    /// For a parent that has some other way to tell.
    pub fn stop_withholding(&mut self) {
        self.news = News::Racing;
    }

    /// Takes a SIGCHLD from the host. False if it has to be passed on now.
    pub fn hold(&mut self, info: SignalInfo) -> bool {
        if is_exit(&info) && matches!(self.news, News::Withheld { .. }) && self.held.is_none() {
            self.held = Some(info);
            return true;
        }
        self.stop_withholding();
        false
    }
}

fn is_exit(info: &SignalInfo) -> bool {
    [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.code)
}

impl Process {
    pub(super) fn note_new_child(&mut self) {
        let exits = &mut self.child_exits;
        exits.unreaped += 1;
        let withholds = exits.unreaped == 1 && !self.clock.is_real;
        exits.news = if withholds { News::Withheld { until: self.clock.cpu + PATIENCE } } else { News::Racing };
    }

    /// Whether a poll for a child must find nothing yet.
    pub(super) fn withholds_exit(&self) -> bool {
        matches!(self.child_exits.news, News::Withheld { until } if self.clock.cpu < until)
    }

    pub(super) fn give_overdue_news(&mut self) {
        if !self.withholds_exit() {
            self.give_news(News::Racing);
        }
    }

    /// For a process in which no thread can run. False if there is no news.
    pub(super) fn give_news_while_idle(&mut self) -> bool {
        let mut calls = self.threads.all.iter().filter_map(|thread| thread.blocked.as_ref());
        let could_wake = self.time_to_next_deadline().is_some() || calls.any(|call| !call.wait.descriptors.is_empty());
        self.give_news(if could_wake { News::Racing } else { News::Given })
    }

    fn give_news(&mut self, news: News) -> bool {
        let Some(info) = self.child_exits.held.take() else { return false };
        self.child_exits.news = news;
        if news == News::Racing {
            self.note_racing_sigchld();
        }
        self.post_signal(info, None);
        true
    }

    pub(super) fn note_racing_sigchld(&mut self) {
        let is_blocked = self.threads.all.iter().any(|thread| thread.mask.contains(SIGCHLD));
        if is_blocked || !self.signals.action(SIGCHLD).ignores(SIGCHLD) {
            self.mark_not_repeatable("a child ended while its parent was busy or had other children");
        }
    }

    /// A `wait` for one child, or for any, returns `info`.
    pub(super) fn note_wait(&mut self, info: &SignalInfo, is_for_any: bool, options: i32) {
        let runnable = self.threads.all.iter().filter(|thread| thread.is_runnable()).count();
        if options & libc::WNOHANG != 0 {
            if self.child_exits.news != News::Given {
                self.mark_not_repeatable("the program polled for a child's exit");
            }
        } else if is_for_any && self.child_exits.unreaped > 1 {
            self.mark_not_repeatable("the program waited for whichever child would end first");
        } else if runnable > 1 || self.time_passed_in_call() {
            self.mark_not_repeatable("threads or timers ran on while the program waited for a child");
        }
        if info.pid != 0 {
            // The child's SIGCHLD is queued by now, and Linux runs its handler before `wait` returns.
            self.receive_host_signals();
            self.give_news(if self.child_exits.news == News::Racing { News::Racing } else { News::Given });
            if is_exit(info) && options & libc::WNOWAIT == 0 {
                self.child_exits.unreaped = self.child_exits.unreaped.saturating_sub(1);
            }
        }
    }
}
