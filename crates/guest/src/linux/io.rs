//! Reading and writing, without ever blocking the host process.

use libc::{EINVAL, POLLIN, POLLOUT, iovec, pollfd};

use super::Process;
use super::call::{Args, Handler, Outcome, Stop, fail, host, require};
use super::descriptors::{Descriptor, Kind, is_ready, status_flags, without_blocking};
use super::ioctl::{is_outer_end, terminal_timeout};
use super::scheduler::poll_host;
use super::signals::SignalSet;
use super::sockets::Message;
use super::time::SECOND;
use crate::Protection;

const NO_WAIT: u64 = libc::SPLICE_F_NONBLOCK as u64;

pub(super) fn total_length(buffers: &[iovec]) -> u64 {
    buffers.iter().map(|buffer| buffer.iov_len as u64).sum()
}

/// At most `most` bytes of `buffers`, after the first `skip`.
pub(super) fn window(buffers: &[iovec], skip: u64, most: usize) -> Vec<iovec> {
    let (mut skip, mut most) = (skip as usize, most);
    let clip = |buffer: &iovec| {
        let skipped = skip.min(buffer.iov_len);
        let length = most.min(buffer.iov_len - skipped);
        (skip, most) = (skip - skipped, most - length);
        iovec { iov_base: buffer.iov_base.wrapping_byte_add(skipped), iov_len: length }
    };
    buffers.iter().map(clip).collect()
}

impl Process {
    pub(super) fn read(&mut self, [descriptor, address, length, ..]: Args) -> Outcome {
        self.read_into(descriptor, &[self.memory.buffer(address, length)?])
    }

    pub(super) fn readv(&mut self, [descriptor, buffers, count, ..]: Args) -> Outcome {
        self.read_into(descriptor, &self.memory.buffers(buffers, count)?)
    }

    pub(super) fn write(&mut self, [descriptor, address, length, ..]: Args) -> Outcome {
        self.write_from(descriptor, &[self.memory.buffer(address, length)?])
    }

    pub(super) fn writev(&mut self, [descriptor, buffers, count, ..]: Args) -> Outcome {
        self.write_from(descriptor, &self.memory.buffers(buffers, count)?)
    }

    pub(super) fn preadv(&mut self, [descriptor, buffers, count, offset, ..]: Args) -> Outcome {
        let (file, buffers) = (self.descriptors.raw(descriptor)?, self.memory.buffers(buffers, count)?);
        // SAFETY: the buffers are guest memory.
        host(unsafe { libc::preadv(file, buffers.as_ptr(), buffers.len() as i32, offset as i64) })
    }

    pub(super) fn pwritev(&mut self, [descriptor, buffers, count, offset, ..]: Args) -> Outcome {
        let (file, buffers) = (self.descriptors.raw(descriptor)?, self.memory.buffers(buffers, count)?);
        // SAFETY: the buffers are guest memory.
        host(unsafe { libc::pwritev(file, buffers.as_ptr(), buffers.len() as i32, offset as i64) })
    }

    /// The flags are hints, or fail so that the caller does without them.
    pub(super) fn preadv2(&mut self, args @ [.., offset, _, flags]: Args) -> Outcome {
        require(flags as i32 & !libc::RWF_HIPRI == 0, libc::EOPNOTSUPP)?;
        if offset as i64 == -1 { self.readv(args) } else { self.preadv(args) }
    }

    pub(super) fn pwritev2(&mut self, args @ [.., offset, _, flags]: Args) -> Outcome {
        require(flags as i32 & !libc::RWF_HIPRI == 0, libc::EOPNOTSUPP)?;
        if offset as i64 == -1 { self.writev(args) } else { self.pwritev(args) }
    }

