//! RISC-V semihosting, which takes its operations from Arm's: `a0` names one, `a1` is its parameter, often the address
//! of a block of register-sized fields, and the result goes to `a0`.
//!
//! The program reaches the host's files with the user's rights, as a Linux guest does. It cannot run host commands.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;

use whyslow_isa::Xlen;

use super::host::{Host, guest_bytes};
use crate::elf::SEMIHOSTING_CALL;
use crate::{Clock, Hart, Memory, Protection};

const OPEN: u64 = 0x01;
const CLOSE: u64 = 0x02;
const WRITEC: u64 = 0x03;
const WRITE0: u64 = 0x04;
const WRITE: u64 = 0x05;
const READ: u64 = 0x06;
const READC: u64 = 0x07;
const ISERROR: u64 = 0x08;
const ISTTY: u64 = 0x09;
const SEEK: u64 = 0x0a;
const FLEN: u64 = 0x0c;
const REMOVE: u64 = 0x0e;
const RENAME: u64 = 0x0f;
const CLOCK: u64 = 0x10;
const TIME: u64 = 0x11;
const ERRNO: u64 = 0x13;
const GET_CMDLINE: u64 = 0x15;
const HEAPINFO: u64 = 0x16;
const EXIT: u64 = 0x18;
const EXIT_EXTENDED: u64 = 0x20;
const ELAPSED: u64 = 0x30;
const TICKFREQ: u64 = 0x31;

/// The one reason for stopping that is not a failure.
const APPLICATION_EXIT: u64 = 0x20026;
/// A magic number, then bits that promise `EXIT_EXTENDED` and a separate error stream.
const FEATURES: &[u8] = b"SHFB\x03";
/// Ticks of `ELAPSED` are microseconds, which is also the unit of picolibc's `clock`.
const TICKS_PER_SECOND: u64 = 1_000_000;
/// picolibc's `argv` has room for this many, besides the program's name.
const PICOLIBC_ARGUMENTS: usize = 62;
const A0: usize = 10;
const A1: usize = 11;

/// Whether the `ebreak` at `pc` asks for the host.
pub(super) fn is_call(memory: &Memory, pc: u64) -> bool {
    let mut code = [0; SEMIHOSTING_CALL.len()];
    memory.read(pc.wrapping_sub(4), &mut code).is_some() && code == SEMIHOSTING_CALL
}

/// Warns if picolibc will drop some of these arguments, which it splits at spaces.
pub(super) fn check_picolibc_arguments(arguments: &[&OsStr], host: &mut Host) {
    let words = arguments.iter().flat_map(|argument| argument.as_bytes().split(|&byte| byte == b' '));
    let count = words.filter(|word| !word.is_empty()).count();
    if count > PICOLIBC_ARGUMENTS {
        host.warn(format!(
            "the arguments have {count} words, but picolibc keeps only the first {PICOLIBC_ARGUMENTS}; \
             pass the rest in a file"
        ));
    }
}

enum Stream {
    Input,
    Output,
    Errors,
    Features(Cursor<&'static [u8]>),
    File(File),
}

/// The parameter of one call.
struct Request<'a> {
    memory: &'a mut Memory,
    parameter: u64,
    field_bytes: u8,
}

impl Request<'_> {
    fn address_of(&self, index: u64) -> u64 {
        self.parameter.wrapping_add(index * u64::from(self.field_bytes))
    }

    fn field(&self, index: u64) -> io::Result<u64> {
        or_fault(self.memory.load(self.address_of(index), self.field_bytes))
    }

    fn set_field(&mut self, index: u64, value: u64) -> io::Result<()> {
        or_fault(self.memory.store(self.address_of(index), self.field_bytes, value))
    }

    /// The bytes whose address and length are in these two fields.
    fn bytes(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        or_fault(guest_bytes(self.memory, self.field(address)?, self.field(length)?))
    }
}

