//! The QEMU that the user has named: whether it can be profiled, and how it is started.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use whyslow_isa::Isa;
use whyslow_qemu_stream::PROTOCOL;

use crate::Error;

const OLDEST: (u32, u32) = (7, 2);
const NEWEST_MAJOR: u32 = 10;
const TARGETS: [(&str, Isa); 3] = [("riscv64", Isa::Rv64), ("riscv32", Isa::Rv32), ("x86_64", Isa::X86_64)];

/// A QEMU command line that the plugin can work in.
pub struct Emulator {
    pub(crate) command: Vec<OsString>,
    plugin: OsString,
    pub version: Version,
    /// The guest's instruction set, if the program's name tells it.
    pub isa: Option<Isa>,
}

/// As QEMU prints it.
#[derive(Clone, Debug)]
pub struct Version {
    text: String,
    number: (u32, u32),
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Emulator {
    /// Asks the program that `command` starts with for its version, and whether it takes plugins.
    pub fn inspect(command: Vec<OsString>, plugin: &Path) -> Result<Self, Error> {
        let program = Path::new(&command[0]);
        let name = || program.display().to_string();
        let ask = |arguments: &[&OsStr]| {
            let answer = Command::new(program).args(arguments).stdin(Stdio::null()).output();
            answer.map_err(|cause| Error::Start { program: name(), cause })
        };
        let answer = ask(&["--version".as_ref()])?;
        let not_qemu = || Error::NotQemu { program: name(), answer: first_line(&answer) };
        let greeting = String::from_utf8_lossy(&answer.stdout);
        let (kind, rest) = greeting.split_once(" version ").ok_or_else(not_qemu)?;
        let version = Version::parse(rest).filter(|_| kind.to_lowercase().starts_with("qemu")).ok_or_else(not_qemu)?;
        if kind != "QEMU emulator" {
            return Err(Error::NotSystem { program: name(), version });
        }
        if version.number < OLDEST || version.number.0 > NEWEST_MAJOR {
            return Err(Error::Version { program: name(), version });
        }
        // A comma would end the option's value, unless it is doubled.
        let plugin = plugin.as_os_str().as_bytes().split(|&byte| byte == b',').collect::<Vec<_>>().join(&b",,"[..]);
        let plugin = OsString::from_vec([b"file=", &plugin[..]].concat());
        let answer = ask(&["-plugin".as_ref(), &plugin, "--version".as_ref()])?;
        if !answer.status.success() {
            return Err(Error::NoPlugins { program: name(), version, answer: first_line(&answer) });
        }

        let file = program.file_name().unwrap_or_default().to_string_lossy();
        let isa = TARGETS.iter().find(|(target, _)| file.contains(target)).map(|&(_, isa)| isa);
        if let (None, Some(target)) = (isa, file.strip_prefix("qemu-system-")) {
            return Err(Error::Target(target.to_owned()));
        }
        let emulator = Self { command, plugin, version, isa };
        emulator.check_options()?;
        Ok(emulator)
    }

    /// Each option without its dashes, and the word that follows it.
    fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        let word = |at: usize| self.command.get(at).and_then(|word| word.to_str()).unwrap_or_default();
        (1..self.command.len())
            .filter_map(move |at| Some((word(at).strip_prefix('-')?.trim_start_matches('-'), word(at + 1))))
    }

    pub(crate) fn has_option(&self, name: &str) -> bool {
        self.options().any(|(option, _)| option == name)
    }

    fn check_options(&self) -> Result<(), Error> {
        let is_kvm = |(option, value): (&str, &str)| match option {
            "accel" => value.starts_with("kvm"),
            "machine" | "M" => value.split(',').any(|setting| setting.starts_with("accel=kvm")),
            _ => option == "enable-kvm",
        };
        if self.options().any(is_kvm) {
            return Err(Error::Option(
                "KVM runs the guest on the host's own CPU, where no plugin sees it; use -accel tcg",
            ));
        }
        if self.has_option("daemonize") {
            return Err(Error::Option(
                "with -daemonize QEMU would leave whyslow behind; leave it out, and put whyslow in the background",
            ));
        }
        Ok(())
    }

    /// Whether it runs one translation at every address that the page is mapped to.
    pub(crate) fn shares_translations(&self, isa: Isa) -> bool {
        isa == Isa::X86_64 || self.version.number >= (8, 1)
    }

    /// Starts QEMU with our standard streams, and with the plugin writing to `stream`.
    pub(crate) fn start(&self, isa: Isa, stream: &File) -> Result<Child, Error> {
        let target = TARGETS.iter().find(|target| target.1 == isa).map_or("", |target| target.0);
        let mut plugin = self.plugin.clone();
        plugin.push(format!(",protocol={PROTOCOL},target={target},stream={}", stream.as_raw_fd()));
        let mut command = Command::new(&self.command[0]);
        command.arg("-plugin").arg(plugin).args(&self.command[1..]);
        let end_with_us = || {
            // SAFETY: it only sets a number in the kernel. Without a reader QEMU would wait for ever.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            Ok(())
        };
        // SAFETY: the closure makes one system call, and takes no lock.
        unsafe { command.pre_exec(end_with_us) };
        command.spawn().map_err(|cause| Error::Start { program: self.command[0].display().to_string(), cause })
    }
}

impl Version {
    fn parse(rest: &str) -> Option<Self> {
        let text = rest.split_whitespace().next()?.trim_end_matches(',');
        let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
        Some(Self { text: text.escape_debug().to_string(), number: (numbers.next()?.ok()?, numbers.next()?.ok()?) })
    }
}

fn first_line(answer: &Output) -> String {
    let text = if answer.stderr.is_empty() { &answer.stdout } else { &answer.stderr };
    String::from_utf8_lossy(text).lines().next().unwrap_or_default().chars().take(200).collect()
}
