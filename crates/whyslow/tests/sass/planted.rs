//! Mistakes that a rewriter could make, planted in its output. The checker must name each.

use whyslow_sass_check::{Kind, Original};

use crate::built::{self, NVDISASM};
use crate::mutant::*;
use crate::verdicts::{assert_caught, assert_clean};
use crate::{awkward, rewrite};

const GUARD: Field = (12, 3);
const OFFSET: Field = (40, 24);
const DATA: Field = (32, 8);
const PREDICATE_RESULT: Field = (81, 3);
const PREDICATE_MASK: Field = (32, 8);
const BARRIER: Field = (16, 4);
/// The low bits of a branch's distance, in words.
const DISTANCE: Field = (16, 8);
const OPERATION: Field = (0, 105);
const NOP: u128 = 0x7918;

struct Scene {
    original: Original,
    before: Mutant,
    after: Mutant,
}

impl Scene {
    fn new(cubin: &[u8], kernel: &str, instrument: &str) -> Self {
        let rewritten = rewrite(cubin, &[kernel], instrument, 1024).remove(0);
        let original = Original::read(&NVDISASM, cubin).unwrap();
        assert_clean(kernel, &original.check(&rewritten, instrument == "everything").faults);
        Self { original, before: Mutant::new(cubin, kernel), after: Mutant::new(&rewritten, kernel) }
    }

    /// The first such instruction in the trampolines.
    #[track_caller]
    fn appended(&self, part: &str) -> usize {
        self.after.find(self.before.texts.len(), part)
    }

    fn plant(&self, change: impl FnOnce(&mut Mutant)) -> Vec<u8> {
        let mut mutant = self.after.clone();
        change(&mut mutant);
        mutant.bytes
    }

    #[track_caller]
    fn catches(&self, kind: Kind, phrase: &str, change: impl FnOnce(&mut Mutant)) {
        assert_caught(&self.original.check(&self.plant(change), false).faults, kind, &[phrase]);
    }

    /// For a mistake that has further consequences.
    #[track_caller]
    fn catches_among_others(&self, may_overwrite: bool, kind: Kind, phrase: &str, change: impl FnOnce(&mut Mutant)) {
        let mut faults = self.original.check(&self.plant(change), may_overwrite).faults;
        faults.retain(|fault| fault.kind == kind);
        assert_caught(&faults, kind, &[phrase]);
    }
}

#[test]
fn mistakes_with_spills() {
    let scene = Scene::new(&awkward(), "crowded", "memory");
    let (spill, reload) = (scene.appended("STL [R1+-0x4]"), scene.appended(", [R1+-0x4]"));
    let lost = format!("has lost R{}", scene.after.get(spill, DATA));
    scene.catches(Kind::Clobbered, &lost, |code| code.set(reload, OPERATION, NOP));
    scene.catches(Kind::Clobbered, &lost, |code| code.set(reload, OFFSET, code.get(reload, OFFSET) - 4));
    scene.catches_among_others(false, Kind::Stack, "into the program's frame", |code| code.set(spill, OFFSET, 0));
    scene.catches(Kind::Stack, "bytes of stack", |code| code.change_figure(STACK_SIZE, |bytes| bytes - 16));
    scene.catches(Kind::Registers, "two reserved", |code| code.change_figure(REGISTER_COUNT, |count| count - 1));

    // The store may not have read its register when the handler writes it.
    scene.catches(Kind::Scoreboard, "may still read", |code| {
        (spill..reload).for_each(|index| code.set(index, WAITS, 0));
    });
    let last_reload = (reload..).take_while(|&index| scene.after.texts[index].starts_with("LDL")).last().unwrap();
    scene.catches(Kind::Scoreboard, "which \"LDL", |code| code.set(last_reload, WRITE_SCOREBOARD, NO_SCOREBOARD));
    let vote = scene.after.find(spill, "MATCH") + 1;
    scene.catches(Kind::Stall, "cycles after \"LOP3", |code| code.set(vote, STALL, 3));

    // The program's descriptor and stack pointer, in place of what the handler may use.
    let descriptor = scene.after.find(spill, "ULDC.64");
    scene.catches(Kind::Clobbered, "has lost UR4", |code| code.set(descriptor, RESULT, 4));
    let scratch = scene.after.find(reload, "POPC");
    scene.catches_among_others(false, Kind::Clobbered, "has lost R1", |code| code.set(scratch, RESULT, 1));
}

