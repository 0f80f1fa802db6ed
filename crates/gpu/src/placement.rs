//! Decides which handlers run at an instruction, and what they miss. It is the same at both levels.

use std::ops::RangeInclusive;

use whyslow_ptx::{self as ptx, Operand};

use crate::filter::{Filter, Moment};
use crate::ptx::Library;
use crate::site::{Code, Register, Space};

/// What an address is counted from.
#[derive(Clone, Debug, Default)]
pub(crate) enum Base {
    #[default]
    Zero,
    Register(Register),
    Variable(String, ptx::Space),
}

/// What handlers cannot follow in an instruction.
#[derive(Clone, Debug)]
pub(crate) enum Hidden {
    Traffic(&'static str),
    Registers(&'static str),
    Callee(String),
}

/// An instruction, in the terms of the PTX that its handlers are made of.
#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub guard: Option<ptx::Guard>,
    pub base: Base,
    pub offset: i64,
    pub operands: Vec<Register>,
    pub results: Vec<Register>,
    /// For a jump through a table: its index, and for each entry the first with the same target.
    pub table: Option<(Operand, Vec<usize>)>,
    pub ends_thread: bool,
    pub begins_block: bool,
    pub hidden: Vec<Hidden>,
}

/// The instructions that a handler at `index` stands for: the rest of the block, if its moment is a block's.
pub(crate) fn reach(moment: Moment, details: &[Details], index: usize) -> RangeInclusive<usize> {
    let is_of_block = matches!(moment, Moment::Block | Moment::Blockwide);
    index..=index + details[index + 1..].iter().take_while(|next| is_of_block && !next.begins_block).count()
}

/// What is the same for all functions of a module.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub library: &'a Library,
    pub filter: &'a Filter,
    pub architecture: u32,
    pub has_clusters: bool,
}

impl Context<'_> {
    /// Each handler that wants this moment of this instruction, with the instructions that its counts go to.
    pub fn handlers(
        &self,
        (code, details): (&Code, &[Details]),
        moment: Moment,
        index: usize,
        register: Option<&Register>,
    ) -> Vec<(usize, Vec<usize>)> {
        let placements = self.library.declarations.handlers.iter().map(|(_, placement)| placement).enumerate();
        let wanted =
            placements.filter(|(_, placement)| placement.moment == moment).filter_map(|(handler, placement)| {
                let admitted = reach(moment, details, index).filter(|&index| {
                    let admits = |filter: &Filter| filter.admits(code, &code.instructions[index], register);
                    admits(&placement.filter) && admits(self.filter)
                });
                let admitted: Vec<_> = admitted.collect();
                (!admitted.is_empty()).then(|| (handler, if moment == Moment::Block { vec![index] } else { admitted }))
            });
        wanted.collect()
    }

    pub fn note_uncounted(&self, code: &mut Code, details: &[Details]) {
        let (library, chosen) = (self.library, self.filter);
        let placements = || library.declarations.handlers.iter().map(|(_, placement)| placement);
        let filters = || placements().map(|placement| &placement.filter);
        let sees_traffic =
            library.uses("address") || library.uses("shared_address") || filters().any(Filter::seeks_traffic);
        let sees_registers = placements().any(|placement| placement.moment.has_register());
        for (index, details) in details.iter().enumerate() {
            let instruction = &code.instructions[index];
            let admits = |filter: &Filter| filter.admits(code, instruction, None);
            let reason = details.hidden.iter().find_map(|hidden| match hidden {
                // No filter for loads or stores admits a copy, which is both.
                Hidden::Traffic(reason) => {
                    (sees_traffic && chosen.admits_line_of(code, instruction)).then(|| (*reason).to_owned())
                }
                Hidden::Registers(reason) => (sees_registers && admits(chosen)).then(|| (*reason).to_owned()),
                Hidden::Callee(name) => admits(chosen).then(|| format!("the inside of {name}")),
            });
            let lacks_space = |filter: &Filter| !admits(filter) && filter.admits_in_some_space(code, instruction);
            let is_handled = || filters().any(|filter| filter.seeks_traffic() && admits(filter));
            let is_missed = instruction.space == Space::Generic
                && (lacks_space(chosen) || (admits(chosen) && filters().any(lacks_space) && !is_handled()));
            code.instructions[index].uncounted =
                reason.or_else(|| is_missed.then(|| "a generic access, which needs space=generic".to_owned()));
        }
    }
}
