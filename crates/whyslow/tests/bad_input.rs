//! Every mistake gets a message with its cause and a remedy, and a guest's crash is never whyslow's.

mod profiled;
mod tools;

use std::fs;

use profiled::{Folder, LINUX_GCC, assert_says};

const OWN_FAILURE: i32 = 125;
const SIGILL: i32 = 4;
const SEGMENTATION_FAULT: i32 = 139;

fn build(flags: &str) -> Folder {
    Folder::build(LINUX_GCC, "misbehave.c", flags)
}

#[track_caller]
fn assert_refused(folder: &Folder, arguments: &str, phrases: &[&str]) {
    let output = folder.whyslow(&format!("run {arguments}")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(OWN_FAILURE), "{message}");
    assert_says(&message, phrases);
    assert!(output.stdout.is_empty() && !folder.has_profile());
}

#[test]
fn files_that_are_not_programs() {
    let folder = Folder::new();
    assert_refused(&folder, "./absent", &["./absent does not exist", "give the path"]);
    assert_refused(&folder, ".", &["a directory", "give the path"]);
    for (contents, phrases) in [
        (&b""[..], ["an empty file", "build it again"]),
        (b"#!/bin/absent\n", ["/bin/absent", "interpreter"]),
        (b"int main() {}\n", ["a text file", "compile it"]),
        ("echo caf\u{e9}\n".as_bytes(), ["a text file", "#! line"]),
        ("\u{feff}#!/bin/sh\n".as_bytes(), ["byte-order mark", "save it as UTF-8 without"]),
        (b"\x13\0\0\0\x6f\0\0\0", ["not an ELF executable", "raw image"]),
    ] {
        fs::write(folder.path("file"), contents).unwrap();
        assert_refused(&folder, "./file", &phrases);
    }
    assert_refused(&build("-c"), "./program", &["an object file", "link it"]);
    assert_refused(&build("-shared -fPIC"), "./program", &["a shared library", "run a program"]);
}

#[test]
fn a_file_cut_short_anywhere() {
    let folder = build("-static");
    let whole = fs::read(folder.path("program")).unwrap();
    for length in [2, 19, 40, 100, 4096, whole.len() / 2, whole.len() - 1] {
        fs::write(folder.path("short"), &whole[..length]).unwrap();
        assert_refused(&folder, "./short", &["truncated", &format!("has {length} bytes"), "build it again"]);
    }
}

