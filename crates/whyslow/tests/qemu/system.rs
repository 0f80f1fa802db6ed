//! Firmware, a kernel and two tasks, on one CPU and on two.

use crate::profiled::{BARE_GCC, Folder, Run, source};
use crate::tools::succeed;
use crate::{COUNTED, Qemu};

/// As in `system.h` and `user.c`.
const ROUNDS: u64 = 40;
const COMPUTE_LAPS: u64 = 30_000;
const ALLOCATE_LAPS: u64 = 10_000;

struct System {
    folder: Folder,
    target: &'static str,
    elfs: &'static str,
    board: &'static str,
}

impl System {
    fn riscv() -> Self {
        let board = "-M virt -bios firmware.elf -device loader,file=kernel.elf";
        Self::build("riscv", "riscv64", "firmware.elf kernel.elf user.elf", board)
    }

    fn x86() -> Self {
        Self::build("x86", "x86_64", "kernel.elf user.elf", "-M pc -kernel kernel.boot -device isa-debug-exit")
    }

    fn build(architecture: &str, target: &'static str, elfs: &'static str, board: &'static str) -> Self {
        let folder = Folder::new();
        succeed(&mut folder.command(source("system/build").to_str().unwrap(), &format!("{architecture} .")));
        Self { folder, target, elfs, board }
    }

    fn profile(&self, qemu: Qemu, options: &str, arguments: &str) -> Run {
        let rest = "-device loader,file=user.elf -nodefaults -display none -serial stdio -no-reboot";
        let (options, arguments) =
            (format!("--elf {} {options}", self.elfs), format!("{} {rest} {arguments}", self.board));
        let run = qemu.profile(&self.folder, &options, self.target, &arguments);
        assert_eq!(run.status, 33, "{qemu:?} {arguments}: {}", run.stderr);
        run
    }
}

/// What the kernel has printed.
fn reported(run: &Run, name: &str) -> u64 {
    run.stdout.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(name)
}

/// The stacks that end in `function`.
fn stacks_of<'a>(run: &'a Run, function: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
    let ends_there = move |stack: &str| stack.rsplit(';').next() == Some(function);
    run.stacks.iter().map(|(stack, &count)| (stack.as_str(), count)).filter(move |(stack, _)| ends_there(stack))
}

#[track_caller]
fn assert_only_under(run: &Run, function: &str, callers: &[&str]) {
    assert!(stacks_of(run, function).count() > 0, "{function} never ran");
    for (stack, _) in stacks_of(run, function) {
        let mut frames = stack.split(';');
        assert!(callers.iter().all(|caller| frames.any(|frame| frame == *caller)), "{stack} lacks {callers:?}");
    }
}

fn assert_tasks_keep_their_stacks(run: &Run) {
    let spins = |task: &str| -> u64 {
        let suffix = format!("user_main;{task};work;spin");
        stacks_of(run, "spin").filter(|(stack, _)| stack.ends_with(&suffix)).map(|(_, count)| count).sum()
    };
    let expected = [COMPUTE_LAPS, ALLOCATE_LAPS].map(|laps| ROUNDS * (2 * laps + 1));
    assert_eq!([spins("compute"), spins("allocate")], expected, "{:#?}", stacks_of(run, "spin").collect::<Vec<_>>());
    // Each call faults in the middle of its block, which must not be counted twice.
    assert_eq!(run.function("touch")["self"]["instructions"], 6 * ROUNDS);
    assert_eq!(run.function("touch")["self"]["stores"], 2 * ROUNDS);
    assert_only_under(run, "map_heap_page", &["allocate", "touch", "on_page_fault"]);
    assert_only_under(run, "on_call", &["user_main", "call_kernel"]);
    assert_only_under(run, "choose", &["kernel_main", "schedule"]);
    for (stack, _) in stacks_of(run, "choose") {
        assert!(!stack.contains("user_main"), "the scheduler has a stack of its own, but here is {stack}");
    }
    assert!(reported(run, "ticks") > 0);
}

fn check_two_cpus(system: &System) {
    for qemu in Qemu::BOTH {
        for threads in ["-accel tcg,thread=multi", COUNTED] {
            let run = system.profile(qemu, "", &format!("-smp 2 {threads}"));
            assert_tasks_keep_their_stacks(&run);
            // The first switch to each task has no partner.
            run.assert_ends(33, &["CPUs: 2", &format!("Task switches: {}", reported(&run, "switches"))]);
        }
    }
}

