//! Telling Linux programs from bare-metal ones, given only what a linker leaves.

use std::fs;
use std::path::Path;
use std::process::Command;

use whyslow_guest::elf::{ProgramKind, inspect};

#[test]
fn each_kind_of_evidence() {
    use ProgramKind::{BareMetal, Linux};
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("inspect");
    fs::create_dir_all(&folder).unwrap();
    let (source, program) = (folder.join("program.s"), folder.join("program"));
    for (flags, code, expected) in [
        ("", "ecall", Linux),
        ("", "unimp", Linux),
        ("", "slli x0, x0, 31; ecall", Linux),
        ("-Wl,-N", "ecall", Linux),
        ("-Wl,-Ttext=0x20000000", "ecall", Linux),
        ("-Wl,-Ttext=0x20000000", "j _start", BareMetal),
        ("-Wl,-Ttext=0x80000000", "ecall", BareMetal),
        ("-Wl,-Ttext=0", "j _start", BareMetal),
        ("-march=rv32i -mabi=ilp32", "ecall", BareMetal),
        ("", "csrr t0, mhartid; ecall", BareMetal),
        ("", "j 1f; .word 0; 1: csrs mstatus, t0", BareMetal),
        ("", "rdcycle t0; frcsr t0; ecall", Linux),
        ("", "j 1f; .word 0xf14022f3; 1: ecall; .word 0xf14022f3", Linux),
        ("", "csrw mtvec, t0; ecall", BareMetal),
        ("", ".option norvc; slli x0, x0, 31; ebreak; srai x0, x0, 7", BareMetal),
        ("", "ecall; .data; tohost: .dword 0", BareMetal),
        ("-s", "ecall; .section .tohost, \"aw\"; .dword 0", BareMetal),
    ] {
        fs::write(&source, format!(".globl _start; _start: {code}\n")).unwrap();
        let mut compiler = Command::new("riscv64-linux-gnu-gcc");
        compiler.args(["-nostdlib", "-static"]).args(flags.split_whitespace()).arg(&source).arg("-o").arg(&program);
        assert!(compiler.output().unwrap().status.success(), "{compiler:?}");
        assert_eq!(inspect(&program).unwrap().kind, expected, "{flags} {code}");
    }
}
