//! `--until`.

use crate::profiled::{Folder, LINUX_GCC};
use crate::{RV32, assert_refused, build, number, series};

#[test]
fn each_kind_of_trigger_ends_the_run_before_its_instruction() {
    let folder = build("paper.S", RV32);
    let address = format!("pc:{:#x}", folder.address_of("critical"));
    // `csrrci` with any operands is first used there.
    let runs = ["func:critical", &address, "insn:0x7073/0x707f"]
        .map(|trigger| folder.profile(&format!("-m one_cycle.toml --until {trigger} ./program")));
    for run in runs {
        run.assert_ends(0, &["Ended: at --until"]);
        assert_eq!(run.total("cycles"), 9 + 40_400 + 200 * 5 + 2 * (2 + 6) + 25 + 2);
    }
    // Blocks have up to three instructions there.
    let run = folder.profile("-m one_cycle.toml --until cycle:30000 --worst _start ./program");
    assert!((30_000..30_003).contains(&run.total("cycles")));
    assert_eq!(series(&run, "functions", "_start")["longest_unfinished"], run.total("cycles"));
    run.assert_ends(0, &["1 not seen to end, one after 30,00"]);
}

#[test]
fn nothing_happens_after_it_even_if_counting_would_start() {
    let folder = build("devices.c", RV32);
    let run = folder.profile("--until func:on_test --start insn:0/0 ./program");
    assert_eq!((run.status, run.stdout.as_str()), (0, ""));
    assert!(run.stacks.keys().all(|stack| !stack.contains("on_test")), "{:?}", run.stacks);
}

#[test]
fn a_cycle_within_a_sleep_cuts_it() {
    let flags = format!("{RV32} -ffreestanding -nostdlib {}", crate::IN_RAM);
    let folder = Folder::build(crate::BARE_GCC, "board/interrupts.c", &flags);
    // The program sleeps for most of each 10,000 cycles from 100,000 on. So the run also ends during the graph's warm-up.
    let run = folder.profile("--start cycle:112000 --until cycle:117000 ./program");
    assert_eq!([run.total("cycles"), number(&run.report["worst_cases"]["idle"])], [5000; 2]);
}

#[test]
fn it_ends_a_linux_program() {
    let compilers = [LINUX_GCC].into_iter().chain(cfg!(target_arch = "x86_64").then_some("gcc"));
    for compiler in compilers {
        let folder = Folder::build(compiler, "firmware/threads.c", "-static -pthread");
        let run = folder.profile_once("--until func:fork ./program");
        assert_eq!((run.status, &run.function("work")["calls"]), (0, &6.into()), "{compiler}");
    }
}

#[test]
fn a_trigger_that_cannot_fire_is_told() {
    let folder = build("paper.S", RV32);
    assert_refused(&folder, "run --until func:nets ./program", &["no function called nets", "nest"]);
    folder.profile("--until cycle:9000000 ./program").assert_ends(0, &["--until cycle:9000000 never fired"]);
}
