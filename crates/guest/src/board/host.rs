//! What the board's devices can ask of the world outside: a console, warnings and the end of the run.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use crate::{Event, ExitStatus, Memory, Protection};

/// Keeps a program that goes wrong in ever new ways from filling memory with warnings.
const MOST_WARNINGS: usize = 32;
const LONGEST_LINE: usize = 4096;

/// The most that one read of the console takes.
const CHUNK: u64 = 1 << 16;

/// What standard input has.
pub(super) enum Typed {
    Bytes(Vec<u8>),
    Nothing,
    End,
}

#[derive(Default)]
pub(super) struct Host {
    pub events: Vec<Event>,
    /// Set once the run is over.
    pub exit: Option<ExitStatus>,
    warnings: HashSet<String>,
    has_read_console: bool,
    /// Present where several boards share the console, which then gets whole lines.
    pub unfinished_line: Option<Vec<u8>>,
}

impl Host {
    /// Says each thing once.
    pub fn warn(&mut self, text: String) {
        if self.warnings.len() < MOST_WARNINGS && self.warnings.insert(text.clone()) {
            self.events.push(Event::Warning(text));
        }
    }

    /// A status has eight bits, and a failure must not wrap round to success.
    pub fn exit_with(&mut self, code: u64) {
        let status = match code as u8 {
            0 if code != 0 => u8::MAX,
            low => low,
        };
        if u64::from(status) != code {
            self.warn(format!("the program's exit code {code} does not fit in a status, which is {status} instead"));
        }
        self.exit.get_or_insert(ExitStatus::Code(status.into()));
    }

    pub fn print(&mut self, bytes: &[u8]) {
        let Some(line) = &mut self.unfinished_line else { return self.write(bytes) };
        line.extend(bytes);
        if bytes.contains(&b'\n') || line.len() >= LONGEST_LINE {
            self.flush();
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        if let Err(error) = io::stdout().write_all(bytes) {
            if error.kind() == io::ErrorKind::BrokenPipe {
                self.exit.get_or_insert(ExitStatus::Signal(libc::SIGPIPE));
            } else {
                self.warn(format!("the program's output is being lost: {error}"));
            }
        }
    }

    pub fn print_error(&mut self, bytes: &[u8]) {
        self.flush();
        // There is nowhere left to report this failure.
        let _ = io::stderr().write_all(bytes);
    }

    pub fn flush(&mut self) {
        if let Some(line) = self.unfinished_line.as_mut().map(std::mem::take) {
            self.write(&line);
        }
        if let Err(error) = io::stdout().flush() {
            self.warn(format!("the program's output is being lost: {error}"));
        }
    }

    /// Waits for input. Gives no bytes at its end, or on Ctrl-C.
    pub fn read_console(&mut self, most: u64) -> Vec<u8> {
        self.flush();
        self.note_reading();
        read_input(most)
    }

    /// Waits for input only if it `blocks`, and then not past Ctrl-C.
    pub fn read_typed(&mut self, blocks: bool) -> Typed {
        self.flush();
        let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`.
        if unsafe { libc::poll(&mut input, 1, if blocks { -1 } else { 0 }) } <= 0 {
            return Typed::Nothing;
        }
        let bytes = read_input(CHUNK);
        if bytes.is_empty() {
            return Typed::End;
        }
        let metadata = io::stdin().as_fd().try_clone_to_owned().and_then(|input| File::from(input).metadata());
        if !metadata.is_ok_and(|metadata| metadata.is_file()) {
            self.note_reading();
        }
        Typed::Bytes(bytes)
    }

    fn note_reading(&mut self) {
        if !std::mem::replace(&mut self.has_read_console, true) {
            self.events.push(Event::NotRepeatable("the program read its console".into()));
        }
    }
}

fn read_input(most: u64) -> Vec<u8> {
    let mut bytes = vec![0; most.min(CHUNK) as usize];
    let count = io::stdin().read(&mut bytes).unwrap_or(0);
    bytes.truncate(count);
    bytes
}

/// A copy of guest bytes, if all of them are in RAM.
pub(super) fn guest_bytes(memory: &Memory, address: u64, length: u64) -> Option<Vec<u8>> {
    // Checked first, so that a wild length allocates nothing.
    memory.host(address, length, Protection::READ)?;
    let mut bytes = vec![0; length as usize];
    memory.read(address, &mut bytes).map(|()| bytes)
}
