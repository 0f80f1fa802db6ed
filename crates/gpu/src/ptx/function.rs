//! Writes the handlers of one function into it.

use std::ops::Range;

use whyslow_ptx::{Function, Guard, Statement};

use super::blanks::Site;
use super::describe::Described;
use super::inline::{Inliner, statements};
use super::template::BLANK;
use crate::filter::Moment;
use crate::placement::{Base, Context, Details};
use crate::site::{Classes, Code, Register, Slot};

/// Returns the function's description, and the first word of the counters that it leaves free.
pub(super) fn instrument(
    function: &mut Function,
    described: Described,
    context: &Context,
    inliner: Inliner,
) -> (Code, usize) {
    let Described { mut code, details, calls, named_labels } = described;
    let count = details.len();
    let mut placer = Placer { context, code: &code, details: &details, inliner, slots: Vec::new() };
    let entry = if function.is_kernel && count > 0 { placer.at_entry() } else { Vec::new() };
    let (mut before, mut after) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    let mut calls = calls.into_iter().peekable();
    let mut next = 0;
    while next < count {
        let group = calls.next_if(|call| call.start == next).unwrap_or(next..next + 1);
        (before[group.start], after[group.end - 1]) = placer.around(group.clone());
        next = group.end;
    }
    let Placer { inliner, slots, .. } = placer;
    let words = inliner.words;
    let mut body = inliner.into_prologue();
    body.extend(entry);
    // The debug sections name the labels of the original kernel, which must stay the only ones.
    let keeps_label = |label: &str| !function.is_kernel || named_labels.contains(label);
    let old = function.body.take().unwrap_or_default();
    weave(old, &mut before.into_iter().zip(after), &keeps_label, &mut body);
    function.body = Some(body);
    code.slots = slots;
    context.note_uncounted(&mut code, &details);
    (code, words)
}

fn weave(
    old: Vec<Statement>,
    insertions: &mut impl Iterator<Item = (Vec<Statement>, Vec<Statement>)>,
    keeps_label: &impl Fn(&str) -> bool,
    new: &mut Vec<Statement>,
) {
    for statement in old {
        match statement {
            Statement::Instruction(_) => {
                let (before, after) = insertions.next().unwrap_or_default();
                new.extend(before.into_iter().chain([statement]).chain(after));
            }
            Statement::Scope(inner) => {
                let mut scope = Vec::new();
                weave(inner, insertions, keeps_label, &mut scope);
                new.push(Statement::Scope(scope));
            }
            Statement::Label(label) if !keeps_label(&label) => {}
            _ => new.push(statement),
        }
    }
}

struct Placer<'a> {
    context: &'a Context<'a>,
    code: &'a Code,
    details: &'a [Details],
    inliner: Inliner<'a>,
    slots: Vec<Slot>,
}

impl<'a> Placer<'a> {
    fn at_entry(&mut self) -> Vec<Statement> {
        let mut code = Vec::new();
        self.run(Moment::Entry, 0, &Details::default(), None, &mut code);
        code
    }

    /// The code before and after one instruction, or one whole call.
    fn around(&mut self, group: Range<usize>) -> (Vec<Statement>, Vec<Statement>) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for index in group.clone() {
            let details = &self.details[index];
            if details.begins_block {
                self.inliner.begin_block();
                self.run(Moment::Block, index, details, None, &mut before);
                self.run(Moment::Blockwide, index, details, None, &mut before);
            }
            for operand in details.operands.iter().enumerate() {
                self.run(Moment::Operand, index, details, Some(operand), &mut before);
            }
            self.run(Moment::Before, index, details, None, &mut before);
            if details.ends_thread {
                self.run(Moment::Exit, index, details, None, &mut before);
            }
        }
        let classes = |index: usize| self.code.instructions[index].classes;
        if group.clone().any(|index| classes(index).has(Classes::ENDS_BLOCK)) {
            self.inliner.begin_block();
        }
        for index in group {
            if classes(index).has(Classes::CONTROL) && !classes(index).has(Classes::CALL) {
                continue;
            }
            let (details, saving) = as_it_was(&self.details[index]);
            let length = after.len();
            for result in details.results.iter().enumerate() {
                self.run(Moment::Result, index, &details, Some(result), &mut after);
            }
            self.run(Moment::After, index, &details, None, &mut after);
            if after.len() > length {
                before.extend(statements(&saving));
            }
        }
        (before, after)
    }

    /// Adds a copy of each handler that wants this moment of this instruction.
    fn run(
        &mut self,
        moment: Moment,
        index: usize,
        details: &Details,
        register: Option<(usize, &Register)>,
        out: &mut Vec<Statement>,
    ) {
        let Context { architecture, has_clusters, .. } = *self.context;
        let code = self.code;
        for (handler, instructions) in
            self.context.handlers((code, self.details), moment, index, register.map(|it| it.1))
        {
            // Only the threads that really end run an exit handler.
            let condition = details.guard.as_ref().filter(|_| moment == Moment::Exit);
            let unguarded = condition.map(|_| Details { guard: None, ..details.clone() });
            let details = unguarded.as_ref().unwrap_or(details);
            let site = Site { code, index, details, register, architecture, has_clusters, shares_copy: false };
            let copy = self.inliner.copy(handler, &site, condition);
            out.extend(copy.code);
            self.slots.extend(copy.slots.into_iter().map(|(store, offset)| Slot {
                store,
                offset,
                instructions: instructions.clone(),
                register: register.map(|(_, register)| register.clone()),
            }));
        }
    }
}

/// An instruction may overwrite its own guard or address. This returns its details in terms of copies of those, and
/// the code that makes the copies.
fn as_it_was(details: &Details) -> (Details, String) {
    let (mut old, mut saving) = (details.clone(), String::new());
    let mut save = |name: &mut String, ty: &str, copy: &str| {
        if details.results.iter().any(|result| result.name == *name) {
            saving += &format!("mov.{ty} #{copy}, {name};");
            *name = format!("{BLANK}{copy}");
        }
    };
    if let Some(Guard { predicate, .. }) = &mut old.guard {
        save(predicate, "pred", "old_guard");
    }
    if let Base::Register(Register { name, bits: bits @ (32 | 64) }) = &mut old.base {
        save(name, &format!("b{bits}"), &format!("old_base{bits}"));
    }
    (old, saving)
}
