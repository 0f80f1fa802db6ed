use whyslow_trace::fold::{Commit, Mark};
use whyslow_trace::read::Format;

use crate::run::{KERNEL, MEMORY, Run, costs, description, total};
use crate::writers::{self, TRACERV_HEADER, WRITERS, lines};

#[test]
fn every_log_is_recognised_and_read() {
    let mut run = Run::long();
    for writer in &WRITERS {
        for format in [None, Some(writer.format)] {
            run.options.format = format;
            let profile = run.read(writer.write(&run.commits));
            assert!(description(&profile).contains(writer.description), "{}", description(&profile));
            assert_eq!(run.check(&profile, &[&writer.commits(&run)]), "", "{}", writer.description);
            let has_cycles = !["Spike", "commit", "RVFI"].iter().any(|kind| writer.description.contains(kind));
            assert_eq!(profile.metric("cycles").is_some(), has_cycles);
        }
    }
}

#[test]
fn line_ends_and_letter_case_change_nothing() {
    let run = Run::short();
    for writer in &WRITERS {
        let text = writer.write(&run.commits);
        let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        run.expect(wide, &writer.commits(&run));
        for variant in [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            text.replace('\n', "\n\n"),
            text.to_uppercase(),
            format!("\u{feff}{text}"),
            text.trim_end().to_owned(),
        ] {
            run.expect(variant, &writer.commits(&run));
        }
    }
}

#[test]
fn console_output_is_skipped_and_counted() {
    let run = Run::short();
    let noise = ["Hello, world\n", "7 add\n", "123456789 12\n", "\x1b[1mCycle: soon\0\n", "core dumped\n"];
    for writer in &WRITERS {
        let noisy = |(index, &commit)| {
            (writer.line)(commit) + noise.get(index % 40).copied().filter(|_| index > 0).unwrap_or("")
        };
        let text: String = run.commits.iter().enumerate().map(noisy).collect();
        let count = (1..run.commits.len()).filter(|index| index % 40 < noise.len()).count();
        let profile = run.read(writer.header.to_owned() + &text);
        let warnings = run.check(&profile, &[&writer.commits(&run)]);
        assert!(description(&profile).ends_with(&format!("lines skipped: {count})")), "{count} {:?}", profile.run());
        assert!(warnings.starts_with("skipped ") && !warnings.contains('\x1b'), "{warnings}");
    }
}

#[test]
fn a_record_after_unfinished_console_output_is_kept() {
    let run = Run::short();
    let has_a_telling_start =
        |writer: &&writers::Writer| writer.format != Format::Columns && (writer.line)(run.commits[0]).len() != 129;
    for writer in WRITERS.iter().filter(has_a_telling_start) {
        let text = writer.write(&run.commits[..20]) + "Hello" + &lines(&run.commits[20..], writer.line);
        let warnings = run.check(&run.read(text), &[&writer.commits(&run)]);
        assert!(warnings.starts_with("skipped 1 line,"), "{warnings}");
    }
}

#[test]
fn a_long_boot_log_and_an_endless_line_may_come_first() {
    let run = Run::short();
    let boot = "[    0.100000] booting\r\n".repeat(20_000) + &"x".repeat(3 << 20) + "\n";
    let profile = run.read(boot + &lines(&run.commits, writers::tracerv));
    let warnings = run.check(&profile, &[&run.unmarked()]);
    assert_eq!(
        warnings,
        "skipped 20001 lines, cut off or of other output: the first is line 1, `[    0.100000] booting`"
    );
    let text = lines(&run.commits, writers::tracerv).replace('\n', "\r\n") + "oops\r\n";
    let warnings = run.check(&run.read(text), &[&run.unmarked()]);
    assert!(warnings.ends_with(&format!("line {}, `oops`", run.commits.len() + 1)), "{warnings}");
}

#[test]
fn a_line_cut_anywhere_is_skipped_or_read_rightly() {
    let mut run = Run::new(MEMORY, 1, 2);
    run.commits.truncate(run.commits.len() - 2);
    for writer in &WRITERS {
        let (text, commits) = (writer.write(&run.commits), writer.commits(&run));
        let whole = costs(&run.read(&text));
        let last = (writer.line)(*run.commits.last().unwrap());
        for cut in text.len() - last.len() + 1..text.len() {
            let profile = run.read(&text[..cut]);
            if costs(&profile) != whole {
                let warnings = run.check(&profile, &[&commits[..commits.len() - 1]]);
                let is_blank = text[text.len() - last.len()..cut].trim().is_empty();
                assert!(is_blank || warnings.starts_with("skipped 1 line"), "{}: {warnings}", &text[..cut]);
            }
        }
    }
}