    fn read_into(&mut self, number: u64, buffers: &[iovec]) -> Outcome {
        let descriptor = self.descriptors.get(number)?;
        let Some(first) = buffers.iter().find(|buffer| buffer.iov_len > 0) else { return Ok(0) };
        let first_address = self.memory.address_of(first);
        match descriptor.kind {
            Kind::Socket => self.receive(number, &mut Message::plain(buffers), 0),
            Kind::Random => self.getrandom([first_address, first.iov_len as u64, 0, 0, 0, 0]),
            Kind::Signals(wanted) => {
                let wait = if descriptor.is_blocking() { Err(descriptor.wait_for(POLLIN)) } else { fail(libc::EAGAIN) };
                match self.read_signals(wanted, first_address, first.iov_len)? {
                    0 => wait,
                    bytes => Ok(bytes),
                }
            }
            _ => {
                if let Err(wait) = descriptor.await_ready(POLLIN) {
                    return if self.timed_out(terminal_timeout(descriptor.raw())) { Ok(0) } else { Err(wait) };
                }
                // SAFETY: the buffers are guest memory.
                let count = host(unsafe { libc::readv(descriptor.raw(), buffers.as_ptr(), buffers.len() as i32) })?;
                self.note_input(number, count)
            }
        }
    }

    /// As many as are pending and fit in `room` bytes.
    fn read_signals(&mut self, wanted: SignalSet, address: u64, room: usize) -> Outcome {
        let most = room / size_of::<libc::signalfd_siginfo>();
        require(most > 0, EINVAL)?;
        let records: Vec<_> = std::iter::from_fn(|| self.take_signal_record(wanted)).take(most).collect();
        self.memory.put_array(address, &records).and(Ok(size_of_val(&records[..]) as u64))
    }

    /// Passes on the `count` of bytes that were read, noting if they may differ in another run.
    pub(super) fn note_input(&mut self, number: u64, count: u64) -> Outcome {
        let descriptor = self.descriptors.get(number)?;
        if count > 0 && !descriptor.private {
            match descriptor.kind {
                Kind::Pipe => self.mark_not_repeatable("the program read from a pipe; give it a file instead"),
                Kind::Socket => self.mark_not_repeatable("the program read from a socket"),
                Kind::Device => {
                    self.mark_not_repeatable("the program read from a terminal or device; give it a file instead")
                }
                _ => {}
            }
        }
        Ok(count)
    }

    fn write_from(&mut self, number: u64, buffers: &[iovec]) -> Outcome {
        let descriptor = self.descriptors.get(number)?;
        let has_outside_reader = !descriptor.private && descriptor.kind != Kind::File;
        let written = self.write_some(number, buffers);
        let was_held_up = match written {
            Ok(count) => count < total_length(buffers) || self.time_passed_in_call(),
            Err(Stop::Fail(errno)) => errno == libc::EAGAIN,
            Err(_) => false,
        };
        if has_outside_reader && was_held_up {
            self.mark_not_repeatable("the program ran on while its output waited for a reader; send that to a file");
        }
        written
    }

    /// Whether only this process may be able to make room in a pipe or device.
    fn may_be_own_reader(&self, descriptor: &Descriptor) -> bool {
        if descriptor.kind == Kind::Pipe {
            return descriptor.private;
        }
        let is_master = |other: &Descriptor| other.kind == Kind::Device && is_outer_end(other.raw());
        !descriptor.private && self.threads.all.len() > 1 && self.descriptors.iter().any(is_master)
    }

    fn write_some(&mut self, number: u64, buffers: &[iovec]) -> Outcome {
        let descriptor = self.descriptors.get(number)?;
        // If other threads ran whenever the reader lagged, they would take different turns in every run.
        let holds_up_all = self.is_repeatable && !descriptor.private && !self.attempt.is_retry;
        // SAFETY: the buffers are guest memory.
        let write = |part: &[iovec]| host(unsafe { libc::writev(descriptor.raw(), part.as_ptr(), part.len() as i32) });
        match descriptor.kind {
            Kind::Socket => self.send(number, &Message::plain(buffers), 0),
            Kind::Timer(_) | Kind::Signals(_) => fail(EINVAL),
            Kind::ThreadName(tid) => {
                let Some(name) = buffers.iter().find(|buffer| buffer.iov_len > 0) else { return Ok(0) };
                self.rename_thread(tid, self.memory.address_of(name), name.iov_len as u64)?;
                Ok(total_length(buffers))
            }
            // `poll` overlooks the room in a pipe's last page, and promises a terminal no more than a byte.
            Kind::Pipe | Kind::Device if descriptor.is_blocking() && self.may_be_own_reader(descriptor) => {
                while self.attempt.progress < total_length(buffers) {
                    let rest = window(buffers, self.attempt.progress, usize::MAX);
                    match without_blocking(descriptor.raw(), || write(&rest)) {
                        Err(Stop::Fail(libc::EAGAIN)) => return Err(descriptor.wait_for(POLLOUT)),
                        Ok(0) => break,
                        count => self.attempt.progress += count?,
                    }
                }
                Ok(self.attempt.progress)
            }
            // A descriptor that polls as writable only promises room for PIPE_BUF bytes.
            Kind::Pipe | Kind::Device if descriptor.is_blocking() => {
                while self.attempt.progress < total_length(buffers) {
                    if holds_up_all && descriptor.await_ready(POLLOUT).is_err() {
                        poll_host(&mut [pollfd { fd: descriptor.raw(), events: POLLOUT, revents: 0 }], Some(SECOND));
                    }
                    descriptor.await_ready(POLLOUT)?;
                    match write(&window(buffers, self.attempt.progress, libc::PIPE_BUF))? {
                        0 => break,
                        count => self.attempt.progress += count,
                    }
                }
                Ok(self.attempt.progress)
            }
            _ => write(buffers),
        }
    }

