//! QEMU's streams and status, the ways that it can end, and what cannot be profiled.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use crate::Qemu;
use crate::profiled::{BARE_GCC, Folder, assert_says};
use crate::tools::{succeed, text_of};

const BOARD: &str = "-M virt -bios program -nodefaults -display none -serial mon:stdio";

fn echo_program() -> Folder {
    Folder::build(BARE_GCC, "system/echo.S", "-nostdlib -Wl,-Ttext=0x80000000")
}

/// Returns once the guest has echoed a letter.
fn start(folder: &Folder, qemu: Qemu) -> Child {
    let mut command = qemu.command(folder, "--elf program", "riscv64", BOARD);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"e").unwrap();
    let mut echoed = [0];
    child.stdout.as_mut().unwrap().read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"e");
    child
}

fn kill(signal: &str, process: &str) {
    succeed(Command::new("sh").args(["-c", &format!("kill -{signal} {process}")]));
}

fn qemu_of(whyslow: &Child) -> String {
    fs::read_to_string(format!("/proc/{0}/task/{0}/children", whyslow.id())).unwrap().trim().to_owned()
}

#[test]
fn however_qemu_ends_the_profile_is_saved() {
    let folder = echo_program();
    let quit: fn(&mut Child) = |child| child.stdin.as_mut().unwrap().write_all(b"\x01x").unwrap();
    let interrupt: fn(&mut Child) = |child| kill("INT", &child.id().to_string());
    let crash: fn(&mut Child) = |child| kill("KILL", &qemu_of(child));
    for qemu in Qemu::BOTH {
        for (end, status) in [(quit, 0), (interrupt, 0), (crash, 128 + 9)] {
            let mut child = start(&folder, qemu);
            end(&mut child);
            let run = folder.read_run(child.wait_with_output().unwrap());
            assert_eq!(run.status, status, "{}", run.stderr);
            assert_eq!(run.function("put")["self"]["stores"], 1);
        }
    }
}

#[test]
fn qemu_does_not_outlive_whyslow() {
    let folder = echo_program();
    let mut child = start(&folder, Qemu::Old);
    child.kill().unwrap();
    // QEMU holds the pipe open for as long as it lives.
    assert_eq!(child.wait_with_output().unwrap().stdout, b"");
}

#[track_caller]
fn assert_fails(folder: &Folder, command: &mut Command, status: i32, phrases: &[&str]) {
    let output = command.output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), phrases);
    assert_eq!((output.status.code(), folder.has_profile()), (Some(status), false));
}

#[test]
fn a_mistake_in_qemus_arguments_is_qemus_to_report() {
    let folder = echo_program();
    let mut command = Qemu::Old.command(&folder, "--elf program", "riscv64", "-M nonsense");
    assert_fails(&folder, &mut command, 1, &["unsupported machine type", "no profile"]);
}

#[test]
fn a_qemu_that_cannot_work_is_named_with_its_version() {
    let folder = echo_program();
    let refuses_plugins = "[ $1 != -plugin ] || { echo plugin interface not enabled in this build >&2; exit 1; }";
    for (version, script, phrases) in [
        ("6.2.0", "", ["QEMU 6.2.0", "7.2 to 10"]),
        ("11.1.4", "", ["QEMU 11.1.4", "7.2 to 10"]),
        ("9.2.50", refuses_plugins, ["QEMU 9.2.50", "--enable-plugins"]),
    ] {
        let path = folder.path(&format!("qemu-system-riscv64-{version}"));
        fs::write(folder.path("text"), format!("#!/bin/sh\n{script}\necho 'QEMU emulator version {version} (a)'"))
            .unwrap();
        fs::set_permissions(folder.path("text"), fs::Permissions::from_mode(0o755)).unwrap();
        // Another test's fork may still hold a file that this process has written, which could then not be run.
        succeed(folder.command("cp", "text").arg(&path));
        assert_fails(&folder, folder.whyslow("qemu --elf program --").arg(path), 125, &phrases);
    }
    let version = text_of(&mut folder.command("qemu-riscv64", "--version"));
    let phrases = [version.split(' ').nth(2).unwrap().trim(), "whyslow run"];
    assert_fails(&folder, &mut folder.whyslow("qemu -- qemu-riscv64 program"), 125, &phrases);
}

#[test]
fn what_cannot_be_profiled_is_refused_before_it_runs() {
    let folder = echo_program();
    for (options, target, arguments, phrase) in [
        ("--elf program", "riscv64", "-enable-kvm", "-accel tcg"),
        ("--elf program", "riscv64", "-daemonize", "background"),
        ("--elf missing", "riscv64", BOARD, "missing"),
        ("--elf program -m zen3", "riscv64", BOARD, "choose another with -m"),
        ("--elf program", "x86_64", "", "program"),
        ("--elf program --start func:puts", "riscv64", BOARD, "puts"),
        ("--elf program -o program", "riscv64", BOARD, "choose another file with -o"),
        ("--elf program", "riscv64", "-M virt -smp 1,maxcpus=300 -display none", "the limit is 256"),
        ("", "i386", "", "no timing model for i386"),
    ] {
        assert_fails(&folder, &mut Qemu::New.command(&folder, options, target, arguments), 125, &[phrase]);
    }
    assert_fails(&folder, &mut folder.whyslow("qemu -- no-such-qemu"), 125, &["install QEMU"]);
    assert_fails(&folder, &mut folder.whyslow("qemu -- true"), 125, &["does not seem to be QEMU"]);
}

#[test]
fn the_plugins_reason_survives_a_slow_reader() {
    const PIPE_BYTES: usize = 1 << 16;
    let folder = echo_program();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&[b' '; PIPE_BYTES]).unwrap();
    let board = "-M virt -smp 1,maxcpus=300 -display none";
    let mut child = Qemu::New.command(&folder, "--elf program", "riscv64", board).stderr(writer).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    let mut said = String::new();
    reader.read_to_string(&mut said).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(125));
    assert!(said.contains("the limit is 256"), "{}", said.trim());
}

#[test]
fn the_program_has_none_of_the_plugins_symbols() {
    assert!(!text_of(Command::new("nm").arg(crate::tools::WHYSLOW)).contains("qemu_plugin_install"));
}
