//! A system file that cannot work is refused before the run, with its line.

use crate::BARE;
use crate::profiled::{Folder, assert_says};

fn good() -> String {
    format!(
        "[cores.cpu]
machine = 'ibex'
count = 3
[memories.sram]
base = 0x2000_0000
size = '64K'
[fifos.link]
base = 0x4000_0000
writer = 'a'
reader = 'b'
[programs.a]
source = 'idle.S'
core = 'cpu0'
{BARE}
[programs.b]
source = 'idle.S'
core = 'cpu1'
{BARE}
"
    )
}

#[track_caller]
fn assert_refused(folder: &Folder, arguments: &str, phrases: &[&str]) {
    let output = folder.system_command(arguments).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), folder.has_profile()), (Some(125), false), "{message}");
    assert_says(&message, phrases);
}

#[test]
fn each_defect_is_named_with_its_line() {
    let folder = Folder::new();
    folder.assembly("idle", "");
    for (old, new, complaint) in [
        (
            "0x4000_0000",
            "0x2000_fff0",
            ":8: FIFO `link` at 0x2000fff0..0x20010000 overlaps memory `sram` at 0x20000000..0x20010000 (s.toml:5)",
        ),
        ("0x2000_0000", "0x7fff_8000", ":5: memory `sram` at 0x7fff8000..0x80008000 overlaps the RAM of core `cpu0`"),
        ("0x4000_0000", "0x1000_0000", ":8: FIFO `link` at 0x10000000..0x10000010 overlaps the UART"),
        (
            "0x2000_0000",
            "0x1_0000_0000",
            ":5: memory `sram` at 0x100000000..0x100010000 is beyond the reach of core `cpu0`",
        ),
        ("0x2000_0000", "0x2000_0010", ":5: `memories.sram.base` is 0x2000_0010, but must be an address"),
        ("reader = 'b'", "", ":7: FIFO `link` has no reader; set `reader` to `a` or `b`"),
        ("reader = 'b'", "reader = 'cpu2'", ":10: FIFO `link` has no reader, since core `cpu2` runs no program"),
        ("reader = 'b'", "reader = 'c'", ":10: FIFO `link` has no reader, since nothing is called `c`"),
        ("writer = 'a'", "", ":7: FIFO `link` has no writer"),
        ("reader =", "raeder =", ":10: unknown key `fifos.link.raeder`; the nearest valid key is `fifos.link.reader`"),
        ("fifos.link", "fifos.SRAM", ":8: FIFO `SRAM` at 0x40000000..0x40000010 has the name of memory `sram`"),
        ("'cpu1'", "'cpu0'", ":17: core `cpu0` runs program `a` already"),
        ("'cpu1'", "'gpu'", ":17: no core is called `gpu`; use `cpu0`, `cpu1` or `cpu2`"),
        ("core = 'cpu1'", "cores = ['cpu1', 'cpu2']", ":17: threads share their RAM"),
        ("'ibex'", "'zen3'", ":2: zen3 is an x86-64 machine"),
        ("'ibex'", "'rocket'", ":1: core `cpu0` caches memory `sram`"),
        ("'ibex'", "'ibx'", ":2: no machine is called `ibx`"),
        ("count = 3", "count = 3\nset = 'l1x.size=4K'", ":4: --set l1x.size=4K: unknown key"),
        ("count = 3", "count = 33", ":3: `cores.cpu.count` is 33, but must be a whole number from 1 to 32"),
        ("count = 3", "count = 3\nram = 'dram'", ":4: no memory is called `dram`; use `local` or `sram`"),
        ("idle.S", "missing.c", ":11: program `a`: cannot read the source missing.c"),
        ("[cores.cpu]", "[cores.cpu", ":1: not valid TOML"),
        ("[cores.cpu]", "[[cores]]", ":1: `cores` is a table"),
        (&good(), "", ":1: the system has no core"),
    ] {
        folder.write("s.toml", &good().replacen(old, new, 1));
        assert_refused(&folder, "s.toml", &[&format!("s.toml{complaint}")]);
    }
    folder.write("s.toml", &good());
    assert_refused(&folder, "s.toml --set bus.kind=ring", &["--set bus.kind=ring: `bus.kind` is \"ring\""]);
    assert_refused(&folder, "s.toml -o idle.S", &["choose another file with -o"]);
    assert_refused(&folder, "missing.toml", &["cannot read the system file missing.toml"]);
}

#[test]
fn a_file_as_people_type_it_gives_the_same_system() {
    let folder = Folder::new();
    let clean = folder.assembly("idle", "").system(&good());
    let typed = good().replace("'ibex'", "'Ibex'").replace("'cpu1'", "'CPU1'").replace("64K", "64 kB");
    let typed = format!("\u{feff}{}", typed.replace("0x4000_0000", "'0X4000_0000'").replace('\n', "\r\n\r\n"));
    assert_eq!((clean.status, folder.system(&typed).system()), (0, clean.system()));
}

#[test]
fn programs_must_agree_on_a_shared_section() {
    let folder = Folder::new();
    let variable =
        |name: &str, bytes: u32| format!(".type {name}, @object; {name}: .zero {bytes}; .size {name}, {bytes};");
    let section = |variables: &str| format!(".pushsection .sram, \"aw\"; {variables} .popsection");
    folder.assembly("first", &section(&variable("mine", 4))).write("s.toml", &good().replacen("idle.S", "first.S", 1));
    for (variables, complaint) in [
        (variable("other", 4), "`other` at 0x20000000..0x20000004, but program `a` has `mine`"),
        (format!(".zero 8; {}", variable("mine", 4)), "`mine` at 0x20000008..0x2000000c, but program `a` has `mine`"),
        (variable("mine", 70_000), "raise `memories.sram.size`"),
    ] {
        folder.assembly("idle", &section(&variables));
        assert_refused(&folder, "s.toml", &[complaint]);
    }
    folder.assembly("idle", &section(&format!("{} {}", variable("mine", 4), variable("more", 4))));
    folder.system_from("s.toml").assert_ends(0, &[]);
}

#[test]
fn the_suggested_stub_works_in_a_system() {
    let folder = Folder::new();
    let remedy = "--set cores.cpu.set=board.stubs.at_50000000.base=0x50000000";
    folder.assembly("idle", "li a1, 0x50000000; lw t0, 0(a1)").system(&good()).assert_ends(139, &[remedy]);
    folder.system_from(&format!("system.toml {remedy}")).assert_ends(0, &[]);
}
