//! Traces of nothing but PCs, from QEMU run one instruction at a time.
#![allow(dead_code, reason = "each test program uses a part")]

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::profiled::Folder;
use crate::tools::{repository, text_of};

pub const LOG: &str = "-d exec,nochain -D /dev/stdout";
const MAX_COMMITS: usize = 20_000_000;

/// Writes the PCs that QEMU logs, up to `last`, to the file `trace`, one a cycle. Returns QEMU's status.
pub fn record(folder: &Folder, qemu: &mut Command, last: Option<u64>) -> Option<i32> {
    let mut child = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut pcs = Vec::new();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if line.starts_with("Trace ") {
            pcs.push(u64::from_str_radix(line.split('/').nth(1).unwrap(), 16).unwrap());
        } else if line.starts_with("Stopped execution") || line.starts_with("cpu_io_recompile") {
            pcs.pop();
        }
        if pcs.len() == MAX_COMMITS || last.is_some_and(|last| pcs.last() == Some(&last)) {
            child.kill().unwrap();
            break;
        }
    }
    assert!(pcs.len() < MAX_COMMITS, "the guest does not end");
    let mut file = BufWriter::new(File::create(folder.path("trace")).unwrap());
    pcs.iter().enumerate().for_each(|(cycle, pc)| writeln!(file, "{cycle} {pc:x}").unwrap());
    child.wait().unwrap().code()
}

/// The path of QEMU's system emulator.
pub fn emulator(target: &str) -> String {
    let programs = text_of(&mut Command::new(repository().join("scripts/fetch-qemu")));
    Path::new(programs.trim_end()).join(format!("qemu-system-{target}")).to_str().unwrap().to_owned()
}

pub fn record_system(folder: &Folder, target: &str, arguments: &str, last: Option<u64>) -> Option<i32> {
    let qemu = &emulator(target);
    let is_old = folder.tool(qemu, "-help").contains("-singlestep");
    let stepping = if is_old { "-singlestep" } else { "-accel tcg,one-insn-per-tb=on" };
    record(folder, &mut folder.command(qemu, &format!("-nodefaults -display none {stepping} {LOG} {arguments}")), last)
}