pub(super) struct Semihosting {
    xlen: Xlen,
    /// Ends in a zero byte.
    command_line: Vec<u8>,
    clock_hz: u64,
    /// Indexed by handle. The first three are open from the start, which picolibc's `read` and `write` assume.
    streams: Vec<Option<Stream>>,
    errno: i32,
}

impl Semihosting {
    pub fn new(xlen: Xlen, command_line: &[&OsStr], clock_hz: u64) -> Self {
        let command_line = [command_line.join(OsStr::new(" ")).as_bytes(), b"\0"].concat();
        let streams = vec![Some(Stream::Input), Some(Stream::Output), Some(Stream::Errors)];
        Self { xlen, command_line, clock_hz: clock_hz.max(1), streams, errno: 0 }
    }

    pub fn call(&mut self, hart: &mut Hart, memory: &mut Memory, host: &mut Host, now: Clock) {
        let is_rv32 = self.xlen == Xlen::Rv32;
        let (field_bytes, mask) = if is_rv32 { (4, u32::MAX.into()) } else { (8, u64::MAX) };
        let mut request = Request { memory, parameter: hart.x[A1] & mask, field_bytes };
        let operation = hart.x[A0] & u64::from(u32::MAX);
        let result = self.perform(operation, &mut request, host, now).unwrap_or_else(|error| {
            self.errno = error.raw_os_error().unwrap_or(libc::EINVAL);
            // A transfer reports how many bytes it left, and everything else -1.
            if matches!(operation, READ | WRITE) { request.field(2).unwrap_or(u64::MAX) } else { u64::MAX }
        });
        hart.x[A0] = if is_rv32 { result as i32 as u64 } else { result };
        hart.pc += 4;
    }

    fn perform(&mut self, operation: u64, request: &mut Request, host: &mut Host, now: Clock) -> io::Result<u64> {
        let elapsed =
            |per_second: u64| (u128::from(now.cycles) * u128::from(per_second) / u128::from(self.clock_hz)) as u64;
        match operation {
            OPEN => return self.open(&request.bytes(0, 2)?, request.field(1)?),
            CLOSE => {
                self.stream(request)?;
                self.streams[request.field(0)? as usize] = None;
            }
            WRITEC => host.print(&or_fault(guest_bytes(request.memory, request.parameter, 1))?),
            WRITE0 => {
                let bytes = (request.parameter..u64::MAX).map_while(|address| request.memory.load(address, 1));
                host.print(&bytes.map(|byte| byte as u8).take_while(|&byte| byte != 0).collect::<Vec<_>>());
            }
            WRITE => match self.stream(request)? {
                Stream::Output => host.print(&request.bytes(1, 2)?),
                Stream::Errors => host.print_error(&request.bytes(1, 2)?),
                Stream::File(file) => file.write_all(&request.bytes(1, 2)?)?,
                Stream::Input | Stream::Features(_) => return Err(io::Error::from_raw_os_error(libc::EBADF)),
            },
            READ => return self.read(request, host),
            READC => return Ok(host.read_console(1).first().map_or(u64::MAX, |&byte| byte.into())),
            ISERROR => return Ok(request.field(0)? >> (8 * request.field_bytes - 1)),
            ISTTY => return Ok(matches!(self.stream(request)?, Stream::Input | Stream::Output | Stream::Errors).into()),
            SEEK => match self.stream(request)? {
                Stream::File(file) => _ = file.seek(SeekFrom::Start(request.field(1)?))?,
                Stream::Features(bytes) => bytes.set_position(request.field(1)?),
                _ => return Err(io::Error::from_raw_os_error(libc::ESPIPE)),
            },
            FLEN => match self.stream(request)? {
                Stream::File(file) => return Ok(file.metadata()?.len()),
                Stream::Features(_) => return Ok(FEATURES.len() as u64),
                _ => {}
            },
            REMOVE => fs::remove_file(OsStr::from_bytes(&request.bytes(0, 1)?))?,
            RENAME => fs::rename(OsStr::from_bytes(&request.bytes(0, 1)?), OsStr::from_bytes(&request.bytes(2, 3)?))?,
            CLOCK => return Ok(elapsed(100)),
            TIME => return Ok(elapsed(1)),
            ELAPSED => or_fault(request.memory.store(request.parameter, 8, elapsed(TICKS_PER_SECOND)))?,
            TICKFREQ => return Ok(TICKS_PER_SECOND),
            ERRNO => return Ok(self.errno as u64),
            GET_CMDLINE => {
                let length = self.command_line.len() as u64;
                let room = request.field(1)?;
                if length > room {
                    host.warn(format!(
                        "the arguments take {length} bytes, but the program has room for {room} and so gets none; \
                         pass them in a file"
                    ));
                    return Err(io::Error::from_raw_os_error(libc::E2BIG));
                }
                or_fault(request.memory.write(request.field(0)?, &self.command_line))?;
                request.set_field(1, length - 1)?;
            }
            // Zeroes tell the C library to use the heap and stack of its linker script.
            HEAPINFO => {
                or_fault(request.memory.write(request.field(0)?, &[0; 32][..4 * usize::from(request.field_bytes)]))?
            }
            EXIT if self.xlen == Xlen::Rv32 => host.exit_with((request.parameter != APPLICATION_EXIT).into()),
            EXIT | EXIT_EXTENDED if request.field(0)? != APPLICATION_EXIT => host.exit_with(1),
            EXIT | EXIT_EXTENDED => host.exit_with(request.field(1)?),
            _ => {
                host.warn(format!("semihosting operation {operation:#x} is not supported and returns -1"));
                return Err(io::Error::from_raw_os_error(libc::ENOSYS));
            }
        }
        Ok(0)
    }