#[test]
fn kernel_addresses_are_sign_extended() {
    let run = Run::new(KERNEL, 2, 20);
    run.expect(lines(&run.commits, writers::tracerv), &run.unmarked());
    run.expect(lines(&run.commits, |commit| writers::old_tracerv(0, commit)), &run.unmarked());
    run.expect(writers::tracerv_records(&run.commits, 2, 2, 1 << 63), &run.unmarked());
}

#[test]
fn cores_that_share_a_file_are_kept_apart() {
    let run = Run::long();
    let unmarked = run.unmarked();
    let interleave = |line: fn(usize, Commit) -> String| -> String {
        let pairs = run.commits.iter().enumerate();
        pairs
            .map(|(index, &commit)| line(0, commit) + &if index < 500 { line(3, commit) } else { String::new() })
            .collect()
    };
    let cases: [(String, &[Commit], &str); 4] = [
        (interleave(writers::rocket), &run.commits, "core 3"),
        (interleave(writers::old_tracerv), &unmarked, "core 3"),
        (
            interleave(|hart, it| writers::spike_started(hart, it) + &writers::spike_retired(hart, it)),
            &run.commits,
            "core 3",
        ),
        (interleave(|cpu, commit| writers::gem5(&format!("system.cpu{cpu}"), commit)), &unmarked, "system.cpu3"),
    ];
    for (text, commits, second) in cases {
        let profile = run.read(text);
        assert_eq!(run.check(&profile, &[commits, &commits[..500]]), "");
        assert_eq!(profile.timeline().unwrap().lanes[1], second);
    }
}

#[test]
fn rockets_cycle_count_wraps() {
    let mut run = Run::short();
    for before_the_end in [3, 100] {
        let offset = (1 << 32) - run.commits[run.commits.len() - before_the_end].cycle;
        run.commits.iter_mut().for_each(|commit| commit.cycle += offset);
        run.expect(lines(&run.commits, |commit| writers::rocket(0, commit)), &run.commits);
    }
}

#[test]
fn old_rockets_bubbles_are_no_traps() {
    let run = Run::short();
    let commits = run.unmarked();
    let with_bubbles = |pair: &[Commit]| {
        let bubble = |cycle| writers::rocket(0, Commit { cycle, mark: Mark::Trapped, ..pair[0] });
        (pair[0].cycle + 1..pair[1].cycle).map(bubble).collect::<String>() + &writers::rocket(0, pair[1])
    };
    run.expect(writers::rocket(0, commits[0]) + &commits.windows(2).map(with_bubbles).collect::<String>(), &commits);
}

#[test]
fn a_clock_that_is_reset_loses_no_commits() {
    let run = Run::short();
    let twice = [run.unmarked(), run.unmarked()].concat();
    run.expect(lines(&twice, writers::tracerv), &twice);
}

#[test]
fn spike_tells_of_repeats_after_the_interrupt_that_ends_them() {
    let run = Run::short();
    let [jump, handler] = [6, 0x14].map(|offset| *run.commits.iter().find(|it| it.pc == MEMORY + offset).unwrap());
    let ending = format!(
        "core   0: exception interrupt #7, epc 0x{:016x}\ncore   0: >>>>  handler\ncore   0: Executed 5000 times\n{}",
        jump.pc,
        writers::spike_started(0, handler)
    );
    let started = writers::spike_started(0, jump);
    assert_eq!(total(&run.read(started.clone() + &ending), "instructions"), 5001);
    let both = started + &writers::spike_retired(0, jump).repeat(5000) + &ending;
    assert_eq!(total(&run.read(both), "instructions"), 5001);
}

#[test]
fn an_expanded_instruction_of_ibex_counts_once() {
    let run = Run::short();
    let expanded = |commit: Commit| {
        let part = |cycle| writers::ibex(Commit { cycle, ..commit }).replace('\n', " expand_insn: (0x00112623)\n");
        part(commit.cycle - 1) + &part(commit.cycle)
    };
    run.expect(lines(&run.commits, expanded), &run.unmarked());
}

#[test]
fn gem5s_micro_operations_count_once() {
    let run = Run::short();
    for has_macro_lines in [true, false] {
        let instruction = |Commit { cycle, pc, .. }| {
            let line = |cycle: u64, suffix: &str, rest: &str| {
                format!("{:7}: system.cpu: T0 : {pc:#x}{suffix} : {rest}\n", cycle * 250)
            };
            let first = if has_macro_lines { line(cycle - 1, " @f.1   ", "amoadd_w a0, a1") } else { String::new() };
            first + &line(cycle - 1, " @f.1. 0", "load : MemRead : ") + &line(cycle, ".11", "store : MemWrite : ")
        };
        run.expect(lines(&run.commits, instruction), &run.unmarked());
    }
}

