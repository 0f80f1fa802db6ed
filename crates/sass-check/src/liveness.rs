//! Which places hold a value that the program may still read, through calls and across sections.

use crate::place::{File, Place, Places};
use crate::program::Program;

pub struct Liveness {
    /// Just before each instruction.
    pub before: Vec<Places>,
}

/// Three answers to what is live, so that a call can be stepped over without mixing up its callers.
#[derive(Clone, Copy, Default, PartialEq)]
struct Live {
    /// If nothing were live when this function returns.
    at_least: Places,
    /// If everything were.
    at_most: Places,
    really: Places,
}

impl Live {
    fn map(self, change: impl Fn(Places) -> Places) -> Self {
        Self { at_least: change(self.at_least), at_most: change(self.at_most), really: change(self.really) }
    }

    fn or(self, other: Self) -> Self {
        Self {
            at_least: self.at_least | other.at_least,
            at_most: self.at_most | other.at_most,
            really: self.really | other.really,
        }
    }
}

/// The calling convention's first arguments, of which no function of the driver takes more, and its return address.
fn external_arguments() -> Places {
    Place::new(File::Register, 4).run(12).chain(Place::new(File::Register, 20).run(2)).collect()
}

impl Liveness {
    pub fn of(program: &Program) -> Self {
        let mut live = vec![Live::default(); program.code.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for index in program.reachable().rev() {
                let now = live_before(program, &live, index);
                has_changed |= std::mem::replace(&mut live[index], now) != now;
            }
        }
        let (given, shared) = (given_values(program), shared_by_warp(program));
        let stack_pointer = Places::from_iter([Place::STACK_POINTER]);
        let before = |index: usize| ((live[index].really | stack_pointer) & given[index]) | shared[index];
        Self { before: (0..live.len()).map(before).collect() }
    }
}

fn live_before(program: &Program, live: &[Live], index: usize) -> Live {
    let instruction = &program.code[index];
    let mut after = program.successors[index].iter().fold(Live::default(), |all, &next| all.or(live[next]));
    if let Some(call) = program.calls.get(&index) {
        let on_return = live[call.returns_to];
        for callee in call.callees.iter().map(|&callee| live[callee]) {
            after = after.or(on_return.map(|places| callee.at_least | (callee.at_most & places)));
        }
        if call.may_be_external {
            after = after.or(on_return.map(|places| places | external_arguments()));
        }
    }
    if let Some(callers) = program.callers.get(&index) {
        after.at_most = Places::ALL;
        after.really = callers.iter().fold(after.really, |all, call| all | live[program.calls[call].returns_to].really);
    }
    let (read, replaced) = (instruction.places_read(), instruction.places_replaced());
    after.map(|places| places.without(replaced) | read)
}

/// What may have been written before each instruction. The rest holds nothing, though a guarded write makes it look live.
fn given_values(program: &Program) -> Vec<Places> {
    let mut given = vec![Places::default(); program.code.len()];
    for section in program.sections.iter().filter(|section| !section.tables.is_kernel) {
        given[section.code.start] = Places::ALL;
    }
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for index in program.reachable() {
            let mut after = given[index] | program.code[index].places_written();
            let external = program.calls.get(&index).filter(|call| call.may_be_external);
            if external.is_some() {
                after = after | external_arguments();
            }
            for next in program.followers(index).chain(external.map(|call| call.returns_to)) {
                let merged = given[next] | after;
                has_changed |= std::mem::replace(&mut given[next], merged) != merged;
            }
        }
    }
    given
}

/// Other threads of the warp may be anywhere in the kernel, so all that it uses of what they share is always live.
fn shared_by_warp(program: &Program) -> Vec<Places> {
    let mut shared = vec![Places::default(); program.code.len()];
    for (_, sections) in program.kernels() {
        let code = || sections.iter().flat_map(|section| section.code.clone());
        let accesses = code().flat_map(|index| program.code[index].reads.iter().chain(&program.code[index].writes));
        let used: Places = accesses.map(|access| access.place).filter(|place| place.is_shared_by_warp()).collect();
        code().for_each(|index| shared[index] = shared[index] | used);
    }
    shared
}
