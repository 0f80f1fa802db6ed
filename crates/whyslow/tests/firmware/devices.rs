//! The UART, the PLIC and stubs, and what is told of overlapping or missing ones.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use crate::profiled::{Run, source};
use crate::stepped::emulator;
use crate::{RV32, RV64, VIRT, assert_refused, build, number, series};

/// At the default 115,200 baud and Ibex's 100 MHz.
const CYCLES_PER_BYTE: u64 = 8680;
const LINE: &str = "twenty-one letters...\n";

/// Types a line once the program has prompted for it.
fn converse(command: &mut Command) -> (Option<i32>, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut output, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    while !text.ends_with(">\n") {
        assert!(output.read_line(&mut text).unwrap() > 0, "no prompt after {text}");
    }
    child.stdin.as_mut().unwrap().write_all(LINE.as_bytes()).unwrap();
    output.read_to_string(&mut text).unwrap();
    (child.wait().unwrap().code(), text)
}

#[test]
fn the_uart_and_the_plic_answer_as_qemus_do() {
    for (target, flags) in [("riscv32", RV32), ("riscv64", RV64)] {
        let folder = build("devices.c", flags);
        let qemu = format!("60 {} -nodefaults -display none -serial stdio -icount 0 {VIRT}", emulator(target));
        let (status, expected) = converse(&mut folder.command("timeout", &qemu));
        assert!(status == Some(0) && expected.lines().count() > 60 && expected.ends_with(&LINE.to_uppercase()));
        // The privileged specification puts external interrupts, which are cause 11, first.
        let found = converse(&mut folder.whyslow("run --set board.stubs.power.base=0x100000 ./program"));
        assert_eq!(found, (Some(11), expected));
    }
}

fn echo(flags: &str, options: &str, input: &str) -> Run {
    let folder = build("echo.c", &format!("{RV32} {flags}"));
    fs::write(folder.path("input"), input).unwrap();
    let mut command = folder.whyslow(&format!("run {options} ./program"));
    folder.read_run(command.stdin(File::open(folder.path("input")).unwrap()).output().unwrap())
}

#[test]
fn input_arrives_at_the_lines_speed_and_wakes_the_core() {
    let bytes = LINE.len() as u64;
    // With a trigger level of 8, the last 6 bytes wait for the timeout, which is 4 bytes long.
    for (fifo, interrupts, byte_times) in [("0", bytes, bytes), ("0x81", 3, bytes + 4)] {
        let run = echo(&format!("-DSTRIDE=1 -DFIFO={fifo} -DWAIT=\"wfi\""), "", LINE);
        run.assert_ends(0, &["halted", "Idle:"]);
        assert_eq!((run.stdout.as_str(), &run.report["run"]["repeatable"]), (LINE, &true.into()));
        assert_eq!(series(&run, "interrupts", "on_input (external interrupt)")["count"], interrupts);
        assert_eq!(run.total("cycles") / CYCLES_PER_BYTE, byte_times);
        let idle = number(&run.report["worst_cases"]["idle"]);
        assert!(idle > run.total("cycles") * 98 / 100 && run.function("[idle]")["self"]["cycles"] == idle);
    }
}

#[test]
fn no_byte_is_lost_however_the_program_waits() {
    let input = LINE.repeat(4000);
    for flags in ["-DFIFO=0 -DWAIT=\"\"", "-DFIFO=0xc1 -DWAIT=\"wfi\"", "-DFIFO=1"] {
        // A byte every cycle is more than the program can take.
        let options = "--set board.uart_stride=4 --set board.uart_baud=1000000000 --until cycle:3000000 --detail fast";
        assert!(echo(&format!("-DSTRIDE=4 {flags}"), options, &input).stdout == input, "{flags}");
    }
}

#[test]
fn a_silent_pipe_holds_up_no_program_that_polls() {
    let folder = build("echo.c", &format!("{RV32} -DSTRIDE=1 -DFIFO=0"));
    let (reader, _writer) = std::io::pipe().unwrap();
    let run = folder.read_run(folder.whyslow("run --until cycle:200000 ./program").stdin(reader).output().unwrap());
    assert_eq!((run.status, &run.report["run"]["repeatable"]), (0, &true.into()));
}

fn line_of(comment: &str) -> String {
    let text = fs::read_to_string(source("firmware/stubs.c")).unwrap();
    format!("stubs.c:{}", text.lines().position(|line| line.ends_with(comment)).unwrap() + 1)
}

