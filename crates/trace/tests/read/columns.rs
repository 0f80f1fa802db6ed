use whyslow_trace::fold::Commit;

use crate::run::{MEMORY, Run};
use crate::writers::lines;

#[test]
fn columns_read_alike_however_they_are_saved() {
    let run = Run::short();
    type Row = fn(Commit) -> String;
    let styles: [(&str, Row); 20] = [
        ("", |it| format!("{:>12}   {:X}  \n", it.cycle, it.pc)),
        ("", |it| format!("{}, {:#x}, {:x}\n", it.cycle, it.pc, it.word)),
        ("", |it| format!("{}: {:x} {:08x} addi a0, a0, 1\n", it.cycle, it.pc, it.word)),
        ("", |it| format!("{} {:x} addi a0, a0, 1\n", it.cycle, it.pc)),
        ("# cycle pc\n", |it| format!("{},{:x}\n", it.cycle, it.pc)),
        ("when;where\n", |it| format!("{};{:x};;\n;;;\n", it.cycle, it.pc)),
        ("Cycle count, PC trace\n\nCycle;PC (hex);Instruction\n", |it| {
            format!("{};{:x};{:x}\n", it.cycle, it.pc, it.word)
        }),
        ("\"cycle\",\"pc\"\n", |it| format!("\"{}\",\"{:x}\"\n", it.cycle, it.pc)),
        ("sep=,\nINSN,PC,CYCLE\n", |it| format!("{:x},{:x},{}\n", it.word, it.pc, it.cycle)),
        ("time cycle priv pc\n", |it| format!("{}ns {} M {:x}\n", 10 * it.cycle, it.cycle, it.pc)),
        (",note,pc,cycle\n", |it| format!("7,\"a, \"\"b\"\"\",{:x},{}\n", it.pc, it.cycle)),
        (",,cycle,,pc\n", |it| format!(",,{},,{:x}\n", it.cycle, it.pc)),
        ("cycle\tpc\tinstruction\n", |it| format!("{}\t{:x}\tadd\x20a0, a0, a1\n", it.cycle, it.pc)),
        ("cycle,pc\n", |it| format!("{}.0,{:x}\n", it.cycle, it.pc)),
        ("cycle,pc\n", |it| match it.cycle {
            ..1000 => format!("{},{:x}\n", it.cycle, it.pc),
            _ => format!("\"{},{:03}\",{:x}\n", it.cycle / 1000, it.cycle % 1000, it.pc),
        }),
        ("cycle;pc\n", |it| format!("{}\u{a0}{:03};{:x}\n", it.cycle / 1000, it.cycle % 1000, it.pc)),
        ("# cycle, pc\n", |it| format!("{} {:x}\n", it.cycle, it.pc)),
        ("cycle valid pc\n", |it| format!("{0} 0 0\n{0} 1 {1:x}\n", it.cycle, it.pc)),
        ("cycle,commit_pc,commit_valid\n", |it| format!("{0},0,0\n{0},{1:x},1\n", it.cycle, it.pc)),
        ("time,cycle,rvfi_pc_rdata\n", |it| format!("{},{},{:x}\n", 10 * it.cycle, it.cycle, it.pc)),
    ];
    for (header, row) in styles {
        run.expect(header.to_owned() + &lines(&run.commits, row), &run.unmarked());
    }
}

#[test]
fn the_words_of_a_title_are_no_columns() {
    let run = Run::short();
    let rows = lines(&run.commits, |it| format!("{} {:x} {:08x}\n", it.cycle, it.pc, it.word));
    let titles = [
        "Cycle and PC trace",
        "Cycle Count  PC  Instruction",
        "# clock cycle, pc, instruction",
        "Cycle (dec) PC (hex) Insn (hex)",
        "# format: cycle pc insn",
    ];
    for title in titles {
        run.expect(format!("{title}\n{rows}"), &run.unmarked());
    }
}

#[test]
fn two_numbers_that_the_program_prints_last_are_no_commit() {
    let run = Run::short();
    let commits = run.unmarked();
    let text = lines(&commits, |it| format!("{} {:x}\n", it.cycle, it.pc)) + "5000000 6765\n5000001 10946\n";
    assert!(run.check(&run.read(text), &[&commits]).contains("skipped 2 lines"));
}

#[test]
fn a_column_can_name_the_core() {
    let run = Run::short();
    let commits = run.unmarked();
    let text = lines(&commits, |it| format!("0,{0},{1:x}\n1,{0},{1:x}\n", it.cycle, it.pc));
    assert_eq!(run.check(&run.read(format!("core_id,cycle,pc\n{text}")), &[&commits, &commits]), "");
}

#[test]
fn a_few_rows_are_enough() {
    let run = Run::new(MEMORY, 1, 1);
    let commits = &run.unmarked()[..2];
    run.expect(lines(commits, crate::writers::columns), commits);
}

#[test]
fn an_address_that_a_spreadsheet_took_for_a_number_is_skipped() {
    let run = Run::short();
    let commits = run.unmarked();
    let text = lines(&commits, |it| format!("{},{:x}\n", it.cycle, it.pc)) + "999999,8.00E+09\n";
    assert!(run.check(&run.read(text), &[&commits]).contains("`999999,8.00E+09`"));
}

#[test]
fn a_table_without_usable_cycles_says_so() {
    let run = Run::short();
    let table = |header: &str, row: fn(Commit) -> String| header.to_owned() + &lines(&run.commits, row);
    run.refuses(table("pc,instruction\n", |it| format!("{:x},{:x}\n", it.pc, it.word)), "names no `cycle` column");
    run.refuses(table("cycle,pc,insn\n", |it| format!(",{:x},{:x}\n", it.pc, it.word)), "lack a whole decimal cycle");
    run.refuses(table("cycle,pc\n", |it| format!("1.2E+07,{:x}\n", it.pc)), "such as `1.2E+07,");
    run.refuses("cycle,pc\n", "holds no commits");
}
