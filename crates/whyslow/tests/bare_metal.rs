//! Bare-metal programs on both widths. Those in `programs/board` check themselves, and fail with their line number.

mod profiled;
mod tools;

use profiled::{BARE_GCC, Folder, Run, assert_says};

const TARGETS: [&str; 2] = ["-march=rv32imac_zicsr -mabi=ilp32", "-march=rv64imac_zicsr -mabi=lp64"];
const IN_RAM: &str = "-ffreestanding -nostdlib -mcmodel=medany -Wl,--no-relax,-Ttext=0x80000000";
const PICOLIBC: &str = "--specs=picolibc.specs --oslib=semihost --crt0=semihost -mcmodel=medany";
const PICOLIBC_TARGETS: [&str; 2] = ["-march=rv32imac -mabi=ilp32", "-march=rv64imac -mabi=lp64"];

fn build(name: &str, flags: &str) -> [Folder; 2] {
    TARGETS.map(|target| Folder::build(BARE_GCC, &format!("board/{name}"), &format!("{target} {IN_RAM} {flags}")))
}

fn profile(name: &str, options: &str) -> [Run; 2] {
    build(name, "").map(|folder| folder.profile(&format!("{options} ./program")))
}

fn assert_ending(code: &str, status: i32, phrases: &[&str]) {
    for folder in build("endings.c", &format!("-DENDING={code}")) {
        folder.profile("./program").assert_ends(status, phrases);
    }
}

#[test]
fn the_uart_and_tohost_print_in_order() {
    for run in profile("console.c", "") {
        run.assert_ends(200, &["1234", "ENOSYS"]);
        assert_eq!(run.stdout, "uart\nputchar\nwrite\n");
    }
}

#[test]
fn counters_follow_the_model_and_can_be_written() {
    for run in profile("counters.c", "") {
        run.assert_ends(0, &[]);
        assert!(run.total("cycles") < 100_000, "writing mcycle does not change the profile");
    }
}

#[test]
fn the_program_and_the_profile_count_the_same_cycles() {
    for folder in build("endings.c", "-DENDING=finish(READ(mcycle))") {
        let run = folder.profile("--stop func:finish ./program");
        let after_reading = run.total("cycles") - run.status as u64;
        assert!(run.status > 0 && after_reading < 40, "{} of {}", run.status, run.total("cycles"));
    }
}

#[test]
fn traps_reach_their_handler_from_both_modes() {
    for run in profile("traps.c", "") {
        run.assert_ends(0, &[]);
        let in_handler: Vec<_> = run.stacks.keys().filter(|stack| stack.contains("skip")).collect();
        assert_eq!(in_handler, ["_start;main;provoke;skip"]);
        assert!(run.stacks.contains_key("_start;finish"), "{:?}", run.stacks);
    }
}

#[test]
fn interrupts_come_on_time_and_wfi_skips_to_them() {
    for run in profile("interrupts.c", "--set board.cycles_per_tick=1") {
        run.assert_ends(0, &[]);
        let in_handlers: Vec<_> = run.stacks.keys().filter(|stack| stack.contains("on_")).collect();
        assert_eq!(in_handlers, ["[software interrupt];on_request", "[timer interrupt];on_timer"]);
        let idle = run.function("idle");
        assert!((98_000..100_000).contains(&idle["total"]["cycles"].as_u64().unwrap()), "ten periods: {idle}");
        assert!(idle["self"]["instructions"].as_u64().unwrap() < 100);
    }
}

#[test]
fn preempted_tasks_keep_their_own_stacks() {
    for run in profile("tasks.c", "--set board.cycles_per_tick=1") {
        run.assert_ends(0, &[]);
        let marked: Vec<_> = run.stacks.iter().filter(|(stack, _)| stack.ends_with(";mark")).collect();
        let expected = [("_start;main;first;work;mark", 3000), ("second;work;mark", 2000)];
        assert_eq!(Vec::from_iter(marked.into_iter().map(|(stack, &count)| (stack.as_str(), count))), expected);
    }
}

#[test]
fn exit_codes_never_wrap_to_success() {
    assert_ending("finish(7)", 7, &[]);
    assert_ending("finish(256)", 255, &["256"]);
    assert_ending("finish(-1)", 255, &[]);
}

#[test]
fn a_trap_without_a_handler_is_a_crash() {
    assert_ending("wild()", 139, &["mtvec", "in wild", "store to invalid address 0x4"]);
    assert_ending("WRITE(mtvec,64);__builtin_trap()", 133, &["mtvec", "ebreak"]);
    assert_ending("MSIP=1;SET(mie,SOFTWARE);SET(mstatus,ENABLE)", 139, &["interrupt", "mtvec"]);
}

#[test]
fn trap_loops_end() {
    assert_ending("WRITE(mtvec,retry);wild()", 139, &["trap loop", "in wild"]);
    assert_ending("WRITE(mtvec,fault_again);wild()", 139, &["trap loop", "in fault_again"]);
}

#[test]
fn a_program_that_can_never_go_on_ends() {
    assert_ending("for(;;)", 0, &["halted", "loop"]);
    assert_ending("asm(\"wfi\");finish(1)", 0, &["halted", "wfi"]);
    assert_ending("WRITE(mtvec,spin);wild()", 139, &["halted", "store to invalid address 0x4"]);
}

#[test]
fn ctrl_c_leaves_a_profile() {
    let [folder, _] = build("endings.c", "-DENDING=UART[0]=10;for(;;)tohost");
    let run = folder.interrupt("./program");
    run.assert_ends(130, &[]);
    assert!(run.stacks.contains_key("_start;main"));
}

#[test]
fn picolibc_works_through_semihosting() {
    let layout = "-Wl,--defsym=__flash=0x80000000,--defsym=__ram=0x80100000";
    for target in PICOLIBC_TARGETS {
        let folder = Folder::build(BARE_GCC, "board/semihosting.c", &format!("{target} {PICOLIBC} {layout}"));
        let run = folder.profile("./program scratch");
        run.assert_ends(200, &["semihosting operation 0x12"]);
        assert_eq!(run.stdout, "42 2.50\nwrite0\nwrite\n");
    }
}

#[test]
fn a_program_outside_ram_runs_once_its_memory_is_described() {
    for target in PICOLIBC_TARGETS {
        let folder = Folder::build(BARE_GCC, "board/semihosting.c", &format!("{target} {PICOLIBC}"));
        let refusal = folder.whyslow("run ./program scratch").output().unwrap();
        assert_eq!(refusal.status.code(), Some(125));
        assert_says(&String::from_utf8_lossy(&refusal.stderr), &["0x10000000", "0x80000000..0x90000000", "board.ram"]);
        let ram = r#"board.ram=[{base=0x10000000,size="64K"},{base=0x20000000,size="32K"}]"#;
        folder.profile(&format!("--set {ram} --set board.uart=0x30000000 ./program scratch")).assert_ends(200, &[]);
    }
}

#[test]
fn an_unsupported_instruction_without_a_handler_is_whyslows_failure() {
    assert_ending("vectorised()", 125, &["V extension", "in vectorised", "-march"]);
    assert_ending("paged()", 125, &["no supervisor mode", "in paged"]);
}
