//! The host-target interface of Spike and the RISC-V tests: requests in `tohost`, replies in `fromhost`.
//!
//! A request has a device in its top byte, a command in the next, and 48 bits of payload.

use super::host::{Host, guest_bytes};
use crate::Memory;
use crate::elf::Elf;

const PAYLOAD: u64 = (1 << 48) - 1;
/// Device 0, command 0: an odd payload is an exit code, and an even one points at a system call.
const SYSTEM: u64 = 0x0000;
/// Device 1, command 1.
const PUT_CHARACTER: u64 = 0x0101;

pub(super) struct Htif {
    pub tohost: u64,
    fromhost: Option<u64>,
}

impl Htif {
    pub fn find(elf: &Elf) -> Option<Self> {
        Some(Self { tohost: elf.address_of("tohost")?, fromhost: elf.address_of("fromhost") })
    }

    pub fn has_request(&self, memory: &Memory) -> bool {
        self.request(memory).is_some()
    }

    fn request(&self, memory: &Memory) -> Option<u64> {
        memory.load(self.tohost, 8).filter(|&request| request != 0)
    }

    pub fn serve(&self, memory: &mut Memory, host: &mut Host) {
        let Some(request) = self.request(memory) else { return };
        memory.store(self.tohost, 8, 0);
        let payload = request & PAYLOAD;
        let reply = match request >> 48 {
            SYSTEM if payload & 1 == 1 => return host.exit_with(payload >> 1),
            // What `tohost = code << 1 | 1` leaves for a negative code.
            0xffff if payload & 1 == 1 => return host.exit_with(u64::from((payload >> 1) as u8)),
            SYSTEM => {
                if system_call(payload, memory, host).is_none() {
                    host.warn(format!(
                        "ignored {payload:#x} in tohost, which is not the address of a system call; to exit, store \
                         2 * status + 1"
                    ));
                }
                1
            }
            PUT_CHARACTER => {
                host.print(&[payload as u8]);
                0x100 | payload & 0xff
            }
            other => {
                let [device, command] = (other as u16).to_be_bytes();
                return host.warn(format!(
                    "ignored a tohost request for device {device}, command {command}; use exit, a system call or putchar"
                ));
            }
        };
        if let Some(fromhost) = self.fromhost {
            memory.store(fromhost, 8, request & !PAYLOAD | reply);
        }
    }
}

/// `block` holds a Linux call number and its arguments in 64-bit words. The result replaces the number.
fn system_call(block: u64, memory: &mut Memory, host: &mut Host) -> Option<()> {
    const READ: u64 = 63;
    const WRITE: u64 = 64;
    const EXIT: u64 = 93;
    let [number, first, buffer, length] = [0, 8, 16, 24].map(|offset| memory.load(block + offset, 8));
    let (buffer, length) = (buffer?, length?);
    let result = match (number?, first?) {
        (EXIT, code) => {
            host.exit_with(code);
            Ok(0)
        }
        (READ, 0) => {
            let bytes = host.read_console(length);
            memory.write(buffer, &bytes).map(|()| bytes.len() as u64).ok_or(libc::EFAULT)
        }
        (WRITE, descriptor @ (1 | 2)) => guest_bytes(memory, buffer, length).ok_or(libc::EFAULT).map(|bytes| {
            if descriptor == 1 {
                host.print(&bytes)
            } else {
                host.print_error(&bytes)
            }
            length
        }),
        (READ | WRITE, _) => Err(libc::EBADF),
        (unknown, _) => {
            host.warn(format!(
                "system call {unknown} through tohost is not supported and returns ENOSYS; use semihosting for files"
            ));
            Err(libc::ENOSYS)
        }
    };
    memory.store(block, 8, result.unwrap_or_else(|errno| i64::from(-errno) as u64))
}
