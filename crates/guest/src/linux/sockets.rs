//! Sockets. The host is never asked to wait: calls are made non-blocking, and the scheduler waits instead.

use std::os::fd::RawFd;
use std::ptr::null_mut;

use bytemuck::{Pod, Zeroable};
use libc::{EAGAIN, EINVAL, MSG_DONTWAIT, POLLIN, POLLOUT, SOCK_CLOEXEC, SOL_SOCKET, iovec, sockaddr, socklen_t};

use super::Process;
use super::call::{Args, Outcome, Stop, Wait, fail, host, require};
use super::descriptors::{Kind, is_ready, owned, without_blocking};
use super::io::{total_length, window};
use super::time::{MICROSECOND, join_time};

const LONGEST_ADDRESS: usize = size_of::<libc::sockaddr_storage>();
const LONGEST_CONTROL: u64 = 64 << 10;
/// These would hand the guest the host's number for a descriptor. Before Linux 6.5 they are refused too.
const SO_PASSPIDFD: i32 = 76;
const SO_PEERPIDFD: i32 = 77;

/// `struct msghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    address: u64,
    address_length: u32,
    padding: u32,
    buffers: u64,
    buffer_count: u64,
    control: u64,
    control_length: u64,
    flags: i32,
    more_padding: u32,
}

/// One message in the host's terms. For receiving, the vectors' lengths say how much room there is.
#[derive(Default)]
pub(super) struct Message {
    buffers: Vec<iovec>,
    address: Vec<u8>,
    control: Vec<u8>,
    flags: i32,
}

impl Message {
    pub fn plain(buffers: &[iovec]) -> Self {
        Self { buffers: buffers.into(), ..Self::default() }
    }
}

fn host_header(buffers: &mut [iovec], address: &mut [u8], control: &mut [u8]) -> libc::msghdr {
    // SAFETY: all zeroes is a valid `msghdr`.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (buffers.as_mut_ptr(), buffers.len() as _);
    header.msg_name = if address.is_empty() { null_mut() } else { address.as_mut_ptr().cast() };
    header.msg_namelen = address.len() as socklen_t;
    (header.msg_control, header.msg_controllen) = (control.as_mut_ptr().cast(), control.len() as _);
    header
}

/// What guest and host number differently.
enum Numbered {
    Descriptor(RawFd),
    Process(i32),
}

/// Replaces the numbers in the entries of `control` that pass rights and credentials.
fn translate_control(mut control: &mut [u8], mut translate: impl FnMut(Numbered) -> Outcome<i32>) -> Outcome<()> {
    const HEADER: usize = size_of::<libc::cmsghdr>();
    while control.len() >= HEADER {
        let length: usize = bytemuck::pod_read_unaligned(&control[..8]);
        require((HEADER..=control.len()).contains(&length), EINVAL)?;
        let kind: [i32; 2] = bytemuck::pod_read_unaligned(&control[8..HEADER]);
        for (index, bytes) in control[HEADER..length].as_chunks_mut().0.iter_mut().enumerate() {
            let number = i32::from_le_bytes(*bytes);
            let numbered = match (kind, index) {
                ([SOL_SOCKET, libc::SCM_RIGHTS], _) => Numbered::Descriptor(number),
                ([SOL_SOCKET, libc::SCM_CREDENTIALS], 0) => Numbered::Process(number),
                _ => break,
            };
            *bytes = translate(numbered)?.to_le_bytes();
        }
        let next = length.next_multiple_of(8).min(control.len());
        control = &mut control[next..];
    }
    Ok(())
}

/// Whether `address` is a local socket's, with a path that starts from the working directory.
fn is_relative(address: &[u8]) -> bool {
    address.starts_with(&(libc::AF_UNIX as u16).to_ne_bytes()) && !matches!(address.get(2), None | Some(0 | b'/'))
}