#[test]
fn mistakes_with_predicates_and_barriers() {
    let scene = Scene::new(&awkward(), "many_predicates", "memory");
    let restore = scene.after.find(scene.appended("P2R"), "R2P");
    let mask = scene.after.get(restore, PREDICATE_MASK);
    let lost = format!("has lost P{}", mask.trailing_zeros());
    scene.catches(Kind::Clobbered, &lost, |code| code.set(restore, PREDICATE_MASK, mask & (mask - 1)));
    let scratch = scene.after.find(restore, "LOP3.LUT P");
    let guard = scene.after.get(scene.after.find(scratch, " LDG"), GUARD);
    scene.catches_among_others(false, Kind::Clobbered, "has lost P", |code| {
        code.set(scratch, PREDICATE_RESULT, guard);
    });

    let scene = Scene::new(&awkward(), "pointers", "everything");
    let (own, handler) = (scene.before.find(0, "BSSY"), scene.appended("BSSY"));
    let barrier = scene.before.get(own, BARRIER);
    let lost = format!("has lost B{barrier}");
    scene.catches_among_others(true, Kind::Clobbered, &lost, |code| code.set(handler, BARRIER, barrier));
    // This handler writes its instruction's operands, which it may do only with leave.
    scene.catches(Kind::Clobbered, "has lost R", |_| ());
    let store = scene.appended("STL.U8");
    scene.catches_among_others(true, Kind::Stack, "other than by the program's stack pointer", |code| {
        code.set(store, FIRST_OPERAND, 255);
    });
}

#[test]
fn mistakes_of_order() {
    let scene = Scene::new(&built::forms(), "warp_groups", "empty");
    let slot = scene.before.find(0, "VIADD R0, R0");
    let (moved, branch) = (scene.appended("VIADD R0, R0"), scene.appended("@!P0 BRA"));
    scene.catches(Kind::Order, "is neither here nor", |code| code.set(moved, OPERATION, NOP));
    scene.catches(Kind::Order, "\"VIADD R0", |code| code.set(moved, FIRST_OPERAND, 2));
    // A relative target, copied as it was.
    let unmoved = scene.before.bits(scene.before.find(0, "@!P0 BRA"));
    scene.catches_among_others(false, Kind::Order, "\"@!P0 BRA", |code| code.replace(branch, unmoved));
    // A slot that leads to the next instruction's trampoline.
    scene.catches_among_others(false, Kind::Order, "\"VIADD R0", |code| {
        code.set(slot, DISTANCE, (code.get(slot, DISTANCE) + 4) % 256);
    });

    let scene = Scene::new(&awkward(), "stack", "memory");
    let back = scene.after.find(scene.appended("LDG"), "BRA");
    scene.catches_among_others(false, Kind::Order, "goes on at", |code| {
        code.set(back, DISTANCE, code.get(back, DISTANCE) ^ 4)
    });

    // A reuse flag that was left on the instruction before a slot.
    let is_before_slot = |&index: &usize| {
        let is_branch = |index: usize| scene.after.texts[index].starts_with("BRA");
        scene.before.get(index, REUSE) != 0 && !is_branch(index) && is_branch(index + 1)
    };
    let flagged = (0..scene.before.texts.len()).find(is_before_slot).unwrap();
    scene.catches(Kind::Reuse, "for reuse, but \"BRA", |code| {
        code.set(flagged, KEEPS_WARP, 1);
        code.set(flagged, REUSE, scene.before.get(flagged, REUSE));
    });
}

#[test]
fn tables_that_did_not_follow() {
    let forms = built::forms();
    let clusters = [(EXITS, "EXIT_INSTR"), (0x31, "INT_WARP_WIDE"), (0x39, "MBARRIER")];
    for (kernel, lists) in [("clusters", &clusters[..]), ("oddities", &[(0x28, "COOP_GROUP")])] {
        let scene = Scene::new(&forms, kernel, "empty");
        for &(list, name) in lists {
            scene.catches(Kind::Attribute, name, |code| code.change_list(list, |_| scene.before.first_in_list(list)));
        }
    }

    let scene = Scene::new(&built::calls("-G"), "calls", "empty");
    let (moved, other) = (scene.appended("32@lo((calls"), scene.appended("MOV R5, 0x3"));
    scene.catches(Kind::Relocation, "has lost its relocation", |code| code.move_relocation(moved, other));
}
