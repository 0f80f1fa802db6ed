//! `ioctl`. Only requests whose argument is known to hold no pointers reach the host.

use std::os::fd::RawFd;
use std::ptr::without_provenance_mut;

use libc::*;

use super::Process;
use super::call::{Args, Outcome, fail, host};
use super::descriptors::{Kind, host_open_flags, owned};
use super::time::SECOND;

/// More than any of the structures that are passed on.
const LARGEST_ARGUMENT: u64 = 64;
const BLKGETSIZE64: Ioctl = 0x8008_1272_u32 as Ioctl;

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
            | FS_IOC_GETFLAGS | FS_IOC_SETFLAGS | BLKSSZGET | BLKGETSIZE64 => {
                self.memory.for_kernel(argument, LARGEST_ARGUMENT)?
            }
            _ if is_about_an_interface(request as c_ulong) => self.memory.for_kernel(argument, LARGEST_ARGUMENT)?,
            TIOCGPGRP | TIOCGSID => (&raw mut pid).cast(),
            TIOCSPGRP => {
                pid = self.family.host_pid(self.memory.get(argument)?);
                (&raw mut pid).cast()
            }
            FICLONE => without_provenance_mut(self.descriptors.raw(argument)? as usize),
            TCSBRK | TCXONC | TCFLSH | TIOCSCTTY | TIOCNOTTY | TIOCEXCL | TIOCNXCL => {
                without_provenance_mut(argument as usize)
            }
            _ => return fail(ENOTTY),
        };
        // SAFETY: the argument is an integer, or points to `pid` or into guest memory, as the request expects.
        let result = host(unsafe { ioctl(file, request, on_host) })?;
        if matches!(request, TIOCGPGRP | TIOCGSID) {
            self.memory.put(argument, self.family.guest_pid(pid))?;
        }
        Ok(result)
    }
}

/// The nanoseconds after which a read of a raw terminal returns nothing, if it is set to want no bytes at all.
pub(super) fn terminal_timeout(file: RawFd) -> Option<u64> {
    // SAFETY: all zeroes is a valid `termios`, and both pointers are to what the calls fill.
    let mode = unsafe {
        let mut mode: termios = std::mem::zeroed();
        // The outer end of a pseudo-terminal reports the inner one's mode, but does not follow it.
        (tcgetattr(file, &mut mode) == 0 && ioctl(file, TIOCGPTN, &mut 0u32) != 0).then_some(mode)?
    };
    (mode.c_lflag & ICANON == 0 && mode.c_cc[VMIN] == 0).then(|| u64::from(mode.c_cc[VTIME]) * SECOND / 10)
}

/// The requests that fill in a `struct ifreq`.
fn is_about_an_interface(request: c_ulong) -> bool {
    [SIOCGIFNAME, SIOCGIFINDEX, SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFHWADDR, SIOCGIFMTU, SIOCGIFTXQLEN]
        .contains(&request)
}
