//! Tasks, under the real FreeRTOS and under a switch that uses no trap.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use crate::profiled::{BARE_GCC, Folder, Run, source};
use crate::stepped::record_system;
use crate::tools::{repository, succeed, text_of};
use crate::{IN_RAM, RV32, RV64, VIRT, add_one_cycle_machine, build, number, series, spread, trace};

const OPTIONS: &str = "--worst filter,crunch,update_shared,vTaskDelay";
/// In counts of `mtime`.
const TICK: u64 = 5003;

fn build_rtos(flags: &str) -> Folder {
    let kernel = text_of(&mut Command::new(repository().join("scripts/fetch-freertos")));
    let (folder, kernel) = (Folder::new(), std::path::Path::new(kernel.trim_end()));
    let port = kernel.join("portable/GCC/RISC-V");
    let mut compile =
        folder.command(BARE_GCC, &format!("-O2 -o program --specs=picolibc.specs -nostartfiles {IN_RAM} {flags}"));
    compile.arg("-T").arg(repository().join("bench/programs/support/link.ld")).arg(source("firmware/rtos.c"));
    let chip = port.join("chip_specific_extensions/RISCV_MTIME_CLINT_no_extensions");
    for headers in [source("firmware"), kernel.join("include"), port.clone(), chip] {
        compile.arg("-I").arg(headers);
    }
    compile.args(["tasks.c", "queue.c", "list.c", "portable/MemMang/heap_4.c"].map(|name| kernel.join(name)));
    succeed(compile.args(["port.c", "portASM.S"].map(|name| port.join(name))));
    add_one_cycle_machine(&folder);
    folder
}

/// What lies beneath `function`, wherever that runs.
fn callers<'a>(run: &'a Run, function: &str) -> Vec<&'a str> {
    let callers = run.stacks.keys().filter_map(|stack| stack.strip_suffix(function)?.strip_suffix(';'));
    callers.collect()
}

#[test]
fn freertos_has_a_root_for_each_task_and_each_kind_of_interrupt() {
    for flags in [RV32, RV64] {
        let folder = build_rtos(flags);
        let options = format!(
            "{OPTIONS} --set board.cycles_per_tick=1 --set board.uart_baud=1000000 --until func:done ./program"
        );
        folder.profile(&options);
        fs::write(folder.path("input"), "hello\n").unwrap();
        let input = File::open(folder.path("input")).unwrap();
        let run = folder.read_run(folder.whyslow(&format!("run {options}")).stdin(input).output().unwrap());
        assert_eq!((run.status, run.stdout.as_str()), (0, "hello\n"));

        let roots: BTreeSet<_> = run.stacks.keys().map(|stack| stack.split(';').next().unwrap()).collect();
        let tasks = ["_start", "console", "logger", "prvIdleTask", "sensor", "worker"];
        let others = ["[external interrupt]", "[task #2]", "[timer interrupt]"];
        assert_eq!(Vec::from_iter(roots), [&others[..], &tasks].concat());
        assert_eq!(callers(&run, "filter"), ["sensor"]);
        assert_eq!(callers(&run, "crunch"), ["[task #2];worker", "worker"]);
        let mut laps = ["[task #2];worker;crunch", "worker;crunch"].map(|stack| run.stacks[stack] / 12_000);
        laps.sort_unstable();
        assert_eq!(laps, [3, 4]);
        assert!(callers(&run, "xTaskIncrementTick").iter().all(|it| it.starts_with("[timer") || it.contains("Resume")));

        for (name, count) in [("crunch", 7), ("filter", 20), ("update_shared", 1), ("vTaskDelay", 20)] {
            assert_eq!(series(&run, "functions", name)["count"], count, "{name}");
        }
        // It yields, so the handler of its `ecall` is part of it in both.
        let delay = series(&run, "functions", "vTaskDelay");
        assert_eq!(delay["total"], run.function("vTaskDelay")["total"]["cycles"]);
        assert!(spread(delay)[3] < TICK / 4 && (2 * TICK..3 * TICK).contains(&spread(&delay["elapsed"])[1]), "{delay}");
        let ticks = series(&run, "interrupts", "freertos_risc_v_trap_handler (timer interrupt)");
        assert_eq!(ticks["total"], run.function("[timer interrupt]")["total"]["cycles"]);
        assert!(number(&ticks["count"]).abs_diff(run.total("cycles") / TICK) <= 3, "start-up has no ticks: {ticks}");
        assert_eq!(series(&run, "interrupts", "freertos_risc_v_trap_handler (external interrupt)")["count"], 6);
        assert_eq!(run.report["worst_cases"]["masked"][0]["name"], "update_shared");
        assert_eq!(run.function("[idle]")["self"]["cycles"], run.report["worst_cases"]["idle"]);
    }
}

#[test]
fn a_trace_of_freertos_on_qemu_has_the_same_worst_cases() {
    let folder = build_rtos(RV32);
    record_system(&folder, "riscv32", &format!("{VIRT} -icount shift=7,sleep=off"), Some(folder.address_of("done")));
    let traced = trace(&folder, &format!("--elf program {OPTIONS} trace"));
    let run = folder.profile(&format!("-m one_cycle.toml {OPTIONS} --until func:done ./program"));
    assert_eq!(callers(&traced, "filter"), ["sensor"]);
    // Ticks fall elsewhere, which changes no call's own instructions.
    for name in ["filter", "update_shared", "crunch"] {
        let [found, expected] = [&traced, &run].map(|run| series(run, "functions", name));
        assert_eq!(spread(found), spread(expected), "{name}");
        assert_eq!(number(&found["count"]) + number(&found["unfinished"]), expected["count"], "{name}");
    }
    // Two instructions a lap, and a few around them.
    assert!((12_000..12_010).contains(&spread(series(&traced, "functions", "crunch"))[3]));
    assert!((1400..1420).contains(&number(&run.report["worst_cases"]["longest_masked"])));
    for function in ["update_shared", "xQueueGenericSend"] {
        let [found, expected] = [&traced, &run].map(|run| series(run, "masked", function));
        assert_eq!([&found["detail"], &found["max"]], [&expected["detail"], &expected["max"]], "{function}");
    }
    let [found, expected] = [&traced, &run].map(|run| series(run, "interrupts", "freertos_risc_v_trap_handler"));
    assert_eq!([&found["min"], &found["count"]], [&expected["min"], &expected["count"]]);
}

#[test]
fn tasks_that_switch_by_mret_outside_a_trap_keep_their_stacks() {
    let run = build("yielding.c", RV32).profile("--worst step ./program");
    assert_eq!(callers(&run, "mark"), ["_start;main;step", "second;step"]);
    let step = series(&run, "functions", "step");
    assert_eq!([&step["count"], &step["preempted"], &step["unfinished"]], [19, 19, 1]);
    assert_eq!(spread(step)[0], spread(step)[3]);
}
