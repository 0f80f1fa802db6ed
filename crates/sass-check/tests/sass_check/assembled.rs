//! The assembler's own output passes, and fails once a fault is planted in it.

use whyslow_sass_check::{Kind, Original, check, hazards};

use crate::built::{self, NVDISASM};
use crate::mutant::*;
use crate::verdicts::{assert_caught, assert_clean};

#[test]
fn rare_forms_and_calls_pass() {
    for (name, cubin) in [("forms", built::forms()), ("calls", built::calls("-O2")), ("debug", built::calls("-G"))] {
        let verdict = check(&NVDISASM, &cubin, &cubin, false);
        assert_clean(name, &verdict.faults);
        assert_eq!(verdict.displaced, 0);
    }
}

#[test]
fn examples_pass() {
    assert_clean("examples", &hazards(&NVDISASM, &built::examples()));
}

#[test]
fn what_nvdisasm_refuses_is_unreadable() {
    let mut mutant = Mutant::new(&built::calls("-O2"), "calls");
    assert_caught(&hazards(&NVDISASM, &mutant.bytes[..100]), Kind::Unreadable, &["nvdisasm says"]);
    mutant.replace(3, u128::MAX);
    assert_caught(&hazards(&NVDISASM, &mutant.bytes), Kind::Unreadable, &["nvdisasm"]);
}

#[test]
fn scoreboard_hazards_are_caught() {
    let spills = Mutant::new(&built::forms(), "spills");
    let caught = |plant: &dyn Fn(&mut Mutant), phrases: &[&str]| {
        let mut mutant = spills.clone();
        plant(&mut mutant);
        assert_caught(&hazards(&NVDISASM, &mutant.bytes), Kind::Scoreboard, phrases);
    };
    // Read after write.
    caught(&|code| code.set(code.find(0, "IADD3 R1, R1"), WAITS, 0), &["reads R1, which \"LDC R1"]);
    // Write after write: the load of the stack pointer is still under way.
    caught(&|code| code.set(code.find(0, "S2R"), RESULT, 1), &["writes R1, which \"LDC R1"]);
    // Write after read, by stores that now have no read barrier.
    let unguard_stores = |code: &mut Mutant| {
        for index in 0..code.texts.len() {
            if code.texts[index].starts_with("STL") {
                code.set(index, READ_SCOREBOARD, NO_SCOREBOARD);
            }
        }
    };
    caught(&unguard_stores, &["may still read"]);
    // A load whose result nothing can wait for.
    caught(&|code| code.set(code.find(0, "LDG"), WRITE_SCOREBOARD, NO_SCOREBOARD), &["which \"LDG"]);
}

#[test]
fn hazards_are_followed_round_loops_and_through_jumps_and_returns() {
    let mut looping = Mutant::new(&built::forms(), "warp_groups");
    // A load that nothing awaits now goes to a register that the next round writes.
    let (last, load) = (looping.find(0, "WARPGROUP.DEPBAR"), looping.find(0, "LDC.64 R4"));
    looping.replace(last, looping.bits(load));
    looping.set(last, RESULT, 6);
    looping.set(last, WRITE_SCOREBOARD, 5);
    // It has also taken the place of the wait for the matrix product.
    let phrases = ["writes R6, which \"LDC.64 R6", "reads R24, which \"HGMMA"];
    assert_caught(&hazards(&NVDISASM, &looping.bytes), Kind::Scoreboard, &phrases);

    let mut jumping = Mutant::new(&built::forms(), "jumps");
    jumping.set(jumping.find(0, "POPC"), WRITE_SCOREBOARD, NO_SCOREBOARD);
    assert_caught(&hazards(&NVDISASM, &jumping.bytes), Kind::Scoreboard, &["\"STG", "which \"POPC"]);

    let mut callee = Mutant::new(&built::calls("-G"), "paths");
    let restore = callee.texts.iter().rposition(|text| text.starts_with("LDL")).unwrap();
    callee.set(restore, WRITE_SCOREBOARD, 5);
    assert_caught(&hazards(&NVDISASM, &callee.bytes), Kind::Scoreboard, &["calls+"]);
}

