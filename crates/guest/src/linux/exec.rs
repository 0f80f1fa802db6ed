//! `execve`. A program of the guest's ISA replaces it and is profiled too; any other replaces the host process.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use libc::{E2BIG, EACCES, ELOOP, ENOENT, ENOEXEC};
use whyslow_isa::Isa;

use super::Process;
use super::call::{Args, Outcome, Stop, fail, host, require};
use super::descriptors::{Kind, inheritable_host_descriptors};
use super::loader::Executable;
use super::paths::{Lookup, as_path, c_string};
use super::signals::LAST_SIGNAL;
use super::timers::TimerId;
use crate::elf::privilege_of;
use crate::host_signals::{self, Disposition};
use crate::script::{self, Interpreter, MOST_NESTED_SCRIPTS};
use crate::{Event, ExitStatus, LoadError, Memory};

/// Linux's limit.
const LONGEST_ARGUMENT: u64 = 32 * Memory::PAGE;
/// More than fit on the initial stack.
const MOST_ARGUMENT_BYTES: usize = 8 << 20;

const UNTRACED: &str = "a program that is not to be traced";

/// The arguments of `execve`.
#[derive(Clone)]
pub(super) struct Command {
    pub path: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
}

impl Command {
    pub fn new(program: PathBuf, name: OsString, args: Vec<OsString>, env: Vec<(OsString, OsString)>) -> Self {
        let path = c_string(program);
        let arguments = [name].into_iter().chain(args).map(c_string).collect();
        let environment = env.into_iter().map(|(name, value)| c_string([name, value].join(OsStr::new("=")))).collect();
        Self { path, arguments, environment }
    }

    /// The command that the kernel runs for a script.
    fn through(self, Interpreter { path, argument }: Interpreter) -> Self {
        let path = c_string(path);
        let words = [path.clone()].into_iter().chain(argument.map(c_string)).chain([self.path]);
        Self { path, arguments: words.chain(self.arguments.into_iter().skip(1)).collect(), ..self }
    }

    /// The command itself, unless it names a script.
    pub fn through_scripts(self) -> Result<Self, LoadError> {
        Ok(script::interpreters(as_path(&self.path))?.into_iter().fold(self, Self::through))
    }

    /// What `sh -c WORDS` would run, if that needs no shell: a path and arguments without quoting or expansion.
    fn without_shell(&self) -> Option<Self> {
        let ([_, option, line] | [_, option, _, line]) = self.arguments.as_slice() else { return None };
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" /._-+,:=@%".contains(byte);
        let well_formed =
            option.as_c_str() == c"-c" && (self.arguments.len() == 3 || self.arguments[2].as_c_str() == c"--");
        if !(well_formed && as_path(&self.path).ends_with("sh") && line.as_bytes().iter().all(plain)) {
            return None;
        }
        let arguments: Vec<_> = line.to_str().ok()?.split_whitespace().map(c_string).collect();
        let path = arguments
            .first()
            .filter(|path| path.as_bytes().contains(&b'/') && !path.as_bytes().contains(&b'='))?
            .clone();
        Some(Self { path, arguments, environment: self.environment.clone() })
    }
}

enum Format {
    Guest,
    /// Can only run natively, because it is this.
    Host(&'static str),
    Script(Interpreter),
}

fn identify(path: &CStr, guest: Isa) -> Outcome<Format> {
    use object::elf::{EM_386, EM_AARCH64, EM_RISCV, EM_X86_64};
    let host_machine = if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 };
    // SAFETY: `path` is a C string.
    host(unsafe { libc::access(path.as_ptr(), libc::X_OK) })?;
    require(as_path(path).is_file(), EACCES)?;
    let start = match script::first_bytes(as_path(path)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(Format::Host("not readable")),
        start => start?,
    };
    if let Some(interpreter) = Interpreter::named_by(&start) {
        return require(!interpreter.path.as_os_str().is_empty(), ENOEXEC).and(Ok(Format::Script(interpreter)));
    }
    let Some(&[b'\x7f', b'E', b'L', b'F', class, .., low, high]) = start.first_chunk::<20>() else {
        return fail(ENOEXEC);
    };
    match (u16::from_le_bytes([low, high]), guest) {
        (EM_RISCV, Isa::Rv64) => Ok(Format::Guest),
        (EM_386 | EM_X86_64, Isa::X86_64) if class == object::elf::ELFCLASS32 => Ok(Format::Host("a 32-bit program")),
        (EM_X86_64, Isa::X86_64) => Ok(privilege_of(as_path(path)).map_or(Format::Guest, Format::Host)),
        (machine, _) if machine == host_machine => Ok(Format::Host("not a RISC-V program")),
        _ => fail(ENOEXEC),
    }
}

