//! ELFs that are not of the code that ran.

use whyslow_trace::fold::Commit;

use crate::paper::{RAM, System, folded, warnings};

const PROGRAM: &str = "main: nop; jal a; nop; jal b; nop; jal c; nop; j main
                       a: nop; ret
                       b: nop; ret
                       c: nop; ret";
const LAP: &str = "main:0-1 a:0-1 main:2-3 b:0-1 main:4-5 c:0-1 main:6-7 ";

#[track_caller]
fn assert_refused(system: &System, commits: &[Commit], evidence: &str) {
    let error = system.try_commits(commits).map(drop).unwrap_err();
    assert!(["does not match the trace", evidence, "FILE@ADDRESS"].iter().all(|it| error.contains(it)), "{error}");
}

#[test]
fn other_words_are_shown() {
    let system = System::bare(PROGRAM);
    let commits = system.commits("main:0-7").into_iter().map(|commit| Commit { word: 0x0015_0513, ..commit });
    assert_refused(&system, &commits.collect::<Vec<_>>(), "0x13 at 0x80000000, where the trace has 0x150513");
}

#[test]
fn another_build_shows_in_the_pcs_alone() {
    let commits = System::bare(PROGRAM).commits(&LAP.repeat(20));
    let rebuilt = System::bare(&PROGRAM.replace("main: ", "main: nop; "));
    assert_refused(&rebuilt, &commits, "cannot lead to the PC that follows");
}

#[test]
fn a_file_at_another_address_is_refused_until_that_is_given() {
    let commits = System::bare(PROGRAM).commits(LAP);
    let mut system = System::new().with("program", 0x2000_0000, PROGRAM);
    assert_refused(&system, &commits, "all its PCs are outside");
    system.options.elfs[0].address = Some(RAM);
    assert_eq!(folded(&system.try_commits(&commits).unwrap(), "cycles")["main;b"], 2);
}

#[test]
fn most_pcs_outside_is_a_warning() {
    let profile = System::bare("main: jalr a5; nop").profile("main 0x5000:0-97 main:1");
    assert!(
        warnings(&profile).contains("most PCs (98% of the time) are outside the ELFs, chiefly in [code at 0x5000]")
    );
}

#[test]
fn one_patched_word_is_a_warning() {
    let system = System::bare(&format!("main: {}", "nop; ".repeat(20)));
    let mut commits = system.commits("main:0-19");
    commits.iter_mut().for_each(|commit| commit.word = if commit.pc == RAM + 8 { 0x0015_0513 } else { 0x13 });
    assert!(warnings(&system.try_commits(&commits).unwrap()).contains("in 1 of 20 instructions, first at 0x80000008"));
}
