//! Finds the compiler, runs it, and says what to install when a part is missing.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::target::Platform;

/// Its `Debug` form tells one compiler from another.
#[derive(Debug)]
pub(crate) struct Toolchain {
    pub path: PathBuf,
    platform: Platform,
    /// Only for that purpose.
    _version: String,
}

impl Platform {
    /// What the names of its tools begin with.
    fn prefix(self) -> &'static str {
        match self {
            Self::X86Linux => "",
            Self::RiscvLinux => "riscv64-linux-gnu-",
            Self::BareMetal => "riscv64-unknown-elf-",
        }
    }

    fn installation(self, has_cpp: bool) -> String {
        let packages = match (self, has_cpp) {
            (Self::X86Linux, false) => "gcc libc6-dev",
            (Self::X86Linux, true) => "g++",
            (Self::RiscvLinux, false) => "gcc-riscv64-linux-gnu libc6-dev-riscv64-cross",
            (Self::RiscvLinux, true) => "g++-riscv64-linux-gnu",
            (Self::BareMetal, _) => "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
        };
        format!("Debian and Ubuntu: apt install {packages}")
    }
}

fn on_path(name: &Path) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The compiler that is used if none is named, provided that it finds its library's headers.
pub fn usual_compiler(platform: Platform, has_cpp: bool) -> Result<PathBuf> {
    let toolchain = Toolchain::find(platform, None, has_cpp)?;
    let (language, header) = if has_cpp { ("c++", "cstdio") } else { ("c", "stdio.h") };
    let tried = toolchain.command().args(["-fsyntax-only", "-include", header, "-x", language, "-"]).output()?;
    let installation = platform.installation(has_cpp);
    ensure!(
        tried.status.success(),
        "{} cannot compile <{header}>; install its library ({installation})",
        toolchain.name()
    );
    Ok(toolchain.path)
}

impl Toolchain {
    pub fn find(platform: Platform, chosen: Option<&Path>, has_cpp: bool) -> Result<Self> {
        let usual = |tool: &str| {
            let name = format!("{}{tool}", platform.prefix());
            on_path(name.as_ref()).with_context(|| {
                let installation = platform.installation(has_cpp);
                format!("the compiler {name} is not on PATH; install it ({installation}), or name another with --cc")
            })
        };
        let path = match chosen {
            Some(name) if name.components().count() == 1 => on_path(name).unwrap_or_else(|| Path::new(".").join(name)),
            Some(path) => path.to_owned(),
            // `gcc` compiles C++ too, but only once `g++` is installed.
            None if has_cpp => usual("g++").and_then(|_| usual("gcc"))?,
            None => usual("gcc")?,
        };
        let version = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
        let version = version.with_context(|| format!("cannot run the compiler {}; check --cc", path.display()))?;
        Ok(Self { path, platform, _version: String::from_utf8_lossy(&version.stdout).into_owned() })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.stdin(Stdio::null()).args((self.platform == Platform::BareMetal).then_some("--specs=picolibc.specs"));
        command
    }

    /// Runs a command that must make `file`, and returns its warnings.
    pub fn run(&self, mut command: Command, file: &Path, failure: &str) -> Result<String> {
        let output = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if !output.status.success() {
            bail!("{failure}; {} says:\n{}{}", self.name(), said.trim_end(), self.hint(&said).unwrap_or_default());
        }
        ensure!(file.is_file(), "{failure}: {} made no file; check --cc and --cflags", self.name());
        Ok(said)
    }

    /// The remedy, where the fault is not in the user's code.
    fn hint(&self, said: &str) -> Option<String> {
        let missing_header = said.split_once("fatal error: ").and_then(|(_, rest)| rest.split_once(": No such file"));
        let missing_header = missing_header.map(|(name, _)| name);
        let is_bare = self.platform == Platform::BareMetal;
        let lacks_libc = ["picolibc.specs", "crt1.o: No such", "bits/libc-header-start.h: No such"];
        let cpp_runtime = ["`operator new", "`operator delete", "`__cxa_", "`__dso_handle", "exception handling"];
        let hint = if lacks_libc.iter().any(|sign| said.contains(sign)) || missing_header == Some("stdio.h") {
            format!("The C library seems to be missing ({}).", self.platform.installation(false))
        } else if is_bare
            && (missing_header.is_some_and(|name| !name.contains('.'))
                || cpp_runtime.iter().any(|it| said.contains(it)))
        {
            "A bare-metal program has the C library, but no C++ library: no <vector> or <cstdio>, `new` or exceptions."
                .into()
        } else if is_bare && (said.contains("will not fit in region") || said.contains("overflowed by")) {
            "The machine's memory is too small for the program; enlarge board.ram.".into()
        } else {
            return None;
        };
        Some(format!("\n{hint}"))
    }
}