fn socket_option<T: Pod>(socket: RawFd, name: i32) -> Outcome<T> {
    let (mut value, mut length) = (T::zeroed(), size_of::<T>() as socklen_t);
    // SAFETY: `value` has room for `length` bytes, and any bytes are a valid `T`.
    host(unsafe { libc::getsockopt(socket, SOL_SOCKET, name, (&raw mut value).cast(), &mut length) })?;
    Ok(value)
}

impl Process {
    pub(super) fn socket(&mut self, [domain, kind, protocol, ..]: Args) -> Outcome {
        // SAFETY: the call returns a new descriptor.
        let socket = unsafe { owned(libc::socket(domain as i32, kind as i32 | SOCK_CLOEXEC, protocol as i32)) }?;
        self.install(socket, Kind::Socket, kind)
    }

    pub(super) fn socketpair(&mut self, [domain, kind, protocol, result, ..]: Args) -> Outcome {
        let mut ends = [-1; 2];
        // SAFETY: `ends` has room for the two new descriptors.
        let ends = unsafe {
            host(libc::socketpair(domain as i32, kind as i32 | SOCK_CLOEXEC, protocol as i32, ends.as_mut_ptr()))?;
            [owned(ends[0])?, owned(ends[1])?]
        };
        self.install_pair(ends, Kind::Socket, kind, result)
    }

    fn get_address(&self, address: u64, length: u64) -> Outcome<Vec<u8>> {
        let length = if address == 0 { 0 } else { length as u32 as usize };
        require(length <= LONGEST_ADDRESS, EINVAL)?;
        self.memory.get_array(address, length)
    }

    /// Writes as much of `bytes` as the length at `length` allows, then their full length.
    fn put_address(&mut self, result: u64, length: u64, bytes: &[u8]) -> Outcome<()> {
        if result == 0 {
            return Ok(());
        }
        let room = self.memory.get::<u32>(length)? as usize;
        self.memory.put_array(result, &bytes[..room.min(bytes.len())])?;
        self.memory.put(length, bytes.len() as u32)
    }

    /// Runs a host call that takes an address, which may be a path relative to the guest's directory.
    fn with_address(&self, address: &[u8], call: impl FnOnce(*const sockaddr, socklen_t) -> i32) -> Outcome {
        let call = || host(call(address.as_ptr().cast(), address.len() as socklen_t));
        if is_relative(address) { self.in_working_directory(call) } else { call() }
    }

    pub(super) fn bind(&mut self, [socket, address, length, ..]: Args) -> Outcome {
        let socket = self.descriptors.raw(socket)?;
        // SAFETY: the pointer and length describe one slice.
        self.with_address(&self.get_address(address, length)?, |address, length| unsafe {
            libc::bind(socket, address, length)
        })
    }

    pub(super) fn connect(&mut self, [number, address, length, ..]: Args) -> Outcome {
        let (socket, address) = (self.descriptors.raw(number)?, self.get_address(address, length)?);
        let is_blocking = self.descriptors.get(number)?.is_blocking();
        // Asking again reports how the first request ended.
        // SAFETY: the pointer and length describe one slice.
        let connect = |address, length| unsafe { libc::connect(socket, address, length) };
        match without_blocking(socket, || self.with_address(&address, connect)) {
            Err(Stop::Fail(libc::EINPROGRESS | libc::EALREADY)) if is_blocking => {
                self.await_socket(number, POLLOUT, 0, libc::EINPROGRESS)
            }
            // A local listener's backlog is full.
            Err(Stop::Fail(EAGAIN)) if is_blocking => Err(Stop::Wait(Wait::polling())),
            outcome => outcome,
        }
    }

