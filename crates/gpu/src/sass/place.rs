//! Goes through a kernel's machine code, and lists the handlers of each instruction.

use rustc_hash::FxHashMap;
use whyslow_sass::{self as sass, Function, Kernel, Source};

use super::describe::describe;
use super::inputs;
use crate::filter::Moment;
use crate::placement::{Context, Details, reach};
use crate::ptx::{Site, Specialisations};
use crate::site::{Code, Slot};

/// One handler at one instruction.
pub(super) struct Planned {
    /// Among the kernel's.
    pub instruction: usize,
    pub is_after: bool,
    /// `None` for an empty handler, which gets a trampoline all the same.
    pub body: Option<usize>,
    pub inputs: Vec<Source>,
}

pub(super) struct Placer<'a> {
    context: Context<'a>,
    kernel: &'a Kernel,
    specialisations: Specialisations,
    planned: Vec<Planned>,
    bodies: FxHashMap<String, usize>,
    /// The next free word of the counters.
    words: usize,
}

/// The function that is being gone through.
struct Current<'a> {
    code: &'a Code,
    details: &'a [Details],
    /// The number in the kernel of its first instruction.
    first: usize,
    slots: Vec<Slot>,
    /// Instructions whose handlers do not run, and why.
    missed: Vec<(usize, &'static str)>,
}

impl<'a> Placer<'a> {
    pub fn new(context: Context<'a>, kernel: &'a Kernel, specialisations: Specialisations) -> Self {
        Self { context, kernel, specialisations, planned: Vec::new(), bodies: FxHashMap::default(), words: 0 }
    }

    /// The handlers, their PTX, and the length of the counters.
    pub fn finish(self) -> (Vec<Planned>, Vec<String>, usize) {
        let mut bodies = vec![String::new(); self.bodies.len()];
        self.bodies.into_iter().for_each(|(text, number)| bodies[number] = text);
        (self.planned, bodies, self.words)
    }

    pub fn place(&mut self, function: &Function) -> Code {
        let (mut code, details) = describe(self.kernel, function);
        let first = function.instructions.start;
        let mut current = Current { code: &code, details: &details, first, slots: Vec::new(), missed: Vec::new() };
        for (index, instruction) in self.kernel.instructions[function.instructions.clone()].iter().enumerate() {
            if !instruction.is_reachable() {
                continue;
            }
            let details = &details[index];
            let mut run = |moment, register| self.run(&mut current, moment, index, register);
            if first + index == 0 {
                run(Moment::Entry, None);
            }
            if details.begins_block {
                run(Moment::Block, None);
                run(Moment::Blockwide, None);
            }
            instruction.operands().enumerate().for_each(|operand| run(Moment::Operand, Some(operand)));
            run(Moment::Before, None);
            if details.ends_thread {
                run(Moment::Exit, None);
            }
            if !instruction.traits.is_control {
                let results = instruction.results().enumerate().take(details.results.len());
                results.for_each(|result| run(Moment::Result, Some(result)));
                run(Moment::After, None);
            }
        }
        let Current { slots, missed, .. } = current;
        code.slots = slots;
        self.context.note_uncounted(&mut code, &details);
        for (index, reason) in missed {
            code.instructions[index].uncounted.get_or_insert_with(|| reason.to_owned());
        }
        code
    }

    /// `register` comes with its position among the operands or results.
    fn run(&mut self, current: &mut Current, moment: Moment, index: usize, register: Option<(usize, sass::Register)>) {
        let (Context { library, architecture, has_clusters, .. }, code) = (self.context, current.code);
        let (details, places) = (&current.details[index], &self.kernel.places[current.first..]);
        let is_after = matches!(moment, Moment::Result | Moment::After);
        let named = register
            .map(|(position, _)| if is_after { &details.results[position] } else { &details.operands[position] });
        for (handler, mut credited) in self.context.handlers((code, current.details), moment, index, named) {
            // A block's handlers can run at any of its instructions.
            let host = reach(moment, current.details, index).find(|&each| places[each].pinned.is_none());
            let unreached = credited.extract_if(.., |each| host.is_none() || places[*each].is_collective);
            current.missed.extend(unreached.filter_map(|each| Some((each, places[each].pinned?))));
            let Some(host) = host.filter(|_| !credited.is_empty()) else { continue };
            let overwrites = library.overwrites(handler);
            if overwrites && register.is_some_and(|(_, register)| !register.can_be_overwritten()) {
                current.missed.push((index, "a uniform register or the stack pointer, which cannot be overwritten"));
                continue;
            }

            let instruction = &self.kernel.instructions[current.first + index];
            // Only the threads that really end run an exit handler.
            let condition = details.guard.as_ref().filter(|_| moment == Moment::Exit);
            let unguarded = condition.map(|_| Details { guard: None, ..details.clone() });
            let value = named.map(|named| inputs::value(named.bits));
            let site = Site {
                code,
                index,
                details: unguarded.as_ref().unwrap_or(details),
                register: register.map(|(position, _)| position).zip(value.as_ref()),
                architecture,
                has_clusters,
                shares_copy: true,
            };
            let copy = library.copy_apart(&mut self.specialisations, handler, &site, condition);
            if copy.code.is_empty() && !library.is_empty(handler) {
                continue;
            }
            let overwritten = value.as_ref().filter(|it| overwrites && copy.code.contains(&it.name)).map(|it| it.bits);
            let next = self.bodies.len();
            let body = (!copy.code.is_empty())
                .then(|| *self.bodies.entry(inputs::body(instruction, &copy, overwritten)).or_insert(next));
            // Values are read 16 bytes at a time.
            let offset = self.words.next_multiple_of(2);
            self.words = offset + copy.words;
            current.slots.extend(copy.slots.into_iter().map(|(store, within)| Slot {
                store,
                offset: offset + within,
                instructions: credited.clone(),
                register: named.cloned(),
            }));
            let numbers =
                [8 * offset as u32, (code.first_id + index) as u32, code.frames[code.instructions[index].frame].line];
            let inputs = inputs::sources(instruction, numbers, register.map(|(_, register)| register));
            self.planned.push(Planned { instruction: current.first + host, is_after, body, inputs });
        }
    }
}
