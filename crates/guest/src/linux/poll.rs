//! `poll`, `select` and `epoll`: ask the host without waiting, and leave the waiting to the scheduler.

use bytemuck::{Pod, Zeroable};
use libc::{EINVAL, POLLERR, POLLHUP, POLLIN, POLLOUT, POLLPRI, pollfd};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, host, require};
use super::descriptors::{Kind, owned};
use super::scheduler::poll_host;
use super::time::{MICROSECOND, SECOND, join_time, split_time};

/// `struct pollfd`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    descriptor: i32,
    events: i16,
    ready: i16,
}

#[derive(Clone, Copy)]
enum Timeout {
    Milliseconds(u64),
    /// A `timespec` or `timeval`, which is updated, or null.
    At {
        address: u64,
        unit: u64,
    },
}

/// A negative time is no timeout.
fn from_milliseconds(time: u64) -> Option<u64> {
    u64::try_from(time as i32).ok().map(|time| time * 1_000_000)
}

/// `select` alone carries whole seconds out of the fraction.
fn from_parts([seconds, fraction]: [u64; 2], unit: u64) -> Outcome {
    let carried = if unit == MICROSECOND && fraction as i64 > 0 { fraction / (SECOND / unit) } else { 0 };
    join_time([seconds.wrapping_add(carried), fraction - carried * (SECOND / unit)], unit)
}

impl Process {
    /// Fills in what is ready now, and returns the wait for anything to become so.
    fn poll_now(&self, requests: &mut [Request]) -> Wait {
        let mut wait = Wait::default();
        for request in requests.iter() {
            let descriptor = self.descriptors.get(request.descriptor as u64).ok();
            wait.external |= descriptor.is_some_and(|descriptor| !descriptor.private);
            wait.descriptors.push(pollfd {
                fd: descriptor.map_or(-1, |it| it.raw()),
                events: request.events,
                revents: 0,
            });
        }
        poll_host(&mut wait.descriptors, Some(0));
        for (request, result) in requests.iter_mut().zip(&mut wait.descriptors) {
            let closed = request.descriptor >= 0 && result.fd < 0;
            request.ready = if closed { libc::POLLNVAL } else { std::mem::take(&mut result.revents) };
        }
        wait
    }

    /// Waits unless something is ready or `timeout` has run out. A signal interrupts even a wait of no time.
    fn wait_unless_ready(&mut self, ready: u64, timeout: Timeout, wait: Wait) -> Outcome {
        let timed_out = match timeout {
            Timeout::Milliseconds(time) => self.timed_out(from_milliseconds(time)),
            Timeout::At { address, unit } => {
                let time = self.memory.get_optional(address)?.map(|time| from_parts(time, unit)).transpose()?;
                let timed_out = self.timed_out(time);
                if let Some(left) = self.time_left() {
                    // Linux lets the timeout be in read-only memory.
                    let _ = self.memory.put(address, split_time(left, unit));
                }
                timed_out
            }
        };
        if ready > 0 || (timed_out && self.due_action().is_none()) { Ok(ready) } else { Err(Stop::Wait(wait)) }
    }

    pub(super) fn poll(&mut self, [address, count, milliseconds, ..]: Args) -> Outcome {
        self.poll_array(address, count, Timeout::Milliseconds(milliseconds), 0)
    }

    pub(super) fn ppoll(&mut self, [address, count, timeout, mask, ..]: Args) -> Outcome {
        self.poll_array(address, count, Timeout::At { address: timeout, unit: 1 }, mask)
    }

    fn poll_array(&mut self, address: u64, count: u64, timeout: Timeout, mask: u64) -> Outcome {
        require(u64::from(count as u32) <= self.settings.most_descriptors(), EINVAL)?;
        let mut requests: Vec<Request> = self.memory.get_array(address, count as u32 as usize)?;
        self.mask_during_call(mask)?;
        let wait = self.poll_now(&mut requests);
        self.memory.put_array(address, &requests)?;
        self.wait_unless_ready(requests.iter().filter(|request| request.ready != 0).count() as u64, timeout, wait)
    }

    pub(super) fn select(&mut self, [count, read, write, except, timeout, _]: Args) -> Outcome {
        self.poll_sets(count, [read, write, except], Timeout::At { address: timeout, unit: MICROSECOND }, 0)
    }

