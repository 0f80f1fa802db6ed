//! A reuse flag keeps an operand in a cache for a later instruction. The cache sees neither writes nor branches.

use crate::program::Program;
use crate::{Fault, Kind};

pub fn check(program: &Program, faults: &mut Vec<Fault>) {
    for index in program.reachable().filter(|&index| program.code[index].control.reuse != 0) {
        for kept in program.code[index].reads.iter().filter(|access| access.is_reused).map(|access| access.place) {
            let is_user = |&later: &usize| later > index && program.code[later].places_read().has(kept);
            let before_use = (index..program.code.len()).take_while(|later| !is_user(later));
            let mut spoilers =
                before_use.filter(|&at| program.code[at].may_leave() || program.code[at].writes_to(kept));
            if let Some(spoiler) = spoilers.next() {
                let sentence = format!("keeps {kept} for reuse, but {} comes before any use", program.quote(spoiler));
                faults.push(program.fault(Kind::Reuse, index, sentence));
            }
        }
    }
}