    pub(super) fn sendfile(&mut self, [output, input, offset, count, ..]: Args) -> Outcome {
        let (output, input) = (self.descriptors.get(output)?, self.descriptors.get(input)?);
        let offset = self.memory.for_kernel(offset, 8)?.cast();
        let most = if output.kind == Kind::File { usize::MAX } else { libc::PIPE_BUF };
        loop {
            input.await_ready(POLLIN)?;
            // Linux returns what fits in a pipe. With another process reading, that would differ from run to run.
            if output.kind == Kind::Pipe
                && output.private
                && self.attempt.progress > 0
                && !is_ready(output.raw(), POLLOUT)
            {
                return Ok(self.attempt.progress);
            }
            output.await_ready(POLLOUT)?;
            let left = (count - self.attempt.progress) as usize;
            // SAFETY: `offset` is null or guest memory.
            match host(unsafe { libc::sendfile(output.raw(), input.raw(), offset, left.min(most)) })? {
                0 => return Ok(self.attempt.progress),
                sent => self.attempt.progress += sent,
            }
        }
    }

    pub(super) fn splice(&mut self, [input, from, output, to, count, flags]: Args) -> Outcome {
        self.between_pipes(
            [input, output],
            flags,
            Self::splice_on_host,
            [input, from, output, to, count, flags | NO_WAIT],
        )
    }

    pub(super) fn tee(&mut self, [input, output, count, flags, ..]: Args) -> Outcome {
        self.between_pipes([input, output], flags, Self::tee_on_host, [input, output, count, flags | NO_WAIT, 0, 0])
    }

    fn between_pipes(&mut self, [input, output]: [u64; 2], flags: u64, call: Handler, args: Args) -> Outcome {
        if flags & NO_WAIT == 0 {
            self.descriptors.get(input)?.await_ready(POLLIN)?;
            self.descriptors.get(output)?.await_ready(POLLOUT)?;
        }
        let count = call(self, args)?;
        self.note_input(input, count)
    }

    /// Copies, which a reader cannot tell from lending the pages.
    pub(super) fn vmsplice(&mut self, args @ [pipe, ..]: Args) -> Outcome {
        let pipe = self.descriptors.get(pipe)?;
        require(pipe.kind == Kind::Pipe, libc::EBADF)?;
        if status_flags(pipe.raw()) & libc::O_ACCMODE == libc::O_RDONLY { self.readv(args) } else { self.writev(args) }
    }

    /// The same bytes in every run, unless the program runs in real time: its peers may rely on its keys.
    pub(super) fn getrandom(&mut self, [address, length, ..]: Args) -> Outcome {
        /// Linux's limit for one call.
        const MOST_BYTES: u64 = (1 << 25) - 1;
        let length = length.min(MOST_BYTES);
        require(self.memory.host(address, length, Protection::WRITE).is_some(), libc::EFAULT)?;
        if self.clock.is_real {
            // SAFETY: the buffer is guest memory.
            return host(unsafe { libc::getrandom(self.memory.for_kernel(address, length)?, length as usize, 0) });
        }
        let mut bytes = vec![0; length as usize];
        self.random.fill(&mut bytes);
        self.memory.put_array(address, &bytes).and(Ok(length))
    }
}
