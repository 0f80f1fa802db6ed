//! Finds task switches from where the stack pointer is saved and loaded, so that it takes no symbols.
//!
//! A task is known by the physical address at which its stack pointer is kept. There are two kinds of switch:
//! - A routine saves the stack pointer in one place and loads it from another, as Linux's `__switch_to` does.
//! - A trap handler saves it on entry, and loads it from another place just before it returns, as an RTOS's does.

use rustc_hash::FxHashMap;
use whyslow_qemu_stream::StackUse;

#[derive(Clone, Copy)]
pub struct Task {
    pub identity: u64,
    /// Where the handler that it is in has saved its stack pointer.
    saved_by_trap: Option<u64>,
}

/// The tasks that are on no CPU.
#[derive(Default)]
pub struct Parked {
    by_place: FxHashMap<u64, Task>,
    pub created: u64,
    pub switches: u64,
}

impl Parked {
    fn create(&mut self) -> Task {
        self.created += 1;
        Task { identity: self.created, saved_by_trap: None }
    }
}

/// The places of the stack pointers of the task that leaves and of the one that comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch(u64, u64);

/// Watches one CPU. Each event comes with the number of calls and returns so far, which says what belongs together.
pub struct Watch {
    pub task: Task,
    trapped: Option<u64>,
    saved: Option<(u64, u64)>,
    loaded: Option<(u64, u64)>,
}

impl Watch {
    pub fn new(parked: &mut Parked) -> Self {
        Self { task: parked.create(), trapped: None, saved: None, loaded: None }
    }

    pub fn trap(&mut self, transfers: u64) {
        (self.trapped, self.saved, self.loaded) = (Some(transfers), None, None);
    }

    pub fn access(&mut self, stack: StackUse, place: u64, transfers: u64) -> Option<Switch> {
        match stack {
            StackUse::None => {}
            StackUse::Saves if self.trapped == Some(transfers) => self.task.saved_by_trap = Some(place),
            StackUse::Saves => self.saved = Some((place, transfers)),
            StackUse::Loads => match self.saved.take() {
                Some((saved, when)) if when == transfers => return (saved != place).then_some(Switch(saved, place)),
                _ => self.loaded = Some((place, transfers)),
            },
            StackUse::Pops => self.loaded = None,
        }
        None
    }

    pub fn trap_return(&mut self, transfers: u64) -> Option<Switch> {
        (self.trapped, self.saved) = (None, None);
        let (saved, (loaded, when)) = self.task.saved_by_trap.take().zip(self.loaded.take())?;
        (when == transfers && saved != loaded).then_some(Switch(saved, loaded))
    }

    pub fn switch(&mut self, Switch(leaving, coming): Switch, parked: &mut Parked) {
        parked.switches += 1;
        parked.by_place.insert(leaving, self.task);
        self.task = parked.by_place.remove(&coming).unwrap_or_else(|| parked.create());
    }
}

#[cfg(test)]
mod tests {
    use StackUse::{Loads, Pops, Saves};

    use super::*;

    fn watch() -> Watch {
        Watch::new(&mut Parked::default())
    }

    #[test]
    fn a_task_gets_its_identity_back_on_another_cpu() {
        let mut parked = Parked::default();
        let [mut first, mut second] = [(); 2].map(|()| Watch::new(&mut parked));
        let identity = first.task.identity;
        for (cpu, from, to) in [(&mut first, 8, 16), (&mut second, 24, 8)] {
            assert_eq!(cpu.access(Saves, from, 5), None);
            let switch = cpu.access(Loads, to, 5).unwrap();
            cpu.switch(switch, &mut parked);
        }
        assert_eq!((second.task.identity, parked.created), (identity, 3));
    }

    #[test]
    fn moving_to_the_kernels_stack_and_back_is_no_switch() {
        let mut cpu = watch();
        cpu.trap(1);
        assert_eq!([cpu.access(Saves, 8, 1), cpu.access(Loads, 16, 1), cpu.access(Pops, 99, 1)], [None; 3]);
        assert_eq!(cpu.trap_return(1), None);
        cpu.trap(1);
        assert_eq!([cpu.access(Saves, 8, 1), cpu.access(Loads, 16, 1), cpu.trap_return(3)], [None; 3]);
    }

    #[test]
    fn longjmp_is_no_switch() {
        let mut cpu = watch();
        assert_eq!([cpu.access(Saves, 8, 1), cpu.access(Saves, 16, 3), cpu.access(Loads, 8, 5)], [None; 3]);
    }

    #[test]
    fn a_handler_switches_by_the_last_load_before_it_returns() {
        let mut cpu = watch();
        cpu.trap(1);
        assert_eq!([cpu.access(Saves, 8, 1), cpu.access(Loads, 99, 1), cpu.access(Loads, 16, 3)], [None; 3]);
        assert_eq!(cpu.trap_return(3), Some(Switch(8, 16)));
    }
}