#[test]
fn gem5s_old_style_names_symbols() {
    let run = Run::short();
    let line = |Commit { cycle, pc, .. }| {
        let (name, start) =
            [("handler", 0x14), ("work", 8), ("_start", 0)].into_iter().find(|it| MEMORY + it.1 <= pc).unwrap();
        let offset = if pc == MEMORY + start { String::new() } else { format!("+{}", pc - MEMORY - start) };
        let squashed = format!("{:7}: system.cpu - T0 : @work    : nop : IntAlu : \n", cycle * 500);
        format!("{:7}: system.cpu + T0 : @{name}{offset}    : nop : IntAlu : \n{squashed}", cycle * 500)
    };
    let text = lines(&run.commits, line);
    run.expect(&text, &run.unmarked());
    let warnings = run.check(&run.read(text + "9000000: system.cpu T0 : @gone+4    : nop : \n"), &[&run.unmarked()]);
    assert!(warnings.contains("symbols that the ELFs lack, such as `gone`"), "{warnings}");
}

#[test]
fn gem5s_clock_can_be_given() {
    let mut run = Run::short();
    let text = lines(&run.commits, |commit| writers::gem5("system.cpu", commit));
    let odd = run.read(text.replacen("000:", "001:", 1));
    assert!(odd.run().unwrap().warnings.concat().contains("--ticks-per-cycle"));
    run.options.ticks_per_cycle = Some(250);
    let doubled: Vec<_> = run.unmarked().into_iter().map(|it| Commit { cycle: 2 * it.cycle, ..it }).collect();
    run.expect(text, &doubled);
}

pub const LABELS: &str = "Indent: 1, Start label: main, At cycle: 100
Indent: 2, Start label: f<int, char> at x, At cycle: 110
Indent: 2, End label: f<int, char> at x, End cycle: 140
Indent: 1, End label: main, End cycle: 150
WARN: STACK ZEROED WHEN WE WERE LOOKING FOR LABEL: g, iaddr 0x80000000
WARN: Last instr was
Indent: 1, Start label: g, At cycle: 160
Indent: 1, End label: g, End cycle: 200
";

#[test]
fn both_forms_of_label_log_need_no_elf() {
    let mut run = Run::short();
    run.options.fold.elfs.clear();
    let indented = " Start label: main at 100 cycles.\n  Start label: f<int, char> at x at 110 cycles.
  End label: f<int, char> at x at 140 cycles.\n End label: main at 150 cycles.
 Start label: g at 160 cycles.\n End label: g at 200 cycles.";
    let profile = run.read(TRACERV_HEADER.to_owned() + LABELS);
    assert_eq!(total(&profile, "cycles"), 101);
    let stack = vec![("f<int, char> at x".to_owned(), 0), ("main".to_owned(), 0)];
    assert!(matches!(costs(&profile)[&stack][..], [30 | 31]), "{:?}", costs(&profile));
    assert!(profile.run().unwrap().warnings.concat().contains("STACK ZEROED: 1"));
    assert_eq!(costs(&run.read(indented)), costs(&profile));
    assert_eq!(costs(&run.read(LABELS.trim_end())), costs(&profile));
    assert!(description(&run.read(&LABELS[..LABELS.len() - 2])).contains("lines skipped: 1"));
    run.refuses(lines(&run.commits, writers::tracerv), "name the code that ran with --elf");
}

#[test]
fn what_is_no_trace_is_named() {
    let mut run = Run::short();
    run.refuses("", "it is empty");
    run.refuses(TRACERV_HEADER, "it holds no commits");
    run.refuses("Dear diary,\nnothing ran.\n", "no known trace format (it begins `Dear diary,`)");
    run.refuses(vec![0; 1 << 20], "no known trace format");
    run.refuses("version,1\nlabel,local_cycle,a\n", "put --counters before it");
    assert!(run.try_files(&["/dev/zero".into()]).is_err_and(|error| error.contains("no known trace format")));
    let traces = [run.save("a", WRITERS[0].write(&run.commits)), run.save("b", WRITERS[10].write(&run.commits))];
    assert!(run.try_files(&traces).is_err_and(|error| error.contains("profile them one by one")));
    run.options.format = Some(Format::Ibex);
    run.refuses(WRITERS[0].write(&run.commits), "not in the format ibex");
}