impl Process {
    fn get_strings(&self, mut address: u64) -> Outcome<Vec<CString>> {
        let (mut strings, mut bytes) = (Vec::new(), 0);
        while let Some(pointer) = self.memory.get_optional::<u64>(address)?.filter(|&pointer| pointer != 0) {
            bytes += 8 + strings.push_mut(self.memory.get_string(pointer, LONGEST_ARGUMENT, E2BIG)?).count_bytes();
            require(bytes < MOST_ARGUMENT_BYTES, E2BIG)?;
            address += 8;
        }
        Ok(strings)
    }

    pub(super) fn execve(&mut self, [path, arguments, environment, ..]: Args) -> Outcome {
        self.execveat([libc::AT_FDCWD as u64, path, arguments, environment, 0, 0])
    }

    pub(super) fn execveat(&mut self, [directory, path, arguments, environment, flags, _]: Args) -> Outcome {
        self.require_own_host("exec")?;
        let mut path = self.get_path(path)?;
        require(!path.is_empty() || flags as i32 & libc::AT_EMPTY_PATH != 0, ENOENT)?;
        if directory as i32 != libc::AT_FDCWD && as_path(&path).is_relative() {
            let base = PathBuf::from(format!("/dev/fd/{}", directory as i32));
            path = c_string(if path.is_empty() { base } else { base.join(as_path(&path)) });
        }
        let mut command =
            Command { path, arguments: self.get_strings(arguments)?, environment: self.get_strings(environment)? };
        for _ in 0..=MOST_NESTED_SCRIPTS {
            require(command.fits_on_stack(), E2BIG)?;
            let file = self.locate_program(&command.path)?;
            let path = command.path.to_string_lossy();
            let is_untraced = self.untraced.iter().any(|pattern| pattern.matches(&path));
            match identify(&file, self.isa).map(|format| if is_untraced { Format::Host(UNTRACED) } else { format })? {
                Format::Script(interpreter) => command = command.through(interpreter),
                Format::Guest => return self.replace_program(as_path(&file), &command),
                // The host process takes the guest's working directory, so a relative path can stay as it is.
                Format::Host(reason) if as_path(&command.path).is_relative() => {
                    return self.leave_for_host_program(command, reason);
                }
                Format::Host(reason) => return self.leave_for_host_program(Command { path: file, ..command }, reason),
            }
        }
        fail(ELOOP)
    }

    /// A path that the host resolves to the same file, whatever its working directory.
    fn locate_program(&self, path: &CStr) -> Outcome<CString> {
        let path = self.host_path(path, Lookup::SysrootFirst)?;
        let base = if as_path(&path).is_relative() { self.working_directory()? } else { PathBuf::new() };
        Ok(c_string(std::path::absolute(base.join(as_path(&path)))?))
    }