    /// Waits for `events`, or fails with `errno` if the guest does not want to wait or has waited long enough.
    fn await_socket(&mut self, number: u64, events: i16, flags: i32, errno: i32) -> Outcome {
        let socket = self.descriptors.get(number)?;
        require(flags & MSG_DONTWAIT == 0 && socket.is_blocking(), errno)?;
        let wait = socket.wait_for(events);
        let option = if events == POLLIN { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
        match join_time(socket_option(socket.raw(), option)?, MICROSECOND)? {
            0 => Err(wait),
            timeout if self.timed_out(Some(timeout)) => fail(errno),
            _ => Err(wait.never_restarted()),
        }
    }

    pub(super) fn accept(&mut self, [listener, address, length, ..]: Args) -> Outcome {
        self.accept4([listener, address, length, 0, 0, 0])
    }

    pub(super) fn accept4(&mut self, [number, result, result_length, flags, ..]: Args) -> Outcome {
        let listener = self.descriptors.raw(number)?;
        require(socket_option::<i32>(listener, libc::SO_ACCEPTCONN)? != 0, EINVAL)?;
        if !is_ready(listener, POLLIN) {
            return self.await_socket(number, POLLIN, 0, EAGAIN);
        }
        let (mut address, mut length) = ([0u8; LONGEST_ADDRESS], LONGEST_ADDRESS as socklen_t);
        // SAFETY: `address` has room for `length` bytes, and the call returns a new descriptor.
        let socket = unsafe {
            owned(libc::accept4(listener, address.as_mut_ptr().cast(), &mut length, flags as i32 | SOCK_CLOEXEC))
        }?;
        self.put_address(result, result_length, &address[..length as usize])?;
        self.install(socket, Kind::Socket, flags)
    }

    fn report_address(
        &mut self,
        [socket, result, result_length, ..]: Args,
        query: unsafe extern "C" fn(RawFd, *mut sockaddr, *mut socklen_t) -> i32,
    ) -> Outcome {
        let (mut address, mut length) = ([0u8; LONGEST_ADDRESS], LONGEST_ADDRESS as socklen_t);
        // SAFETY: `address` has room for `length` bytes.
        host(unsafe { query(self.descriptors.raw(socket)?, address.as_mut_ptr().cast(), &mut length) })?;
        self.put_address(result, result_length, &address[..length as usize]).and(Ok(0))
    }

    pub(super) fn getsockname(&mut self, args: Args) -> Outcome {
        self.report_address(args, libc::getsockname)
    }

    pub(super) fn getpeername(&mut self, args: Args) -> Outcome {
        self.report_address(args, libc::getpeername)
    }

    pub(super) fn setsockopt(&mut self, [socket, level, name, value, length, _]: Args) -> Outcome {
        // A filter holds a pointer, which the host would take for its own.
        let is_filter = level as i32 == SOL_SOCKET
            && matches!(name as i32, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_REUSEPORT_CBPF);
        require(!is_filter && (level as i32, name as i32) != (SOL_SOCKET, SO_PASSPIDFD), libc::ENOPROTOOPT)?;
        let (socket, value) = (self.descriptors.raw(socket)?, self.memory.for_kernel(value, u64::from(length as u32))?);
        // SAFETY: the value is `length` bytes of guest memory.
        host(unsafe { libc::setsockopt(socket, level as i32, name as i32, value, length as socklen_t) })
    }

    pub(super) fn getsockopt(&mut self, [socket, level, name, result, result_length, _]: Args) -> Outcome {
        require((level as i32, name as i32) != (SOL_SOCKET, SO_PEERPIDFD), libc::ENOPROTOOPT)?;
        let mut length: socklen_t = self.memory.get(result_length)?;
        let (socket, value) = (self.descriptors.raw(socket)?, self.memory.for_kernel(result, length.into())?);
        // SAFETY: the value is `length` bytes of guest memory.
        host(unsafe { libc::getsockopt(socket, level as i32, name as i32, value, &mut length) })?;
        if (level as i32, name as i32) == (SOL_SOCKET, libc::SO_PEERCRED) && length >= 4 {
            self.memory.put(result, self.family.guest_pid(self.memory.get(result)?))?;
        }
        self.memory.put(result_length, length).and(Ok(0))
    }

    /// Sends all of a message, as a blocking socket does.
    pub(super) fn send(&mut self, number: u64, message: &Message, flags: i32) -> Outcome {
        let socket = self.descriptors.raw(number)?;
        loop {
            let mut buffers = window(&message.buffers, self.attempt.progress, usize::MAX);
            let mut address = message.address.clone();
            let mut control = if self.attempt.progress == 0 { message.control.clone() } else { Vec::new() };
            let header = host_header(&mut buffers, &mut address, &mut control);
            // SAFETY: the header points to the vectors above and into guest memory.
            let send = || host(unsafe { libc::sendmsg(socket, &header, flags | MSG_DONTWAIT) });
            match if is_relative(&address) { self.in_working_directory(send) } else { send() } {
                Err(Stop::Fail(EAGAIN)) => return self.await_socket(number, POLLOUT, flags, EAGAIN),
                outcome => self.attempt.progress += outcome?,
            }
            if self.attempt.progress >= total_length(&message.buffers) {
                return Ok(self.attempt.progress);
            }
        }
    }

    pub(super) fn receive(&mut self, number: u64, message: &mut Message, flags: i32) -> Outcome {
        let socket = self.descriptors.raw(number)?;
        let fill = flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
            && socket_option::<i32>(socket, libc::SO_TYPE)? == libc::SOCK_STREAM;
        loop {
            let mut buffers = window(&message.buffers, self.attempt.progress, usize::MAX);
            let mut header = host_header(&mut buffers, &mut message.address, &mut message.control);
            // SAFETY: the header points to the message's vectors and into guest memory.
            let count = match host(unsafe {
                libc::recvmsg(socket, &mut header, flags | MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC)
            }) {
                // Nobody waits for an error or for urgent data.
                Err(Stop::Fail(EAGAIN)) if flags & (libc::MSG_ERRQUEUE | libc::MSG_OOB) == 0 => {
                    return self.await_socket(number, POLLIN, flags, EAGAIN);
                }
                outcome => self.note_input(number, outcome?)?,
            };
            if (1..total_length(&message.buffers)).contains(&count) && self.peek_waits_for_more(number, flags)? {
                // The socket is readable already, so nothing announces the rest.
                return Err(Stop::Wait(Wait::polling()));
            }
            self.attempt.progress += count;
            if !fill
                || count == 0
                || header.msg_controllen > 0
                || self.attempt.progress >= total_length(&message.buffers)
            {
                message.address.truncate(header.msg_namelen as usize);
                message.control.truncate(header.msg_controllen as _);
                message.flags = header.msg_flags & !libc::MSG_CMSG_CLOEXEC;
                return Ok(std::mem::take(&mut self.attempt.progress));
            }
        }
    }

    /// TCP heeds `MSG_WAITALL` with `MSG_PEEK` too, until the stream ends, a signal comes or the time is up.
    fn peek_waits_for_more(&mut self, number: u64, flags: i32) -> Outcome<bool> {
        const BOTH: i32 = libc::MSG_WAITALL | libc::MSG_PEEK;
        let socket = self.descriptors.raw(number)?;
        Ok(flags & BOTH == BOTH
            && socket_option::<i32>(socket, libc::SO_PROTOCOL)? == libc::IPPROTO_TCP
            && !is_ready(socket, libc::POLLRDHUP)
            && self.due_action().is_none()
            && matches!(self.await_socket(number, POLLIN, flags, EAGAIN), Err(Stop::Wait(_))))
    }

    pub(super) fn sendto(&mut self, [socket, data, length, flags, address, address_length]: Args) -> Outcome {
        let address = self.get_address(address, address_length)?;
        self.send(socket, &Message { address, ..Message::plain(&[self.memory.buffer(data, length)?]) }, flags as i32)
    }

    pub(super) fn recvfrom(&mut self, [socket, data, length, flags, address, address_length]: Args) -> Outcome {
        let mut message =
            Message { address: vec![0; LONGEST_ADDRESS], ..Message::plain(&[self.memory.buffer(data, length)?]) };
        let count = self.receive(socket, &mut message, flags as i32)?;
        self.put_address(address, address_length, &message.address).and(Ok(count))
    }

    pub(super) fn sendmsg(&mut self, [socket, header, flags, ..]: Args) -> Outcome {
        let header: Header = self.memory.get(header)?;
        require(header.control_length <= LONGEST_CONTROL, libc::ENOBUFS)?;
        let mut control = self.memory.get_array(header.control, header.control_length as usize)?;
        translate_control(&mut control, |numbered| match numbered {
            Numbered::Process(pid) => Ok(self.family.host_pid(pid)),
            Numbered::Descriptor(number) => {
                self.descriptors.mark_all_shared();
                self.descriptors.raw(number as u64)
            }
        })?;
        let address = self.get_address(header.address, header.address_length.into())?;
        let buffers = self.memory.buffers(header.buffers, header.buffer_count)?;
        self.send(socket, &Message { buffers, address, control, flags: 0 }, flags as i32)
    }

    pub(super) fn recvmsg(&mut self, [socket, at, flags, ..]: Args) -> Outcome {
        let header: Header = self.memory.get(at)?;
        let buffers = self.memory.buffers(header.buffers, header.buffer_count)?;
        let control = vec![0; header.control_length.min(LONGEST_CONTROL) as usize];
        let mut message = Message { buffers, address: vec![0; LONGEST_ADDRESS], control, flags: 0 };
        let count = self.receive(socket, &mut message, flags as i32)?;
        let close_on_exec = if flags as i32 & libc::MSG_CMSG_CLOEXEC != 0 { libc::O_CLOEXEC as u64 } else { 0 };
        translate_control(&mut message.control, |numbered| match numbered {
            Numbered::Process(pid) => Ok(self.family.guest_pid(pid)),
            Numbered::Descriptor(received) => {
                // SAFETY: the kernel has just created this descriptor.
                let file = unsafe { owned(received) }?;
                let kind = Kind::of(&file)?;
                Ok(self.install(file, kind, close_on_exec)? as RawFd)
            }
        })?;
        self.memory.put_array(header.control, &message.control)?;
        self.memory.put(at, Header { control_length: message.control.len() as u64, flags: message.flags, ..header })?;
        let address_length = at + std::mem::offset_of!(Header, address_length) as u64;
        self.put_address(header.address, address_length, &message.address).and(Ok(count))
    }

    /// Handles the `struct mmsghdr`s at `headers` in turn. Only the first may wait.
    fn for_each_message(&mut self, [socket, headers, count, flags, ..]: Args, call: super::call::Handler) -> Outcome {
        const HEADER: u64 = size_of::<Header>() as u64;
        let flags = flags & !(libc::MSG_WAITFORONE as u64);
        let count = u64::from(count as u32).min(libc::UIO_MAXIOV as u64);
        for index in 0..count {
            let header = headers.wrapping_add(index * (HEADER + 8));
            let outcome =
                call(self, [socket, header, if index == 0 { flags } else { flags | MSG_DONTWAIT as u64 }, 0, 0, 0]);
            if outcome.is_ok() || index > 0 {
                self.attempt.progress = 0;
            }
            match outcome {
                Err(_) if index > 0 => return Ok(index),
                outcome => self.memory.put(header + HEADER, outcome? as u32)?,
            }
        }
        Ok(count)
    }

    pub(super) fn sendmmsg(&mut self, args: Args) -> Outcome {
        self.for_each_message(args, Self::sendmsg)
    }

    pub(super) fn recvmmsg(&mut self, args: Args) -> Outcome {
        self.for_each_message(args, Self::recvmsg)
    }
}