    /// The stream whose handle is the request's first field.
    fn stream(&mut self, request: &Request) -> io::Result<&mut Stream> {
        let stream = self.streams.get_mut(request.field(0)? as usize).and_then(Option::as_mut);
        stream.ok_or(io::Error::from_raw_os_error(libc::EBADF))
    }

    /// `mode` counts through the modes of `fopen`: r, rb, r+, r+b, then the same for w and for a.
    fn open(&mut self, name: &[u8], mode: u64) -> io::Result<u64> {
        let (kind, update) = (mode / 4, mode & 2 != 0);
        let stream = match (name, kind) {
            (_, 3..) => return Err(io::Error::from_raw_os_error(libc::EINVAL)),
            (b":tt", 0) => Stream::Input,
            (b":tt", 1) => Stream::Output,
            (b":tt", _) => Stream::Errors,
            (b":semihosting-features", _) => Stream::Features(Cursor::new(FEATURES)),
            _ => {
                let mut options = OpenOptions::new();
                options.read(kind == 0 || update).write(kind != 0 || update);
                options.create(kind != 0).truncate(kind == 1).append(kind == 2);
                Stream::File(options.open(OsStr::from_bytes(name))?)
            }
        };
        // A successful open never gives 0.
        let handle = (1..).find(|&handle| self.streams.get(handle).is_none_or(Option::is_none)).unwrap_or_default();
        self.streams.resize_with(self.streams.len().max(handle + 1), || None);
        self.streams[handle] = Some(stream);
        Ok(handle as u64)
    }

    /// Gives the number of bytes that were not read.
    fn read(&mut self, request: &mut Request, host: &mut Host) -> io::Result<u64> {
        let (buffer, length) = (request.field(1)?, request.field(2)?);
        or_fault(request.memory.host(buffer, length, Protection::WRITE))?;
        let mut bytes = Vec::new();
        match self.stream(request)? {
            Stream::Input => bytes = host.read_console(length),
            Stream::File(file) => _ = file.take(length).read_to_end(&mut bytes)?,
            Stream::Features(features) => _ = features.take(length).read_to_end(&mut bytes)?,
            Stream::Output | Stream::Errors => return Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
        or_fault(request.memory.write(buffer, &bytes))?;
        Ok(length - bytes.len() as u64)
    }
}

fn or_fault<T>(access: Option<T>) -> io::Result<T> {
    access.ok_or(io::Error::from_raw_os_error(libc::EFAULT))
}
