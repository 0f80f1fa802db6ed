//! The library from plain C.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fs;
use std::process::Command;

use whyslow_capi::{Guarded, status, whyslow_error};

use crate::profiled::{Folder, assert_says, source};
use crate::tools::{succeed, text_of};
use crate::{PREFIX, RV32, link};

const TALK: &str = "lui s0, 0x40000
    lb a0, 3(s0)
    sw a0, 0(s0)
    amoadd.w zero, a0, (s0)
    lui s1, 0x20000; csrr a0, mhartid; sw a0, 0(s1); li a0, 0x800; csrw mie, a0
    wfi
    lw a0, 4(s1); lw a1, 8(s1); add a0, a0, a1";

#[test]
fn a_c_program_runs_cores_and_is_refused_bad_input() {
    let reserve = "lui s0, 0x40000; lr.w a0, (s0); sc.w a0, a0, (s0)";
    let folder = Folder::new().assemble("talk", RV32, TALK).assemble("reserve", RV32, reserve);
    succeed(link(folder.command("gcc", "-std=c99 -o api").arg(source("systemc/api.c")), "whyslow"));
    let output = folder.command(folder.path("api").to_str().unwrap(), "").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(77), concat!(env!("CARGO_PKG_VERSION"), "\n").as_bytes())
    );
    let costs = folder.take("talk.whyslow");
    assert_eq!((costs.at("talk.S", 2, "cycles"), costs.at("talk.S", 2, "bus_cycles")), (9, 7));
    assert_eq!((costs.at("talk.S", 6, "idle_cycles"), costs.total("bus_accesses")), (1000, 4));
}

#[test]
fn the_header_declares_what_the_library_exports() {
    let header = fs::read_to_string(PREFIX.join("include/whyslow.h")).unwrap();
    let declarations = header.lines().filter(|line| line.starts_with(char::is_alphabetic) && line.ends_with(");"));
    let declared: BTreeSet<_> =
        declarations.filter_map(|line| line.split('(').next()?.rsplit([' ', '*']).next()).collect();
    let symbols =
        text_of(Command::new("nm").args(["-Dj", "--defined-only"]).arg(PREFIX.join("lib/libwhyslow_capi.so")));
    assert_eq!(declared, symbols.lines().collect());
}

#[test]
fn a_panic_becomes_an_error_and_its_core_is_not_used_again() {
    // SAFETY: the text is a C string, and is copied before another call can fail.
    let error = || unsafe { CStr::from_ptr(whyslow_error()) }.to_string_lossy().into_owned();
    let mut core = Guarded::new(7);
    assert_eq!(status(|| core.with(|_| anyhow::bail!("an ordinary error"))), -1);
    assert_eq!(status(|| core.with(|_| Ok(()))), 0);
    assert_eq!(status(|| core.with(|number| panic!("lost\0{number}"))), -1);
    assert_says(&error(), &["a bug in whyslow (lost 7)", "report it"]);
    assert_eq!(status(|| core.with(|_| Ok(()))), -1);
    assert_says(&error(), &["broken this core", "free it"]);
}
