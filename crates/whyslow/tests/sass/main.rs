//! `whyslow gpu --level sass`, over a mock of the driver that runs nothing (`programs/sass`).

#[path = "../../../sass-check/tests/sass_check/built.rs"]
mod built;
#[path = "../../../sass-check/tests/sass_check/mutant.rs"]
mod mutant;
#[path = "../profiled/mod.rs"]
mod profiled;
#[path = "../tools/mod.rs"]
mod tools;
#[path = "../../../sass-check/tests/sass_check/verdicts.rs"]
mod verdicts;

mod checked;
mod command;
mod planted;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use object::{Object, ObjectSymbol, SymbolFlags};
use profiled::{Folder, source};
use tools::{command_in, cuda_toolkit, succeed};

pub static TOOLKIT: LazyLock<PathBuf> = LazyLock::new(cuda_toolkit);
/// Where a run saves its cubins, and where the mock lists its launches.
pub const KEPT: &str = "kept";
pub const LOG: &str = "log";

/// The folder of libcuda.so.1 and the launcher.
pub static MOCKS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("mock-sass");
    fs::create_dir_all(&folder).unwrap();
    let compile = |file: &str, options: &str| {
        let mut compiler = command_in(&folder, "g++", ["-std=c++17", "-falign-functions=16", "-I"]);
        succeed(compiler.arg(TOOLKIT.join("include")).arg(source(&format!("sass/{file}"))).args(options.split(' ')));
    };
    compile("driver.cpp", "-fPIC -shared -Wl,-soname,libcuda.so.1 -o libcuda.so.1");
    compile("launcher.cpp", "libcuda.so.1 -o launcher");
    folder
});

/// The option for one of the handlers in `programs/sass`, which is copied into the folder.
pub fn handler(folder: &Folder, name: &str) -> String {
    fs::copy(source(&format!("sass/{name}.cu")), folder.path("handler.cu")).unwrap();
    "--handler handler.cu".into()
}

/// whyslow on the launcher, which loads `image` in the way `how`. The kernels' names must follow.
pub fn launcher(folder: &Folder, options: &str, how: &str, image: &[u8], threads: u32) -> Command {
    fs::write(folder.path("image"), image).unwrap();
    let mut command = folder.whyslow(&format!("gpu --level sass --keep-sass {KEPT} {options} --"));
    command.arg(MOCKS.join("launcher")).args([how, "image", &threads.to_string()]);
    command.env("LD_LIBRARY_PATH", &*MOCKS).env("MOCK_LOG", LOG);
    command.env("CUDA_HOME", &*TOOLKIT).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// The rewritten cubins that a run saved, each with the file's name: HASH.KERNEL.REGISTERS.cubin.
pub fn rewritten(folder: &Folder) -> Vec<(String, Vec<u8>)> {
    let files = fs::read_dir(folder.path(KEPT)).into_iter().flatten().map(Result::unwrap);
    let named = files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()));
    named.filter(|(name, _)| name.matches('.').count() > 1).collect()
}

pub fn kernels_of(cubin: &[u8]) -> Vec<String> {
    const ENTRY: u8 = 0x10;
    let file = object::File::parse(cubin).unwrap();
    let is_kernel = |flags| matches!(flags, SymbolFlags::Elf { st_other, .. } if st_other & ENTRY != 0);
    file.symbols().filter(|symbol| is_kernel(symbol.flags())).map(|symbol| symbol.name().unwrap().into()).collect()
}

pub fn awkward() -> Vec<u8> {
    built::cubin("crates/whyslow/tests/programs/sass/awkward.cu", &["-arch=sm_90", "-O2", "-lineinfo"])
}

/// One cubin for each kernel, rewritten for a study or for a handler of `programs/sass`.
pub fn rewrite(cubin: &[u8], kernels: &[impl AsRef<str>], instrument: &str, threads: u32) -> Vec<Vec<u8>> {
    let folder = Folder::new();
    let options = match instrument {
        "branches" | "memory" | "values" => format!("--study {instrument}"),
        // The campaign would stop, as the mock runs nothing to put a fault in.
        "faults" => {
            fs::write(folder.path("faults.cu"), folder.tool(tools::WHYSLOW, "gpu --print faults")).unwrap();
            "--handler faults.cu".into()
        }
        name => handler(&folder, name),
    };
    let mut command = launcher(&folder, &options, "data", cubin, threads);
    let said = succeed(command.args(kernels.iter().map(AsRef::as_ref))).stderr;
    let cubins = rewritten(&folder);
    assert_eq!(cubins.len(), kernels.len(), "{}", String::from_utf8_lossy(&said));
    cubins.into_iter().map(|(_, cubin)| cubin).collect()
}
