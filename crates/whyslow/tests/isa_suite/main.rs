//! The riscv-tests ISA suite, as the Ibex package carries it, under translated code and under the interpreter.

#[path = "../tools/mod.rs"]
mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use tools::{WHYSLOW, repository, succeed, text_of};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// Case 13 of the `csr` tests expects `fsw` to trap while `mstatus.FS` is off, but whyslow's FPU is always on. Turning
/// that store into a load voids the one case and lets the later ones run.
const SKIP_DISABLED_FPU_CASE: &str = "-Dfsw=flw";

static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = text_of(Command::new(repository().join("scripts/fetch-rtl")).arg("ibex"));
    Path::new(folder.trim_end()).join("system_verilog")
});

fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("isa_suite");
    fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

fn build(source: &Path, rv32: bool, elf: &Path) {
    let includes = [
        "vendor/riscv-test-env/p",
        "vendor/riscv-test-env",
        "vendor/riscv-tests/isa/macros/scalar",
        "dv/uvm/core_ibex/directed_tests",
    ];
    succeed(
        Command::new("riscv64-unknown-elf-gcc")
            .args(if rv32 { ["-march=rv32g", "-mabi=ilp32"] } else { ["-march=rv64g", "-mabi=lp64"] })
            .args(["-static", "-nostdlib", "-mcmodel=medany", &format!("-I{CRATE}/tests/isa_suite")])
            .args(includes.map(|folder| format!("-I{}", PACKAGE.join(folder).display())))
            .args(source.ends_with("csr.S").then_some(SKIP_DISABLED_FPU_CASE))
            .arg("-T")
            .args([&PACKAGE.join("vendor/riscv-test-env/p/link.ld"), source, Path::new("-o"), elf]),
    );
}

/// The exit status is 0, or the number of the case that failed.
fn run(elf: &Path, options: &[&str]) -> Output {
    let mut command = Command::new(WHYSLOW);
    command.arg("run").args(options).arg("-o").arg(elf.with_extension("whyslow")).arg(elf).output().unwrap()
}

/// Runs the tests that a group's makefile lists.
fn check_group(group: &str, expected_count: usize) {
    let folder = PACKAGE.join("vendor/riscv-tests/isa").join(group);
    let makefile = fs::read_to_string(folder.join("Makefrag")).unwrap();
    let list = makefile.split_once("_sc_tests =").unwrap().1.split_once("\n\n").unwrap().0;
    let names: Vec<_> = list.split_whitespace().filter(|name| *name != "\\").collect();
    let mut failures = String::new();
    for name in &names {
        let elf = scratch(&format!("{group}-{name}"));
        build(&folder.join(format!("{name}.S")), group.starts_with("rv32"), &elf);
        for options in [&[][..], &["--interpret"]] {
            let Output { status, stderr, .. } = run(&elf, options);
            if !status.success() {
                failures += &format!("{} {options:?}: {status}\n{}\n", elf.display(), String::from_utf8_lossy(&stderr));
            }
        }
    }
    assert!(failures.is_empty(), "{failures}");
    assert_eq!(names.len(), expected_count);
}

macro_rules! groups {
    ($($group:ident: $count:literal,)*) => {$(
        #[test]
        fn $group() {
            check_group(stringify!($group), $count);
        }
    )*};
}

groups! {
    rv32ui: 39,
    rv32um: 8,
    rv32ua: 10,
    rv32uf: 11,
    rv32ud: 10,
    rv32uc: 1,
    rv32mi: 14,
    rv64ui: 52,
    rv64um: 13,
    rv64ua: 19,
    rv64uf: 11,
    rv64ud: 12,
    rv64uc: 1,
    rv64mi: 16,
}

#[test]
fn a_wrong_answer_is_reported() {
    let (source, elf) = (scratch("wrong.S"), scratch("wrong"));
    let text = "#include \"riscv_test.h\"\n#include \"test_macros.h\"\nRVTEST_RV64U\nRVTEST_CODE_BEGIN\n\
                TEST_RR_OP(7, add, 5, 2, 2)\nTEST_PASSFAIL\nRVTEST_CODE_END\n.data\nRVTEST_DATA_BEGIN\nRVTEST_DATA_END\n";
    fs::write(&source, text).unwrap();
    build(&source, false, &elf);
    assert_eq!(run(&elf, &[]).status.code(), Some(7));
}