    pub(super) fn pselect6(&mut self, [count, read, write, except, timeout, mask]: Args) -> Outcome {
        let mask = self.memory.get_optional(mask)?.unwrap_or(0);
        self.poll_sets(count, [read, write, except], Timeout::At { address: timeout, unit: 1 }, mask)
    }

    fn poll_sets(&mut self, count: u64, addresses: [u64; 3], timeout: Timeout, mask: u64) -> Outcome {
        /// For each set: what to ask `poll` for, and which answers count.
        const EVENTS: [(i16, i16); 3] =
            [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];
        require(count as i32 >= 0, EINVAL)?;
        // Programs pass their limit on descriptors, which may be far more than their sets hold.
        let count = (count as u32 as usize).min(self.descriptors.capacity());
        let mut sets = addresses.map(|address| vec![0u64; if address == 0 { 0 } else { count.div_ceil(64) }]);
        let (mut requests, mut set_of_request) = (Vec::new(), Vec::new());
        for (which, address) in addresses.into_iter().enumerate().filter(|&(_, address)| address != 0) {
            let words: Vec<u64> = self.memory.get_array(address, count.div_ceil(64))?;
            for number in (0..count).filter(|number| words[number / 64] >> (number % 64) & 1 == 1) {
                self.descriptors.get(number as u64)?;
                requests.push(Request { descriptor: number as i32, events: EVENTS[which].0, ready: 0 });
                set_of_request.push(which);
            }
        }
        self.mask_during_call(mask)?;
        let mut wait = self.poll_now(&mut requests);
        let mut ready = 0;
        for ((request, which), watched) in requests.iter().zip(set_of_request).zip(&mut wait.descriptors) {
            if request.ready & EVENTS[which].1 != 0 {
                sets[which][request.descriptor as usize / 64] |= 1 << (request.descriptor % 64);
                ready += 1;
            } else if request.ready != 0 {
                // A hang-up that this set does not report would wake the scheduler for ever.
                watched.fd = -1;
            }
        }
        self.wait_unless_ready(ready, timeout, wait)?;
        addresses
            .into_iter()
            .zip(sets)
            .try_for_each(|(address, set)| self.memory.put_array(address, &set))
            .and(Ok(ready))
    }

    pub(super) fn epoll_create1(&mut self, [flags, ..]: Args) -> Outcome {
        // SAFETY: the call returns a new descriptor.
        self.install_private(
            unsafe { owned(libc::epoll_create1(flags as i32 | libc::EPOLL_CLOEXEC)) }?,
            Kind::Device,
            flags,
        )
    }

    pub(super) fn epoll_ctl(&mut self, [poller, operation, target, event, ..]: Args) -> Outcome {
        let mut event = if operation as i32 == libc::EPOLL_CTL_DEL {
            libc::epoll_event { events: 0, u64: 0 }
        } else {
            self.get_epoll_event(event)?
        };
        let (target, private) = self.descriptors.get(target).map(|target| (target.raw(), target.private))?;
        let poller = self.descriptors.get_mut(poller)?;
        poller.private &= private;
        // SAFETY: `event` is a live `epoll_event`.
        host(unsafe { libc::epoll_ctl(poller.raw(), operation as i32, target, &mut event) })
    }

    pub(super) fn epoll_pwait(&mut self, [poller, result, most, milliseconds, mask, _]: Args) -> Outcome {
        self.await_epoll(poller, result, most, from_milliseconds(milliseconds), mask)
    }

    pub(super) fn epoll_pwait2(&mut self, [poller, result, most, timeout, mask, _]: Args) -> Outcome {
        self.await_epoll(poller, result, most, self.memory.get_timeout(timeout)?, mask)
    }

    fn await_epoll(&mut self, poller: u64, result: u64, most: u64, timeout: Option<u64>, mask: u64) -> Outcome {
        const MOST_EVENTS: i32 = 1024;
        self.mask_during_call(mask)?;
        let timed_out = self.timed_out(timeout);
        let (poller, most) = (self.descriptors.get(poller)?, (most as i32).clamp(0, MOST_EVENTS));
        let mut events = vec![libc::epoll_event { events: 0, u64: 0 }; most as usize];
        // SAFETY: `events` has room for `most` of them.
        let ready = host(unsafe { libc::epoll_wait(poller.raw(), events.as_mut_ptr(), most, 0) })?;
        if ready == 0 && !timed_out {
            return Err(poller.wait_for(POLLIN).never_restarted());
        }
        self.put_epoll_events(result, &events[..ready as usize]).and(Ok(ready))
    }
}
