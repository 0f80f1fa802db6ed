//! The optional parts. Each check asks the code that uses the part, so the two cannot disagree.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use whyslow_compile::Platform;
use whyslow_cuda::driver::{Driver, ModernDriver};
use whyslow_machine::Machine;
use whyslow_qemu::Emulator;
use whyslow_sample::Target;
use whyslow_sample::counters::{self, Counters};

use crate::fleet;
use crate::libraries::{CUDA_SHIM, Library, QEMU_PLUGIN};

pub struct Part {
    pub name: &'static str,
    pub purpose: &'static str,
    /// Gives what it found. An error says how to get the part.
    pub check: fn() -> Result<String>,
}

const fn part(name: &'static str, purpose: &'static str, check: fn() -> Result<String>) -> Part {
    Part { name, purpose, check }
}

pub const PARTS: [Part; 21] = [
    part("x86-64", "run x86-64 programs", x86_host),
    part("riscv-sysroot", "run dynamic RISC-V programs", sysroot),
    part("x86-64-c", "compile C for x86-64", || compiler(Platform::X86Linux, false)),
    part("x86-64-c++", "compile C++ for x86-64", || compiler(Platform::X86Linux, true)),
    part("riscv-c", "compile C for RISC-V Linux", || compiler(Platform::RiscvLinux, false)),
    part("riscv-c++", "compile C++ for RISC-V Linux", || compiler(Platform::RiscvLinux, true)),
    part("bare-metal-c", "compile firmware", || compiler(Platform::BareMetal, false)),
    part("host", "model this computer, with -m host", host),
    part("debuginfod", "download debug files", debuginfod),
    part("qemu-plugin", "follow a guest from inside QEMU", || library(&QEMU_PLUGIN)),
    part("qemu-riscv64", "profile an RV64 system", || qemu("riscv64", "qemu-system-misc")),
    part("qemu-riscv32", "profile an RV32 system", || qemu("riscv32", "qemu-system-misc")),
    part("qemu-x86-64", "profile an x86-64 system", || qemu("x86_64", "qemu-system-x86")),
    part("cuda-shim", "follow a CUDA program from inside", || x86_host().and_then(|_| library(&CUDA_SHIM))),
    part("nvcc", "compile GPU handlers and studies", nvcc),
    part("gpu-device", "run kernels on a GPU", device),
    part("gpu-sass", "instrument a GPU's machine code", sass),
    part("sampling", "record a program on the real CPU", || sampling(&Target::Children)),
    part("sampling-all", "sample the whole computer, as the agent does", || sampling(&Target::Machine)),
    part("counters", "measure Top-Down in hardware", hardware_counters),
    part("fleet", "serve, feed and query a fleet", fleet::version),
];

fn shown(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

/// The line of a program's `--version` that holds `mark`.
fn version_line(program: &Path, mark: &str) -> io::Result<Option<String>> {
    let answer = Command::new(program).arg("--version").stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&answer.stdout).lines().find(|line| line.contains(mark)).map(str::to_owned))
}

fn x86_host() -> Result<String> {
    ensure!(cfg!(target_arch = "x86_64"), "this is an {} computer; use an x86-64 one", env::consts::ARCH);
    Ok("this is an x86-64 computer".into())
}

fn sysroot() -> Result<String> {
    whyslow_guest::linux::Process::usual_riscv_sysroot().map(shown).context(
        "their loader is not installed; install it (Debian and Ubuntu: apt install libc6-riscv64-cross), or give --sysroot",
    )
}

fn compiler(platform: Platform, has_cpp: bool) -> Result<String> {
    whyslow_compile::usual_compiler(platform, has_cpp).map(shown)
}

fn host() -> Result<String> {
    Machine::load("host", &[])?;
    Ok(shown(Machine::host_path()?))
}

fn debuginfod() -> Result<String> {
    let servers = env::var("DEBUGINFOD_URLS").unwrap_or_default().split_whitespace().count();
    ensure!(servers > 0, "no server is named; set DEBUGINFOD_URLS to your distribution's");
    let has_curl = version_line("curl".as_ref(), "curl").is_ok_and(|line| line.is_some());
    ensure!(has_curl, "downloads need curl, which is not on PATH; install it (Debian and Ubuntu: apt install curl)");
    // Their addresses may hold passwords, and this text is made to be pasted.
    Ok("DEBUGINFOD_URLS is set and curl runs; no server was asked".into())
}

fn library(library: &Library) -> Result<String> {
    Ok(shown(library.find()?.path()))
}

fn qemu(target: &str, package: &str) -> Result<String> {
    let program = format!("qemu-system-{target}");
    match Emulator::inspect(vec![program.as_str().into()], QEMU_PLUGIN.find()?.path()) {
        Err(whyslow_qemu::Error::Start { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
            bail!("{program} is not on PATH; install it (Debian and Ubuntu: apt install {package}), or give its path")
        }
        outcome => Ok(format!("{program} {}", outcome?.version)),
    }
}

fn nvcc() -> Result<String> {
    let path = whyslow_gpu::Compiler::default().find()?;
    let release = version_line(&path, "release").ok().flatten();
    let release =
        release.with_context(|| format!("{} does not run; install the CUDA toolkit again", path.display()))?;
    Ok(format!("{} ({release})", path.display()))
}

/// 90 for sm_90.
fn architecture() -> Result<u32> {
    let found = Driver::get().map_err(str::to_owned).and_then(|driver| driver.architecture(0));
    found.map_err(|reason| anyhow!("{reason}; without a GPU and its driver, kernels run on the CPU at --level ptx"))
}

fn device() -> Result<String> {
    Ok(format!("sm_{}", architecture()?))
}

fn sass() -> Result<String> {
    let architecture = architecture()?;
    let usable = whyslow_sass::Architecture::get(architecture).and(ModernDriver::get().map_err(str::to_owned));
    usable.map_err(|reason| anyhow!("{reason}; use --level ptx"))?;
    Ok(format!("sm_{architecture}, with {}", shown(whyslow_gpu::Compiler::default().tools()?.ptxas)))
}

fn sampling(target: &Target) -> Result<String> {
    Ok(whyslow_sample::describe_sampling(target)?)
}

fn hardware_counters() -> Result<String> {
    let opened = Counters::open(counters::Target::BeforeExec(0), &counters::Settings::default());
    opened.map_err(|reason| anyhow!("{reason}; `whyslow run` models Top-Down without them"))?;
    Ok("this CPU's events open".into())
}
