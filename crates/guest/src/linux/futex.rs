//! Futexes. Waiters queue in this process; one on shared memory also polls its word, which others may change.

use libc::{EAGAIN, EINVAL, ENOSYS, ETIMEDOUT};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, fail, require};
use super::threads::Thread;
use crate::ThreadId;

pub(super) struct Waiter {
    thread: ThreadId,
    address: u64,
    bitset: u32,
}

impl Process {
    pub(super) fn futex(&mut self, [address, operation, value, timeout, address2, value3]: Args) -> Outcome {
        require(address % 4 == 0, EINVAL)?;
        let (operation, value, value2, value3) = (operation as i32, value as u32, timeout as u32, value3 as u32);
        let realtime = operation & libc::FUTEX_CLOCK_REALTIME != 0;
        match operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            libc::FUTEX_WAIT => {
                let timeout = self.memory.get_timeout(timeout)?;
                self.wait_on_futex(address, value, u32::MAX, timeout)
            }
            libc::FUTEX_WAIT_BITSET => {
                require(value3 != 0, EINVAL)?;
                self.wait_on_futex(address, value, value3, self.time_until(timeout, realtime)?)
            }
            libc::FUTEX_WAKE => Ok(self.wake_futex(address, value, u32::MAX)),
            libc::FUTEX_WAKE_BITSET => Ok(self.wake_futex(address, value, value3)),
            libc::FUTEX_REQUEUE => Ok(self.requeue_futex(address, value, address2, value2)),
            libc::FUTEX_CMP_REQUEUE => {
                require(self.memory.get::<u32>(address)? == value3, EAGAIN)?;
                Ok(self.requeue_futex(address, value, address2, value2))
            }
            libc::FUTEX_WAKE_OP => {
                let (new, wake_second) = apply_wake_operation(value3, self.memory.get(address2)?)?;
                self.memory.put(address2, new)?;
                let second = if wake_second { self.wake_futex(address2, value2, u32::MAX) } else { 0 };
                Ok(self.wake_futex(address, value, u32::MAX) + second)
            }
            // No thread has priority over another, so these are plain locks that hold their owner's number.
            libc::FUTEX_LOCK_PI => self.lock_futex(address, self.time_until(timeout, true)?),
            libc::FUTEX_LOCK_PI2 => self.lock_futex(address, self.time_until(timeout, realtime)?),
            libc::FUTEX_TRYLOCK_PI => self.lock_futex(address, Some(0)).or(fail(EAGAIN)),
            libc::FUTEX_UNLOCK_PI => {
                let owner = self.memory.get::<u32>(address)? & libc::FUTEX_TID_MASK;
                require(owner == self.threads.current().tid as u32, libc::EPERM)?;
                // Those that wait get it before this thread can take it again.
                self.turn.end();
                self.memory.put(address, 0u32).and(Ok(0))
            }
            _ => fail(ENOSYS),
        }
    }

    /// The time to the `timespec` at `deadline`, unless that is null.
    pub(super) fn time_until(&self, deadline: u64, realtime: bool) -> Outcome<Option<u64>> {
        let now = if realtime { self.clock.realtime() } else { self.clock.monotonic };
        Ok(self.memory.get_timeout(deadline)?.map(|deadline| deadline.saturating_sub(now)))
    }

    fn lock_futex(&mut self, address: u64, timeout: Option<u64>) -> Outcome {
        let (word, tid) = (self.memory.get::<u32>(address)?, self.threads.current().tid as u32);
        match word & libc::FUTEX_TID_MASK {
            0 => self.memory.put(address, word | tid).and(Ok(0)),
            owner if owner == tid => fail(libc::EDEADLK),
            _ if self.timed_out(timeout) => fail(ETIMEDOUT),
            _ => {
                self.memory.put(address, word | libc::FUTEX_WAITERS)?;
                let shared = self.memory.regions().at(address).is_some_and(|region| region.shared);
                // glibc expects no EINTR, and would go on as if it had the lock.
                Err(Stop::Wait(Wait { external: shared, always_restarted: true, ..Wait::polling() }))
            }
        }
    }

    fn wait_on_futex(&mut self, address: u64, expected: u32, bitset: u32, timeout: Option<u64>) -> Outcome {
        let shared = self.memory.regions().at(address).is_some_and(|region| region.shared);
        if !self.attempt.is_retry {
            require(self.memory.get::<u32>(address)? == expected, EAGAIN)?;
            self.futex_waiters.push(Waiter { thread: self.threads.current().id, address, bitset });
        } else if shared && self.memory.load(address, 4) != Some(expected.into()) {
            self.leave_futex_queue();
            return Ok(0);
        }
        if self.timed_out(timeout) {
            self.leave_futex_queue();
            return fail(ETIMEDOUT);
        }
        Err(Stop::Wait(Wait { polling: shared, external: shared, restartable: timeout.is_none(), ..Wait::default() }))
    }

    pub(super) fn leave_futex_queue(&mut self) {
        let thread = self.threads.current().id;
        self.futex_waiters.retain(|waiter| waiter.thread != thread);
    }

    pub(super) fn wake_futex(&mut self, address: u64, most: u32, bitset: u32) -> u64 {
        let matches = |waiter: &mut Waiter| waiter.address == address && waiter.bitset & bitset != 0;
        let mut woken = 0;
        for waiter in self.futex_waiters.extract_if(.., matches).take(most as usize) {
            if let Some(index) = self.threads.position(waiter.thread) {
                let thread = &mut self.threads.all[index];
                thread.blocked = None;
                thread.cpu.set_result(0);
                woken += 1;
            }
        }
        woken
    }

    fn requeue_futex(&mut self, from: u64, most_woken: u32, to: u64, most_moved: u32) -> u64 {
        let mut count = self.wake_futex(from, most_woken, u32::MAX);
        for waiter in self.futex_waiters.iter_mut().filter(|waiter| waiter.address == from).take(most_moved as usize) {
            waiter.address = to;
            count += 1;
        }
        count
    }

    /// For a process that ends or is replaced. Other processes may share its mutexes.
    pub(super) fn release_all_robust_locks(&mut self) {
        for index in 0..self.threads.all.len() {
            let Thread { tid, robust_list, .. } = self.threads.all[index];
            self.release_robust_locks(tid, robust_list);
        }
    }

    /// Marks the robust mutexes that an ending thread holds, so that the next owner gets EOWNERDEAD.
    pub(super) fn release_robust_locks(&mut self, owner: i32, list: u64) {
        /// Linux's limit, against circular lists.
        const LONGEST_LIST: usize = 2048;
        let Ok([first, word_offset, being_taken]) = self.memory.get::<[u64; 3]>(list) else { return };
        // The low bit marks a lock with priority inheritance. A damaged list ends the walk.
        let listed = std::iter::successors(Some(first), |entry| self.memory.get(entry & !1).ok());
        let entries: Vec<u64> = listed.take_while(|&entry| entry != list).take(LONGEST_LIST).collect();
        for entry in entries.into_iter().chain([being_taken]) {
            let address = (entry & !1).wrapping_add(word_offset);
            if let Ok(word) = self.memory.get::<u32>(address)
                && word & libc::FUTEX_TID_MASK == owner as u32
                && self.memory.put(address, word & libc::FUTEX_WAITERS | libc::FUTEX_OWNER_DIED).is_ok()
            {
                self.wake_futex(address, 1, u32::MAX);
            }
        }
    }
}

/// The new value of the second word of `FUTEX_WAKE_OP`, and whether to wake its waiters.
fn apply_wake_operation(encoded: u32, old: i32) -> Outcome<(i32, bool)> {
    let (operand, bound) = ((encoded as i32) << 8 >> 20, (encoded as i32) << 20 >> 20);
    let operand = if encoded >> 31 == 1 { 1 << (operand & 31) } else { operand };
    let results = [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
    let comparisons = [old == bound, old != bound, old < bound, old <= bound, old > bound, old >= bound];
    match (results.get(encoded as usize >> 28 & 7), comparisons.get(encoded as usize >> 24 & 15)) {
        (Some(&new), Some(&wake)) => Ok((new, wake)),
        _ => fail(ENOSYS),
    }
}
