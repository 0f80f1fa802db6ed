//! A source that gives blocks with their bytes and names its tasks, as QEMU's plugin does.

use std::process::Command;

use whyslow_trace::fold::{Instruction, Step};

use crate::paper::{Folded, KERNEL, PROCESS, System, folded};

const LINUX: &str = "boot: jal schedule; j boot
                     entry: csrrw tp, sscratch, tp; jalr a5; sret
                     sys_exec: ret
                     sys_yield: jal schedule; ret
                     schedule: jal __switch_to; ret
                     __switch_to: sd sp, (a0); ld sp, (a1); ret
                     ret_from_fork: nop; sret
                     start_task: mv sp, a1; sret";

enum Part {
    /// Instructions of the system's file of this number, each a block of its own.
    In(usize, &'static str),
    Task(u64),
}
use Part::{In, Task};

const FIRST_PROCESS: [Part; 4] =
    [Task(1), In(0, "boot schedule __switch_to:0-1"), Task(2), In(0, "__switch_to:2 ret_from_fork:0-1")];
const YIELD: Part = In(0, "entry:0-1 sys_yield schedule __switch_to:0-1");

fn stacks(system: &System, parts: &[Part]) -> Folded {
    let disassemble = |file: usize| {
        let output = Command::new("riscv64-linux-gnu-objdump").arg("-d").arg(&system.options.elfs[file].path).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let profile = system.try_fold(|folder| {
        let lane = folder.lane("core");
        for part in FIRST_PROCESS.iter().chain(parts) {
            let (listing, trace) = match *part {
                In(file, trace) => (disassemble(file), trace),
                Task(identity) => {
                    folder.task(lane, identity);
                    continue;
                }
            };
            for commit in system.commits(trace) {
                let (_, word) = listing.split_once(&format!("{:x}:\t", commit.pc)).unwrap();
                let bytes = &u32::from_str_radix(&word[..8], 16).unwrap().to_le_bytes();
                let block = folder.block(commit.pc, &[Instruction { bytes, cycles: 1, events: &[] }]);
                folder.steps(lane, [Step::Run(block)]);
            }
        }
    });
    folded(&profile.unwrap(), "instructions")
}

#[test]
fn a_program_may_start_where_exec_would_have_returned() {
    let system = System::new().with("vmlinux", KERNEL, LINUX);
    let system = system.with("shell", PROCESS, "prompt: jal exec\n exec: ecall; ret");
    let system = system.with("editor", PROCESS + 8, "edit: li a0, 1; li a1, 2; j edit");
    let stacks = stacks(&system, &[In(1, "prompt exec"), In(0, "entry:0-1 sys_exec entry:2"), In(2, "edit:0-2")]);
    assert_eq!(stacks.get("edit"), Some(&3), "{stacks:#?}");
}

#[test]
fn a_child_takes_no_callers_from_the_task_that_follows_it() {
    let shell = "prompt: jal spawn; nop; j prompt\n spawn: ecall; ret";
    let system = System::new().with("vmlinux", KERNEL, LINUX).with("shell", PROCESS, shell);
    let parent = [In(1, "prompt spawn"), YIELD, Task(3), In(0, "__switch_to:2 ret_from_fork:0-1")];
    let child = [In(1, "spawn:1 prompt:1-2 prompt spawn"), YIELD, Task(1), In(0, "__switch_to:2 schedule:1 boot:1")];
    let stacks = stacks(&system, &parent.into_iter().chain(child).collect::<Vec<_>>());
    assert_eq!(stacks.get("[unknown callers];prompt"), Some(&3), "{stacks:#?}");
}

#[test]
fn a_task_may_be_preempted_before_its_first_instruction() {
    let system = System::new().with("vmlinux", KERNEL, LINUX).with("shell", PROCESS, "prompt: ecall");
    let start = In(0, "__switch_to:2 start_task:0-1");
    let parts = [In(1, "prompt"), YIELD, Task(3), start, YIELD, Task(1), In(0, "__switch_to:2 schedule:1 boot:1")];
    let stacks = stacks(&system, &parts);
    assert_eq!((stacks["boot"], stacks["boot;schedule"]), (2, 2), "{stacks:#?}");
}
