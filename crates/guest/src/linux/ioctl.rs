//! `ioctl`. Only requests whose argument is known to hold no pointers reach the host.

use std::os::fd::RawFd;
use std::ptr::without_provenance_mut;

use libc::*;

use super::Process;
use super::call::{Args, Outcome, fail, host};
use super::descriptors::{Kind, host_open_flags, owned};
use super::signals::SignalSet;
use super::time::SECOND;
use crate::host_signals;

/// More than any of the structures that are passed on.
const LARGEST_ARGUMENT: u64 = 64;
const BLKGETSIZE64: Ioctl = 0x8008_1272_u32 as Ioctl;
const SIOCATMARK: Ioctl = 0x8905;

impl Process {
    pub(super) fn ioctl(&mut self, [number, request, argument, ..]: Args) -> Outcome {
        let file = self.descriptors.raw(number)?;
        let request = request as u32 as Ioctl;
        let mut pid = 0;
        let on_host = match request {
            FIOCLEX | FIONCLEX => {
                self.descriptors.get_mut(number)?.close_on_exec = request == FIOCLEX;
                return Ok(0);
            }
            TIOCGPTPEER => {
                // SAFETY: the request takes flags and returns a new descriptor.
                let terminal = unsafe { owned(ioctl(file, request, host_open_flags(argument) | O_CLOEXEC)) }?;
                return self.install(terminal, Kind::Device, argument);
            }
            TCGETS | TCSETS | TCSETSW | TCSETSF | TCGETS2 | TCSETS2 | TCSETSW2 | TCSETSF2 | TIOCGWINSZ | TIOCSWINSZ
            | TIOCGPTN | TIOCSPTLCK | TIOCPKT | TIOCOUTQ | TIOCMGET | TIOCGETD | FIONREAD | FIONBIO | FIOASYNC
            | FS_IOC_GETFLAGS | FS_IOC_SETFLAGS | BLKSSZGET | BLKGETSIZE64 | TIOCMSET | TIOCMBIS | TIOCMBIC
            | SIOCATMARK => self.memory.for_kernel(argument, LARGEST_ARGUMENT)?,
            _ if is_about_an_interface(request as c_ulong) => self.memory.for_kernel(argument, LARGEST_ARGUMENT)?,
            _ if request as c_ulong == SIOCGIFCONF => return self.list_interfaces(file, argument),
            TIOCGPGRP | TIOCGSID => (&raw mut pid).cast(),
            TIOCSPGRP => {
                pid = self.family.host_pid(self.memory.get(argument)?);
                (&raw mut pid).cast()
            }
            FICLONE => without_provenance_mut(self.descriptors.raw(argument)? as usize),
            TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK | TCXONC | TCFLSH | TIOCSCTTY | TIOCNOTTY | TIOCEXCL | TIOCNXCL => {
                without_provenance_mut(argument as usize)
            }
            _ => return fail(ENOTTY),
        };
        // A job in the background may take or set its terminal while it blocks SIGTTOU, as shells do.
        let is_blocked = self.threads.current().mask.contains(SIGTTOU);
        let host_mask = is_blocked.then(|| host_signals::set_mask(SignalSet::of(SIGTTOU).0));
        // SAFETY: the argument is an integer, or points to `pid` or into guest memory, as the request expects.
        let result = host(unsafe { ioctl(file, request, on_host) });
        if let Some(mask) = host_mask {
            host_signals::set_mask(mask);
        }
        let result = result?;
        if matches!(request, TIOCGPGRP | TIOCGSID) {
            self.memory.put(argument, self.family.guest_pid(pid))?;
        }
        Ok(result)
    }

    /// `address` is that of a `struct ifconf`: a length, and a pointer that is null to ask for the length.
    fn list_interfaces(&mut self, socket: RawFd, address: u64) -> Outcome {
        let [room, list]: [u64; 2] = self.memory.get(address)?;
        let room = (room as i32).max(0) as u64;
        let mut on_host = [room, self.memory.for_kernel(list, room.max(1))? as u64];
        // SAFETY: `on_host` is such a structure, and its pointer is null or to `room` bytes of guest memory.
        host(unsafe { ioctl(socket, SIOCGIFCONF as Ioctl, on_host.as_mut_ptr()) })?;
        self.memory.put(address, on_host[0] as u32).and(Ok(0))
    }
}

/// The nanoseconds after which a read of a raw terminal returns nothing, if it is set to want no bytes at all.
pub(super) fn terminal_timeout(file: RawFd) -> Option<u64> {
    // SAFETY: all zeroes is a valid `termios`, which the call fills.
    let mode = unsafe {
        let mut mode: termios = std::mem::zeroed();
        // The outer end of a pseudo-terminal reports the inner one's mode, but does not follow it.
        (tcgetattr(file, &mut mode) == 0 && !is_outer_end(file)).then_some(mode)?
    };
    (mode.c_lflag & ICANON == 0 && mode.c_cc[VMIN] == 0).then(|| u64::from(mode.c_cc[VTIME]) * SECOND / 10)
}

/// Whether `file` is the master of a pseudo-terminal.
pub(super) fn is_outer_end(file: RawFd) -> bool {
    // SAFETY: the request fills in an integer.
    unsafe { ioctl(file, TIOCGPTN, &mut 0u32) == 0 }
}

/// The requests that fill in a `struct ifreq`.
fn is_about_an_interface(request: c_ulong) -> bool {
    let addresses = [SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFHWADDR, SIOCGIFBRDADDR, SIOCGIFDSTADDR];
    let others = [SIOCGIFNAME, SIOCGIFINDEX, SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFTXQLEN];
    addresses.contains(&request) || others.contains(&request)
}
