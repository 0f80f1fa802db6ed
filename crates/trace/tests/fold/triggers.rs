//! `--start` and `--stop`.

use crate::paper::{KERNEL, RAM, System, assert_folded, total, warnings};

/// The two that do nothing are FireSim's markers.
const PROGRAM: &str = "main: nop; addi x0, x1, 0; jal work; addi x0, x2, 0; jal rest; j main
                       work: nop; ret
                       rest: nop; ret";
const LAP: &str = "main:0-2 +10 work:0-1 main:3-4 +20 rest:0-1 main:5 ";

fn triggered(address: u64, start: &str, stop: &str) -> System {
    let mut system = System::new().with("program", address, PROGRAM);
    let parse = |text: &str| (!text.is_empty()).then(|| text.parse().unwrap());
    (system.options.start, system.options.stop) = (parse(start), parse(stop));
    system
}

#[test]
fn each_kind_counts_from_its_start_up_to_its_stop_and_rearms() {
    for (start, stop, expected) in [
        ("func:work", "func:rest", "main 6\n main;work 36"),
        ("pc:0x80000018", "pc:0x8000000c", "main;work 36"),
        ("firesim-start-trigger", "firesim-end-trigger", "main 6\n main;work 36"),
        ("insn:ffffffff00008013", "insn:0x8067/0xffff", "main 6\n main;work 33"),
        ("func:work", "func:work", "main 9\n main;work 24\n main;rest 44"),
        ("", "func:work", "main 3"),
        ("func:rest", "", "main 13\n main;work 24\n main;rest 66"),
    ] {
        let profile = triggered(RAM, start, stop).expect(&LAP.repeat(3), expected);
        assert_eq!(warnings(&profile), "", "{start} {stop}");
    }
}

#[test]
fn cycles_cut_a_wait_in_two() {
    let profile = triggered(RAM, "cycle:108", "cycle:120").expect(LAP, "main;work 7\n main 2\n main;rest 3");
    assert_folded(&profile, "instructions", "main;work 2\n main 2");
}

#[test]
fn a_kernel_address_may_be_cut_to_the_cores_width() {
    triggered(KERNEL, "pc:0xff80200018", "pc:0xffffffff8020000c").expect(LAP, "main;work 12");
}

#[test]
fn a_trigger_that_never_fires_is_told() {
    let profile = triggered(RAM, "cycle:5000", "").profile(LAP);
    assert_eq!(total(&profile, "cycles"), 0);
    assert!(warnings(&profile).contains("--start cycle:5000 never fired"));
    assert!(warnings(&triggered(RAM, "", "pc:0x10").profile(LAP)).contains("counting went on to the end"));
}

#[test]
fn an_unknown_function_names_the_nearest() {
    let error = triggered(RAM, "func:wrok", "").try_commits(&[]).map(drop).unwrap_err();
    assert!(error.contains("no function called wrok (nearest: work"), "{error}");
}
