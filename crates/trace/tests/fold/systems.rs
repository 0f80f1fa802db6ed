//! Firmware, a kernel, modules and processes in one trace of nothing but cycles and PCs.

use crate::paper::{KERNEL, PROCESS, RAM, System, assert_folded, fact, folded, warnings};

const FIRMWARE: &str = "reset: nop; mret
                        sbi: csrrw tp, mscratch, tp; nop; mret";

const LINUX: &str = "boot: jal schedule; j boot
                     entry: csrrw tp, sscratch, tp; jalr a5; sret
                     sys_yield: jal schedule; ret
                     sys_timer: ecall; ret
                     sys_driver: jalr a5; ret
                     .globl printk
                     printk: nop; ret
                     schedule: jal __switch_to; ret
                     __switch_to: sd sp, (a0); ld sp, (a1); ret
                     ret_from_fork: jalr s0; sret
                     reader: jal wait; nop; j reader
                     writer: jal wait; nop; j writer
                     wait: jal schedule; beqz a0, wait; ret";

fn linux() -> System {
    System::new().with("firmware", RAM, FIRMWARE).with("vmlinux", KERNEL, LINUX)
}

const SWITCH: &str = "schedule __switch_to:0-2";

/// Boots, and starts both kernel threads. The writer has just left the core.
fn threads() -> String {
    format!("reset:0-1 boot {SWITCH} ret_from_fork reader wait {SWITCH} ret_from_fork writer wait {SWITCH}")
}

#[test]
fn a_task_gets_its_own_stack_back() {
    let turn = |task, wait| format!("schedule:1 +{wait} wait:1-2 {task}:1-2 {task} wait {SWITCH}");
    let turns = [turn("reader", 100), turn("writer", 2000), turn("reader", 100)].join(" ");
    let stacks = folded(&linux().profile(&format!("{} {turns}", threads())), "cycles");
    assert_eq!((stacks["ret_from_fork;reader;wait"], stacks["ret_from_fork;writer;wait"]), (207, 2004), "{stacks:#?}");
    assert!(stacks.keys().all(|stack| !stack.contains('[')), "{stacks:#?}");
}

#[test]
fn tasks_that_the_trace_cannot_tell_apart_are_not_guessed() {
    let trace =
        format!("{} schedule:1 boot:1 boot {SWITCH} schedule:1 +50 wait:1 wait {SWITCH} schedule:1 boot:1", threads());
    let profile = linux().profile(&trace);
    let stacks = folded(&profile, "cycles");
    assert_eq!(stacks.get("[ambiguous task];wait"), Some(&52), "{stacks:#?}");
    assert_eq!((stacks["boot"], fact(&profile, "Ambiguous task switches")), (4, Some("1")));
}

#[test]
fn a_task_may_move_to_another_core() {
    let system = linux();
    let first = system.commits(&format!("{} schedule:1 boot:1", threads()));
    let second = system.commits(&format!("+500 boot {SWITCH} schedule:1 +70 wait:1-2 writer:1"));
    let profile = system.try_fold(|folder| {
        let lanes = [folder.lane("0"), folder.lane("1")];
        folder.commits(lanes[1], second.iter().copied());
        folder.commits(lanes[0], first.iter().copied());
    });
    assert_eq!(folded(&profile.unwrap(), "cycles")["ret_from_fork;writer;wait"], 73);
}

/// Its jumps are evidence enough of where it was loaded.
const DRIVER: &str = "probe: j 1f; nop; 1: j 2f; nop; nop; 2: j 3f; nop; 3: j 4f; nop; 4: call printk; ret";
const DRIVEN: &str = "probe probe:2 probe:5 probe:7 probe:9-10 printk:0-1 probe:11";
const EDITOR: &str = "edit: jal save; nop; j edit\n save: ecall; ret";
const START_PROCESS: &str = "reset:0-1 boot schedule __switch_to:0-2 ret_from_fork printk:0-1 ret_from_fork:1";

#[test]
fn firmware_kernel_module_and_process_share_a_stack() {
    let mut system =
        linux().with("editor", PROCESS, EDITOR).with_file("driver.ko", "-c", 0xffff_ffff_0100_0000, DRIVER);
    let trace = format!(
        "{START_PROCESS} edit save entry:0-1 sys_timer sbi:0-2 sys_timer:1 entry:2 save:1 edit:1-2
         edit save entry:0-1 sys_driver {DRIVEN} sys_driver:1 entry:2 save:1 edit:1"
    );
    let kernel = "edit;save;[trap: system call];entry";
    let expected = format!(
        "reset 2\n boot 1\n boot;schedule 1\n boot;schedule;__switch_to 3\n ret_from_fork 2\n ret_from_fork;printk 2
         edit 5\n edit;save 4\n {kernel} 6\n {kernel};sys_timer 2\n {kernel};sys_timer;[trap: system call];sbi 3
         {kernel};sys_driver 2\n {kernel};sys_driver;probe 7\n {kernel};sys_driver;probe;printk 2"
    );
    let profile = system.expect(&trace, &expected);
    assert_eq!((fact(&profile, "driver.ko"), warnings(&profile).as_str()), (Some("loaded at 0xffffffff01000000"), ""));

    // As TracerV has them, and with the module's address given.
    system.options.elfs[3].address = Some(0xffff_ffff_0100_0000);
    let mut commits = system.commits(&trace);
    commits.iter_mut().for_each(|commit| commit.pc &= (1 << 40) - 1);
    assert_folded(&system.try_commits(&commits).unwrap(), "cycles", &expected);
}