#[test]
fn stall_hazards_are_caught() {
    let mut mutant = Mutant::new(&built::forms(), "warp_groups");
    for (producer, stall) in [("IMAD.U32 R7", 4), ("R2UR UR11", 11), ("UIADD3 UR4, UP0", 3), ("UTMALDG", 1)] {
        mutant.set(mutant.find(0, producer), STALL, stall);
    }
    let phrases =
        ["reads R7 4 cycles", "reads UR11 11 cycles", "reads UP0 3 cycles", "before that holds its scoreboard"];
    assert_caught(&hazards(&NVDISASM, &mutant.bytes), Kind::Stall, &phrases);

    let mut mutant = Mutant::new(&built::forms(), "atomics");
    mutant.set(mutant.find(0, "ISETP.EQ.U32.AND P0, PT, R9"), STALL, 12);
    assert_caught(&hazards(&NVDISASM, &mutant.bytes), Kind::Stall, &["reads P0 12 cycles"]);
}

#[test]
fn a_stale_reuse_flag_is_caught() {
    let mut mutant = Mutant::new(&built::forms(), "warp_groups");
    let counter = mutant.find(0, "VIADD R0, R0");
    mutant.set(counter, KEEPS_WARP, 1);
    mutant.set(counter, REUSE, 1);
    assert_caught(&hazards(&NVDISASM, &mutant.bytes), Kind::Reuse, &["keeps R0"]);
}

#[test]
fn one_register_too_few_is_caught() {
    for (cubin, kernel) in [(built::forms(), "spills"), (built::calls("-O2"), "calls")] {
        let mut mutant = Mutant::new(&cubin, kernel);
        mutant.change_figure(REGISTER_COUNT, |count| count - 1);
        assert_caught(&hazards(&NVDISASM, &mutant.bytes), Kind::Registers, &["two reserved"]);
    }
}

#[test]
fn changes_to_code_and_tables_are_caught() {
    let cubin = built::forms();
    let original = Original::read(&NVDISASM, &cubin).unwrap();
    let caught =
        |mutant: &Mutant, kind, phrase| assert_caught(&original.check(&mutant.bytes, false).faults, kind, &[phrase]);
    let spills = Mutant::new(&cubin, "spills");

    let mut swapped = spills.clone();
    let first = swapped.find(0, "ULDC");
    swapped.replace(first, spills.bits(first + 1));
    swapped.replace(first + 1, spills.bits(first));
    caught(&swapped, Kind::Order, "\"ULDC");

    let mut changed = spills.clone();
    changed.set(changed.find(0, "VIADD"), FIRST_OPERAND, 255);
    caught(&changed, Kind::Order, "\"VIADD");

    let mut shrunk = spills.clone();
    shrunk.change_figure(STACK_SIZE, |bytes| bytes - 4);
    caught(&shrunk, Kind::Stack, "bytes of stack");

    let mut misplaced = spills;
    misplaced.change_list(EXITS, |offset| offset - 16);
    caught(&misplaced, Kind::Attribute, "is no EXIT");

    let mut short = Mutant::new(&cubin, "jumps");
    short.change_word_of_list(INDIRECT_BRANCHES, 3, |target| target + 16);
    caught(&short, Kind::Attribute, "INDIRECT_BRANCH");

    for (kernel, code, name) in LISTS {
        let mut misplaced = Mutant::new(&cubin, kernel);
        misplaced.change_list(code, |offset| offset + 16);
        caught(&misplaced, Kind::Attribute, name);
    }
}

#[test]
fn a_misplaced_relocation_is_caught() {
    let cubin = built::calls("-G");
    let mut mutant = Mutant::new(&cubin, "calls");
    let low_half = mutant.find(0, "32@lo((calls");
    mutant.move_relocation(low_half, mutant.find(0, "MOV R5, 0x3"));
    let faults = check(&NVDISASM, &cubin, &mutant.bytes, false).faults;
    assert_caught(&faults, Kind::Relocation, &["has lost its relocation to calls", "belongs elsewhere"]);
}