/// The flags that a run's warning suggests.
fn suggestion(run: &Run) -> String {
    let words = run.stderr.split([' ', ',', '\n']).filter(|word| word.starts_with("board.stubs."));
    words.map(|word| format!("--set {} ", word.replace("=N", "=1"))).collect()
}

#[test]
fn an_unmapped_access_names_its_line_and_the_stub_that_serves_it() {
    for (flags, status) in [(RV32, 139), (&format!("{RV64} -DHANDLED"), 99)] {
        let folder = build("stubs.c", flags);
        let first = folder.profile("./program");
        first.assert_ends(status, &[&format!("store to 0x40001000 at {} in start_clock", line_of("The control"))]);
        let second = folder.profile(&format!("{} ./program", suggestion(&first)));
        second.assert_ends(status, &[&format!("load from 0x40001004 at {}", line_of("The status"))]);
        folder.profile(&format!("{} {} ./program", suggestion(&first), suggestion(&second))).assert_ends(0, &[]);
    }
}

fn with_clock(code: &str, value: &str) -> Run {
    let stub =
        ["base=0x40001000", "size=4K", &format!("value={value}")].map(|key| format!("--set board.stubs.clock.{key}"));
    build("stubs.c", &format!("{RV64} -DMORE={code}")).profile(&format!("{} ./program", stub.join(" ")))
}

#[test]
fn a_stub_repeats_its_value_and_ignores_writes() {
    let narrow = "CHECK(REGISTER(uint64_t,0)==0x1234567912345679&&REGISTER(uint8_t,4093)==0x56)";
    with_clock(narrow, "0x12345679").assert_ends(0, &[]);
    with_clock("CHECK(REGISTER(uint32_t,12)==3&&REGISTER(uint16_t,16)==5)", "0x300000005").assert_ends(0, &[]);
    with_clock("CHECK(REGISTER(int64_t,8)==-1)", "-1").assert_ends(0, &[]);
}

#[test]
fn an_access_that_no_stub_could_serve_is_told_why() {
    with_clock("*(volatile/**/char*)0xc000004=1", "1").assert_ends(139, &["in the PLIC", "32-bit"]);
    with_clock("__sync_fetch_and_add(&REGISTER(int,0),1)", "1").assert_ends(139, &["takes no atomic"]);
    with_clock("REGISTER(int,-0x40000ff8)=1", "1").assert_ends(139, &["null pointer"]);
    with_clock("*(volatile/**/char*)-1=1", "1").assert_ends(139, &["wild pointer"]);
}

#[test]
fn overlaps_are_refused_with_both_lines() {
    let folder = build("stubs.c", RV32);
    let base = fs::read_to_string(folder.path("one_cycle.toml")).unwrap();
    let at = |text: &str, key| format!("board.toml:{}", text.lines().position(|it| it.starts_with(key)).unwrap() + 1);
    for (more, later, earlier) in [
        ("[board.stubs.a]\nbase = 0x1000_0004\n", "base", "uart"),
        ("[board.stubs.a]\nbase = '0X0C20_0000'\n", "base", "plic"),
        ("[board.stubs.a]\nbase = 0x01ff_f000\nsize = '8K'\n", "base", "clint"),
        ("ram = [{ base = 0x0200_8000, size = '4K' }]\n", "ram", "clint"),
        ("stubs.z.base = 0x4000\nstubs.a.base = 0x4002\n", "stubs.a", "stubs.z"),
    ] {
        let text = format!("{base}{more}");
        fs::write(folder.path("board.toml"), &text).unwrap();
        let places = [format!("{}: `board.", at(&text, later)), format!("(from {})", at(&text, earlier))];
        assert_refused(&folder, "run -m board.toml ./program", &[&places[0], "overlaps", &places[1]]);
    }
    let refused = |set: &str, phrase| assert_refused(&folder, &format!("run --set {set} ./program"), &[phrase]);
    refused("board.stubs.a.base=0x80000000", "outside `board.ram`");
    refused("board.stubs.a.base=0xfffffffe", "end by 0x100000000");
    refused("board.stubs.a.value=1", "`board.stubs.a.base` is missing");
    refused("board.stub.a.base=1", "board.stubs.NAME.base");
    refused("board.uart_irq=0", "from 1 to 1023");
}

#[test]
fn a_program_that_only_prints_leaves_standard_input_alone() {
    let folder = build("readings.c", RV32);
    let mut input = File::open(folder.path("one_cycle.toml")).unwrap();
    folder.read_run(folder.whyslow("run ./program").stdin(input.try_clone().unwrap()).output().unwrap());
    assert!(input.read(&mut [0]).unwrap() > 0);
}