#[test]
fn a_new_process_may_trap_before_its_first_instruction() {
    let trace = format!("{START_PROCESS} entry:0-1 printk:0-1 entry:2 edit save");
    let stacks = folded(&linux().with("editor", PROCESS, EDITOR).profile(&trace), "cycles");
    assert_eq!(
        (stacks.get("ret_from_fork;[trap];entry"), stacks.get("edit;save")),
        (Some(&3), Some(&1)),
        "{stacks:#?}"
    );
}

#[test]
fn a_doubt_between_tasks_ends_with_the_returns_that_settle_it() {
    let (idle, nap) = (format!("schedule:1 boot:1 boot {SWITCH}"), format!("schedule:1 wait:1 wait {SWITCH}"));
    let turn = |task| format!("schedule:1 wait:1-2 {task}:1-2 {task} wait {SWITCH}");
    let trace = format!(
        "{} {idle} {nap} {idle} {} schedule:1 wait:1-2 writer:1-2 writer wait schedule",
        threads(),
        turn("reader")
    );
    let stacks = folded(&linux().profile(&trace), "cycles");
    assert_eq!((stacks["ret_from_fork;reader"], stacks["ret_from_fork;writer"]), (4, 4), "{stacks:#?}");
}

#[test]
fn code_without_its_elf_keeps_its_place_in_the_stack() {
    let mut system = linux().with("editor", PROCESS, EDITOR);
    system.options.elfs = vec![system.options.elfs[1].clone()];
    let trace = format!("{START_PROCESS} edit save entry:0-1 sys_timer sbi:0-2 sys_timer:1 entry:2 save:1 edit:1");
    let stacks = folded(&system.profile(&trace), "cycles");
    let firmware = "[user code];[trap];entry;sys_timer;[trap: system call];[code at 0x80000000]";
    assert_eq!((stacks.get("[user code]"), stacks.get(firmware)), (Some(&4), Some(&3)), "{stacks:#?}");
}

#[test]
fn overlapping_programs_are_told_apart_by_the_way_that_the_trace_takes() {
    let system =
        linux().with("editor", PROCESS, EDITOR).with("shell", PROCESS, "prompt: nop; nop; jal read\n read: ecall");
    let trace = format!(
        "{START_PROCESS} edit save entry:0-1 sys_yield {SWITCH} ret_from_fork printk:0-1 ret_from_fork:1
         prompt:0-2 read entry:0-1 sys_yield {SWITCH} schedule:1 sys_yield:1 entry:2 save:1 edit:1"
    );
    let stacks = folded(&system.profile(&trace), "cycles");
    let found = ["edit", "edit;save", "prompt", "prompt;read"].map(|stack| stacks.get(stack).copied());
    assert_eq!(found, [2, 2, 3, 1].map(Some), "{stacks:#?}");
}

#[test]
fn overlapping_programs_that_run_alike_are_both_named() {
    let twin = EDITOR.replace("edit", "view").replace("save", "load");
    let system = linux().with("editor", PROCESS, EDITOR).with("viewer", PROCESS, &twin);
    let stacks = folded(&system.profile(&format!("{START_PROCESS} edit save")), "cycles");
    assert_eq!(stacks.get("[ambiguous: editor or viewer]"), Some(&2), "{stacks:#?}");
}

#[test]
fn a_position_independent_program_is_found() {
    let listing = "main: jal a; jal b; jal c; jal a\n a: ret\n b: ret\n c: ret";
    let system = System::new().with_file("pie", "-pie -Wl,-e,0", 0x2a_aaaa_a000, listing);
    let profile = system.expect("main a main:1 b main:2 c main:3 a", "main 4\n main;a 2\n main;b 1\n main;c 1");
    assert_eq!(fact(&profile, "pie"), Some("loaded at 0x2aaaaaa000"));
}

#[test]
fn a_program_is_found_however_far_apart_its_sections_are() {
    let listing = "near: ret\n .section .far, \"ax\"\n main: jal a; jal b; jal c; jal a\n a: ret\n b: ret\n c: ret";
    let system = System::new().with_file("pie", "-pie -Wl,-e,0,--section-start=.far=0x1000000000", 0xa000, listing);
    system.expect("main a main:1 b main:2 c main:3 a", "main 4\n main;a 2\n main;b 1\n main;c 1");
}