    fn replace_program(&mut self, file: &Path, command: &Command) -> Outcome {
        let executable = Executable::open(file, &mut self.sysroot).map_err(|error| {
            self.warn_once(format!("exec failed: {error}"));
            Stop::Fail(if matches!(error, LoadError::MissingSysroot { .. } | LoadError::MissingLoader { .. }) {
                ENOENT
            } else {
                ENOEXEC
            })
        })?;
        self.release_all_robust_locks();
        self.release_vfork_parent();
        self.descriptors.close_for_exec();
        self.signals.forget_handlers();
        let is_open = |id| self.descriptors.iter().any(|descriptor| descriptor.kind == Kind::Timer(id));
        self.timers.retain(|id| matches!(id, TimerId::Interval(_)) || is_open(id));
        let caller = self.take_only_thread();
        let words = [&command.path].into_iter().chain(command.arguments.iter().skip(1));
        let replaced = Event::Replaced { command: words.map(|word| as_path(word).into()).collect() };
        self.events.extend([Event::ThreadExited(caller.id), replaced]);
        let cleared = self.memory.unmap(0..Memory::SIZE).map_err(LoadError::Memory);
        let cpu = cleared.and_then(|()| self.load(&executable, command)).unwrap_or_else(|error| {
            self.warn_once(format!("exec failed: {error}"));
            self.end(ExitStatus::Signal(libc::SIGSEGV));
            caller.cpu
        });
        self.start_main_thread(cpu);
        let thread = self.threads.current();
        (thread.mask, thread.pending) = (caller.mask, caller.pending);
        Err(Stop::NoReturn)
    }

    fn leave_for_host_program(&mut self, command: Command, reason: &'static str) -> Outcome {
        // `system("./program")` goes through the host's shell, which could not run a RISC-V program.
        if !self.is_x86()
            && let Some(direct) = command.without_shell()
            && let Ok(file) = self.locate_program(&direct.path)
            && let Ok(Format::Guest) = identify(&file, self.isa)
        {
            return self.replace_program(as_path(&file), &direct);
        }
        self.release_all_robust_locks();
        self.release_vfork_parent();
        self.events.push(Event::LeavingForHostProgram { program: as_path(&command.path).into(), reason });
        self.host_program = Some(command);
        Err(Stop::NoReturn)
    }

    /// Makes the guest's directory, descriptors and signal settings the host process's, and executes `command`.
    pub(super) fn become_host_program(&mut self, command: &Command) -> ! {
        const CANNOT_EXECUTE: i32 = 126;
        let pointers =
            |strings: &[CString]| strings.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>();
        let (arguments, environment) = (pointers(&command.arguments), pointers(&command.environment));
        host_signals::set_mask(u64::MAX);
        self.receive_host_signals();
        for signal in 1..=LAST_SIGNAL {
            let ignored = self.signals.action(signal).is_explicit_ignore();
            host_signals::set_disposition(signal, if ignored { Disposition::Ignore } else { Disposition::Default });
        }
        self.leave_timers_to_host();
        // The guest's own SIGPIPE waits only while it is blocked. Any other came from whyslow's parting message.
        let (pending, mask) = (self.pending_signals(), self.threads.current().mask);
        let passes_on = |&signal: &i32| pending.contains(signal) && (signal != libc::SIGPIPE || mask.contains(signal));
        let kept: Vec<_> = self.descriptors.numbered().filter(|(_, descriptor)| !descriptor.close_on_exec).collect();
        let above_all = kept.last().map_or(0, |(number, _)| number + 1);
        // SAFETY: the calls take integers, C strings and null-terminated arrays of them. Descriptors change owners
        // behind Rust's back, but the process never returns from here.
        unsafe {
            for signal in (1..=LAST_SIGNAL).filter(passes_on) {
                libc::raise(signal);
            }
            if let Some(directory) = &self.directory {
                libc::fchdir(directory.as_raw_fd());
            }
            for number in inheritable_host_descriptors() {
                libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            // Out of the way first, because one descriptor's target may be another's source.
            let moved: Vec<_> =
                kept.iter().map(|(_, it)| libc::fcntl(it.raw(), libc::F_DUPFD_CLOEXEC, above_all)).collect();
            for (source, (target, _)) in moved.into_iter().zip(&kept) {
                libc::dup2(source, *target);
            }
            host_signals::set_mask(mask.0);
            libc::execve(command.path.as_ptr(), arguments.as_ptr(), environment.as_ptr());
        }
        let message =
            format!("whyslow: cannot run {}: {}\n", as_path(&command.path).display(), io::Error::last_os_error());
        let _ = io::Write::write_all(&mut io::stderr(), message.as_bytes());
        ExitStatus::Code(CANNOT_EXECUTE).end_process()
    }
}
