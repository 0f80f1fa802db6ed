use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::Installed;
use crate::tools::{cuda_toolkit, repository, text_of};

#[track_caller]
fn lacks(finding: Result<String, String>, words: &str) {
    assert!(finding.as_ref().is_err_and(|detail| detail.contains(words)), "{finding:?}");
}

#[test]
fn a_bare_computer_is_told_how_to_get_each_part() {
    let installed = Installed::new();
    for (part, remedy) in [
        ("x86-64-c", "apt install gcc libc6-dev"),
        ("riscv-c++", "apt install g++-riscv64-linux-gnu"),
        ("bare-metal-c", "picolibc-riscv64-unknown-elf"),
        ("host", "whyslow machine calibrate"),
        ("debuginfod", "set DEBUGINFOD_URLS"),
        ("qemu-riscv32", "apt install qemu-system-misc"),
        ("fleet", "scripts/build-fleet"),
    ] {
        lacks(installed.examine(part, &[]), remedy);
    }
    lacks(installed.examine("debuginfod", &[("DEBUGINFOD_URLS", "file:///debug")]), "apt install curl");

    let (text, json) = (installed.text("doctor"), installed.text("doctor --json"));
    let (usable, unusable) = text.split_once("\nNot usable\n").unwrap();
    let manual = fs::read_to_string(repository().join("docs/install.md")).unwrap();
    for part in serde_json::from_str::<Value>(&json).unwrap()["parts"].as_array().unwrap() {
        let [name, detail] = ["name", "detail"].map(|key| part[key].as_str().unwrap());
        let section = if part["usable"] == true { usable } else { unusable };
        assert!(section.contains(&format!("  {name} ")) && section.contains(detail), "{part} in {text}");
        assert!(manual.contains(&format!("`{name}`")), "docs/install.md lacks {name}");
    }
    assert_eq!(installed.whyslow("doctor --need qemu").output().unwrap().status.code(), Some(2));
}

#[test]
fn the_tools_of_the_other_tests_are_found() {
    let installed = Installed::new();
    let qemu = text_of(&mut Command::new(repository().join("scripts/fetch-qemu")));
    let (path, toolkit) = (format!("{}:{}", qemu.trim_end(), env::var("PATH").unwrap()), cuda_toolkit());
    let variables = [("PATH", path.as_str()), ("CUDA_HOME", toolkit.to_str().unwrap())];
    for (part, words) in [
        ("x86-64-c++", "/gcc"),
        ("riscv-c", "/riscv64-linux-gnu-gcc"),
        ("riscv-c++", "/riscv64-linux-gnu-gcc"),
        ("bare-metal-c", "/riscv64-unknown-elf-gcc"),
        ("riscv-sysroot", "/usr/riscv64-linux-gnu"),
        ("qemu-riscv64", "qemu-system-riscv64 "),
        ("qemu-x86-64", "qemu-system-x86_64 "),
        ("nvcc", "release 13.0"),
    ] {
        assert!(installed.examine(part, &variables).unwrap().contains(words), "{part}");
    }
    fs::create_dir_all(installed.path("home/.config/whyslow")).unwrap();
    fs::write(installed.path("home/.config/whyslow/host.toml"), installed.text("machine show zen3")).unwrap();
    assert!(Path::new(&installed.examine("host", &[]).unwrap()).is_file());
}

#[test]
fn a_program_that_is_there_but_will_not_do_is_not_usable() {
    let installed = Installed::new();
    installed.add_program("qemu-system-riscv64", "echo QEMU emulator version 6.2.0");
    lacks(installed.examine("qemu-riscv64", &[]), "is QEMU 6.2.0");
    installed.add_program("gcc", "echo 'fatal error: stdio.h: No such file or directory' >&2; exit 1");
    lacks(installed.examine("x86-64-c", &[]), "apt install gcc libc6-dev");
    installed.add_program("nvcc", "exit 127");
    lacks(installed.examine("nvcc", &[]), "does not run");
    installed.add_program("whyslow-fleet", "echo 'GLIBC_2.99 not found' >&2; exit 1");
    lacks(installed.examine("fleet", &[]), "GLIBC_2.99");
}

#[test]
fn sampling_is_usable_exactly_if_record_works() {
    let installed = Installed::new();
    let recorded = installed.whyslow("record -- /bin/true").output().unwrap();
    assert_eq!(installed.examine("sampling", &[]).is_ok(), recorded.status.success());
}
