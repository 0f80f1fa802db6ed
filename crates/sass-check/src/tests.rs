//! The checker's own rules, against the assembler's and the disassembler's.

#[path = "../tests/sass_check/built.rs"]
mod built;

use std::collections::BTreeSet;

use crate::instruction::Control;
use crate::operands::Access;
use crate::place::{File, Place};
use crate::program::Program;
use crate::{Fault, listing, scoreboards, stalls};
use built::NVDISASM;

/// The columns of a table of life ranges, from its title and the rows of digits that number them.
fn columns(head: &[&str]) -> Vec<(usize, Place)> {
    let mut found = Vec::new();
    let mut start = 0;
    for title in head[0].split('|') {
        let file = [("GPR", File::Register), ("PRED", File::Predicate)].into_iter().find(|file| file.0 == title.trim());
        for column in start..start + title.len() {
            let digits = String::from_iter(head[1..].iter().map(|row| char::from(row.as_bytes()[column])));
            found.extend(
                file.zip(digits.trim().parse().ok()).map(|((_, file), number)| (column, Place::new(file, number))),
            );
        }
        start += title.len() + 1;
    }
    found
}

#[test]
fn operands_are_those_that_nvdisasm_marks() {
    let (mut compared, mut differences) = (0, Vec::new());
    for cubin in [built::forms(), built::calls("-O2"), built::examples()] {
        let program = Program::read(&NVDISASM, &cubin).unwrap();
        let ranges = listing::run(&NVDISASM, &["-c", "-plr", "-lrm", "narrow"], &cubin).unwrap();
        for text in ranges.split("\t.section\t.text.").skip(1) {
            let section = program.section_named(text.split(',').next().unwrap()).unwrap();
            let rows = Vec::from_iter(text.lines().filter_map(|line| line.split_once("// |")));
            let head = Vec::from_iter(rows.iter().take_while(|row| row.0.trim().is_empty()).map(|row| row.1));
            let columns = columns(&head);
            let rows = rows.iter().filter(|row| row.0.trim_start().starts_with("/*"));
            for (index, (_, marks)) in section.code.clone().zip(rows) {
                let instruction = &program.code[index];
                // Its marks for a call stand for the callee, and it marks no predicate of PR.
                if !program.is_reachable[index] || instruction.may_leave() || instruction.text.contains(" PR,") {
                    continue;
                }
                let marked = |signs: &[u8]| {
                    BTreeSet::from_iter(
                        columns.iter().filter(|at| signs.contains(&marks.as_bytes()[at.0])).map(|at| at.1),
                    )
                };
                let ours = |accesses: &[Access]| {
                    BTreeSet::from_iter(
                        accesses.iter().map(|access| access.place).filter(|place| !place.is_shared_by_warp()),
                    )
                };
                compared += 1;
                if (ours(&instruction.reads), ours(&instruction.writes)) != (marked(b"vx"), marked(b"^x")) {
                    differences.push(format!(
                        "{}: reads {:?}, writes {:?}",
                        instruction.text,
                        marked(b"vx"),
                        marked(b"^x")
                    ));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(compared > 4000, "{compared}");
}

/// Weakens a sample of the examples' instructions in turn, and tells what share of the changes `check` notices.
fn share_noticed(weaken: fn(&mut Control) -> bool, check: fn(&Program, &mut Vec<Fault>)) -> f64 {
    let (mut planted, mut noticed) = (0, 0);
    let mut program = Program::read(&NVDISASM, &built::examples()).unwrap();
    for index in Vec::from_iter(program.reachable().step_by(3)) {
        let (control, mut faults) = (program.code[index].control, Vec::new());
        if !program.code[index].may_leave() && weaken(&mut program.code[index].control) {
            check(&program, &mut faults);
            planted += 1;
            noticed += u32::from(!faults.is_empty());
        }
        program.code[index].control = control;
    }
    println!("{noticed} of {planted}");
    f64::from(noticed) / f64::from(planted)
}

// The assembler also waits and stalls where no value needs it, as to pace a pipeline, so neither share is 1.

#[test]
fn nearly_every_wait_of_the_assembler_is_found_necessary() {
    let share = share_noticed(|control| std::mem::take(&mut control.waits) != 0, scoreboards::check);
    assert!(share > 0.9, "{share}");
}

#[test]
fn most_long_stalls_of_the_assembler_are_found_necessary_to_the_cycle() {
    let shorten = |control: &mut Control| {
        control.stall = control.stall.saturating_sub(1);
        control.stall >= 4
    };
    let share = share_noticed(shorten, stalls::check);
    assert!(share > 0.6, "{share}");
}