fn check_count(system: &System) -> Vec<Run> {
    let check = |qemu| {
        let run = system.profile(qemu, "--start func:begin_count --stop func:end_count", COUNTED);
        assert_eq!(run.total("instructions"), reported(&run, "clock"), "{qemu:?}");
        assert_tasks_keep_their_stacks(&run);
        run
    };
    Qemu::BOTH.map(check).into()
}

#[test]
fn riscv_tasks_keep_their_stacks_across_cpus() {
    check_two_cpus(&System::riscv());
}

#[test]
fn x86_tasks_keep_their_stacks_across_cpus() {
    check_two_cpus(&System::x86());
}

#[test]
fn riscv_instructions_are_those_that_qemu_counts() {
    for run in check_count(&System::riscv()) {
        assert_only_under(&run, "serve_call", &["start_timer", "call_firmware", "firmware_trap"]);
        // QEMU translated it at its physical address, before the kernel turned paging on.
        assert_only_under(&run, "entry", &["on_page_fault", "map_heap_page"]);
        // Each new page of the heap is a miss of both.
        for metric in ["l1d_misses", "dtlb_misses"] {
            assert!(run.function("touch")["self"][metric].as_u64().unwrap() >= ROUNDS, "{metric}");
        }
        assert_eq!(run.function("firmware_trap")["total"]["dtlb_misses"], 0);
    }
}

#[test]
fn firmware_without_its_elf_is_still_a_root_and_a_handler() {
    let run = System { elfs: "kernel.elf user.elf", ..System::riscv() }.profile(Qemu::Old, "", COUNTED);
    assert_tasks_keep_their_stacks(&run);
    assert_eq!(run.stacks["[code at 0x80000000]"], 25);
    assert!(run.stacks.keys().any(|stack| stack.ends_with("call_firmware;[trap: system call];[code at 0x80000000]")));
    assert_eq!(run.stacks.keys().find(|stack| stack.contains("[unknown callers]")), None);
}

#[test]
fn x86_instructions_are_those_that_qemu_counts() {
    check_count(&System::x86());
}

#[test]
fn a_repeated_string_instruction_counts_once_with_an_access_for_each_line() {
    let system = System::x86();
    for qemu in Qemu::BOTH {
        let run = system.profile(qemu, "", COUNTED);
        let costs = &run.function("clear_heap_table")["self"];
        assert_eq!(costs["stores"], 8, "{qemu:?}");
        assert!(costs["instructions"].as_u64().unwrap() < 8, "{qemu:?}: {costs}");
    }
}

#[test]
fn a_counted_run_repeats() {
    let system = System::riscv();
    // The guest runs on for a varying while after it has asked QEMU to end.
    let window = "--start func:begin_count --stop func:end_count";
    let [first, second] = [(); 2].map(|()| system.profile(Qemu::New, window, COUNTED));
    assert_eq!((&first.stacks, &first.report["totals"]), (&second.stacks, &second.report["totals"]));

    let [first, second] = [(); 2].map(|()| system.profile(Qemu::New, "", &format!("-smp 2 {COUNTED}")));
    assert_eq!(first.function("user_main")["total"], second.function("user_main")["total"]);
    let of_tasks = |run: Run| run.stacks.into_iter().filter(|(stack, _)| stack.contains("user_main"));
    assert!(of_tasks(first).eq(of_tasks(second)));
}

#[test]
fn the_most_cpus_that_are_allowed_all_get_a_model() {
    let folder = Folder::build(BARE_GCC, "system/roll_call.S", "-nostdlib -mno-relax -Wl,-Ttext=0x80000000 -DCPUS=256");
    let board = "-M virt -smp 256 -bios program -nodefaults -display none";
    for qemu in Qemu::BOTH {
        let run = qemu.profile(&folder, "--elf program", "riscv64", board);
        run.assert_ends(33, &["CPUs: 256"]);
        assert_eq!(run.function("answer")["self"]["stores"], 256);
    }
}

#[test]
fn restoring_floats_on_rv32_hides_no_task_switch() {
    let flags = "-march=rv32imafc -mabi=ilp32 -nostdlib -mno-relax -Wl,-Ttext=0x80000000";
    let folder = Folder::build(BARE_GCC, "system/float_context.S", flags);
    for qemu in Qemu::BOTH {
        let run = qemu.profile(&folder, "--elf program", "riscv32", "-M virt -bios program -nodefaults -display none");
        run.assert_ends(0, &["Task switches: 10"]);
    }
}