#[test]
fn damaged_headers_never_crash_whyslow() {
    let folder = Folder::build(LINUX_GCC, "triggers.S", "-nostdlib -static");
    let intact = fs::read(folder.path("program")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    // The entry point is spared, since another could start an endless loop.
    let headers: Vec<usize> = (4..24).chain(32..64 + 3 * 56).collect();
    for _ in 0..150 {
        let mut bytes = intact.clone();
        let place = *random.choice(&headers).unwrap();
        bytes[place] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap();
        fs::write(folder.path("program"), &bytes).unwrap();
        let output = folder.whyslow("run ./program").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        let survived = output.status.code().is_some() && !message.contains("panicked");
        assert!(survived, "byte {place} set to {:#x}: {}: {message}", bytes[place], output.status);
    }
}

#[test]
fn another_isa() {
    let folder = build("-static");
    let mut bytes = fs::read(folder.path("program")).unwrap();
    for (machine, name) in [(183u16, "AArch64"), (40, "Arm"), (9999, "ELF machine 9999")] {
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        fs::write(folder.path("other"), &bytes).unwrap();
        assert_refused(&folder, "./other", &[name, LINUX_GCC]);
    }
    assert_refused(&folder, "-m ibex ./program", &["RV64", "RV32", "-m"]);
}

#[test]
fn a_missing_sysroot() {
    let folder = build("-Wl,--dynamic-linker=/lib/ld-elsewhere.so.1");
    assert_refused(&folder, "./program", &["ld-elsewhere.so.1", "--sysroot", "-static"]);
    assert_refused(&build(""), "--sysroot nowhere ./program", &["nowhere", "--sysroot"]);
}

#[test]
fn an_unsupported_instruction() {
    let folder = build("-static");
    let place = format!("at {:#x} in vectorised", folder.address_of("vectorised"));
    let run = folder.profile("./program vector");
    run.assert_ends(OWN_FAILURE, &["V extension", &place, "-march", "profile.whyslow"]);
    assert_eq!(run.function("main")["calls"], 1);
    folder.profile("./program vector-length").assert_ends(OWN_FAILURE, &["V extension", "in main"]);
    folder.profile("./program vector-with-handler").assert_ends(SIGILL, &["V extension", &place]);
    folder.profile("./program illegal").assert_ends(128 + SIGILL, &["crashed", "illegal instruction"]);
}

#[test]
fn an_unknown_system_call_warns_once() {
    let run = build("-static").profile("./program system-call");
    run.assert_ends(0, &["4321", "ENOSYS"]);
    assert_eq!(run.stderr.matches("ENOSYS").count(), 1, "{}", run.stderr);
}

#[test]
fn a_wrong_machine_key() {
    let folder = build("-static");
    let description = include_str!("../../../machines/rocket.toml");
    let line = description.lines().position(|line| line.starts_with("ways")).unwrap() + 1;
    fs::write(folder.path("mine.toml"), description.replacen("\nways", "\nwyas", 1)).unwrap();
    assert_refused(&folder, "-m mine.toml ./program", &[&format!("mine.toml:{line}"), "wyas", "ways"]);
    assert_refused(&folder, "--set l1d.szie=32K ./program", &["l1d.szie", "l1d.size"]);
    assert_refused(&folder, "-m rockit ./program", &["rockit", "rocket"]);
}

#[test]
fn wild_pointers_are_the_guests_fault() {
    let folder = build("-static");
    // Around both ends of the guest's address space, and where the host keeps its own code and stack.
    for address in
        ["0", "4000000000", "4000010000", "555555554000", "7ffffffde000", "8000000000000000", "fffffffffffffffc"]
    {
        for access in ["load", "store", "jump"] {
            let run = folder.profile(&format!("./program {access} {address}"));
            run.assert_ends(SEGMENTATION_FAULT, &["crashed", &format!("invalid address 0x{address}")]);
            assert!(!run.stderr.contains("stack overflow"), "{}", run.stderr);
            assert!(run.rows("functions").any(|row| row["name"] == "main"));
            assert!(access == "jump" || run.stderr.contains(&format!("in {access}")), "{}", run.stderr);
        }
        folder.profile(&format!("./program pointer-to-kernel {address}")).assert_ends(0, &[]);
    }
}

#[test]
fn a_crash_leaves_a_profile() {
    let folder = build("-static");
    let overflow = folder.profile("./program overflow");
    overflow.assert_ends(SEGMENTATION_FAULT, &["in overflow", "stack overflow"]);
    assert!(overflow.function("overflow")["calls"].as_u64().unwrap() > 1000);
    let abort = folder.profile("./program abort");
    abort.assert_ends(134, &[]);
    assert_eq!(abort.function("abort")["calls"], 1);
}

#[test]
fn ctrl_c_leaves_a_profile() {
    let folder = build("-static");
    for state in ["spin", "block"] {
        let run = folder.interrupt(&format!("./program {state}"));
        run.assert_ends(130, &[]);
        assert_eq!(run.function("main")["calls"], 1);
    }
}

#[test]
fn a_closed_stderr_changes_no_status() {
    let folder = build("-static");
    for (arguments, status) in [("report absent", 1), ("run ./absent", OWN_FAILURE), ("run ./program host-program", 7)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(folder.whyslow(arguments).stderr(writer).status().unwrap().code(), Some(status), "{arguments}");
    }
}
