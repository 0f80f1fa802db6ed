//! Compiles PTX to machine code that can be copied into any trampoline, with other registers each time.
//!
//! The assembler knows no way to pass values in registers of our choice. So a handler loads its inputs from local addresses
//! that nothing else uses, and stores its output to one. Those accesses mark the places where moves belong.

mod markers;
mod straighten;

use rustc_hash::FxHashSet;

use self::markers::Marker;
use crate::architecture::{Architecture, Field};
use crate::attributes::FRAME_BYTES;
use crate::cubin::{Cubin, DAMAGED};
use crate::flow::{Graph, Pending, liveness};
use crate::listing::{self, Instruction};
use crate::registers::{File, Register, Registers};
use crate::tools::Tools;
use crate::word::{BYTES, SCOREBOARDS, Word};

/// The assembler's code for a kernel is far shorter than for a function, but holds only while the threads stay together.
const FORMS: [&str; 2] = ["entry", "func"];

#[derive(Debug)]
pub struct Handler {
    /// The last waits until the handler is done with every register.
    pub(crate) steps: Vec<Step>,
    /// The first and the size of each run of registers that must stay together, the longest first.
    pub(crate) groups: Vec<(Register, u8)>,
    /// The bytes of stack that it takes.
    pub(crate) frame: u32,
    /// Whether its threads can part.
    pub(crate) diverges: bool,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub word: Word,
    /// The fields of `word` that hold registers.
    pub registers: Vec<(Field, Register)>,
    pub role: Role,
}

#[derive(Debug)]
pub(crate) enum Role {
    Plain,
    /// With its opcode, and the step that it names.
    Aimed(String, usize),
    /// `word` gives only the guard and the timing of these two.
    Input(usize, Register),
    Output(Register),
}

impl Handler {
    /// PTX that puts an input in a 32-bit register.
    pub fn input(number: usize, register: &str) -> String {
        markers::input(number, register)
    }

    /// PTX that gives a 32-bit register's value as the output.
    pub fn output(register: &str) -> String {
        markers::output(register)
    }

    /// Each body is the statements of one handler. `version` is their PTX's.
    pub fn compile(
        bodies: &[&str],
        version: &str,
        architecture: &'static Architecture,
        tools: &Tools,
    ) -> Result<Vec<Handler>, String> {
        let mut ptx = format!(".version {version}\n.target sm_{}\n.address_size 64\n", architecture.number);
        let mut names = Vec::new();
        for (body, form) in bodies.iter().flat_map(|body| FORMS.map(|form| (body, form))) {
            let name = format!("handler{}", names.len());
            ptx += &format!(".visible .{form} {name}() {{\n{}\n{body}\nret;\n}}\n", markers::PROLOGUE);
            names.push(name);
        }
        let cubin = Cubin::parse(tools.assemble(&ptx, architecture.number)?)?;
        let symbols = names.iter().map(|name| cubin.function(name)).collect::<Option<Vec<_>>>().ok_or(DAMAGED)?;
        let listings = listing::read(&cubin, &symbols, tools)?;
        let prepare = |index: usize| {
            let frame = cubin.number(FRAME_BYTES, symbols[index]).unwrap_or(0);
            Handler::prepare(listings[index].clone(), frame, architecture)
        };
        let choose = |first: usize| match prepare(first) {
            Ok(handler) if !handler.diverges && handler.frame == 0 => Ok(handler),
            _ => prepare(first + 1).map_err(|problem| format!("a handler {problem}")),
        };
        (0..names.len()).step_by(FORMS.len()).map(choose).collect()
    }

    /// Whether it reads the input with this number.
    pub fn reads(&self, number: usize) -> bool {
        self.steps.iter().any(|step| matches!(step.role, Role::Input(read, _) if read == number))
    }

    pub(crate) fn has_output(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.role, Role::Output(_)))
    }

    fn prepare(mut code: Vec<Instruction>, frame: u32, architecture: &'static Architecture) -> Result<Handler, String> {
        let is_foreign = |text: &str| text.contains("@lo") || text.contains(" c[") && !text.contains("c[0x0]");
        if let Some(instruction) = code.iter().find(|it| it.traits.is_call || is_foreign(&it.text)) {
            return Err(format!("needs code or data outside itself, at `{}`", instruction.text));
        }
        straighten::end_in_one_place(&mut code);
        let markers = code.iter_mut().map(Marker::take).collect::<Result<Vec<_>, _>>()?;
        let (opcodes, live) = (&architecture.opcodes, liveness(&code, &graph(&code)));
        for (instruction, live) in code.iter_mut().zip(live) {
            // What only the markers and the kernel's stack needed.
            let is_unused = ["S2R", "LDC"].contains(&&*instruction.opcode) && !instruction.writes.meets(live.after);
            if is_unused || instruction.is(&opcodes.yields) {
                blank(instruction);
            }
        }
        straighten::predicate_short_branches(&mut code);
        let diverges = straighten::can_diverge(&code, &markers);
        code.iter_mut().filter(|it| !diverges && it.is(&opcodes.brackets)).for_each(blank);
        add_waits(&mut code);
        let groups = groups(&code);
        Ok(Handler { steps: steps(code, markers)?, groups, frame, diverges })
    }
}

fn graph(code: &[Instruction]) -> Graph {
    Graph::new(code, std::iter::empty())
}

/// Makes it another instruction of the data file's, with the same guard, waits and stall.
fn replace(instruction: &mut Instruction, name: &str, opcode: &str) {
    let (old, architecture) = (instruction.word, instruction.word.architecture);
    let kept =
        [architecture.fields.guard, architecture.fields.stall, architecture.fields.stays, architecture.fields.waits];
    instruction.word =
        kept.into_iter().fold(Word::new(architecture, name, &[]), |new, field| new.with(field, old.get(field)));
    (instruction.opcode, instruction.traits) = (opcode.to_owned(), architecture.traits(opcode));
    instruction.named = instruction.conditions.iter().map(|condition| condition.register).collect();
    (instruction.reads, instruction.writes) = (instruction.named.iter().copied().collect(), Registers::NONE);
    instruction.targets.clear();
}

/// Keeps only its timing.
fn blank(instruction: &mut Instruction) {
    let architecture = instruction.word.architecture;
    let always = Word::new(architecture, "nothing", &[]).get(architecture.fields.guard);
    instruction.word.set(architecture.fields.guard, always);
    instruction.conditions.clear();
    replace(instruction, "nothing", "NOP");
}

/// The assembler leaves out scoreboards where a queue keeps the order or the thread ends. Neither holds any longer.
fn add_waits(code: &mut [Instruction]) {
    code.iter_mut().for_each(|instruction| instruction.track(SCOREBOARDS - 1));
    let graph = graph(code);
    // Each wait makes later ones needless.
    for index in 0..code.len() {
        let pending = &Pending::throughout(code, &graph)[index];
        let is_last = index + 1 == code.len();
        let (reads, writes) = (code[index].reads, if is_last { Registers::ALL } else { code[index].writes });
        code[index].word.wait_for(pending.waits(reads, writes));
    }
}

fn groups(code: &[Instruction]) -> Vec<(Register, u8)> {
    let mut runs = FxHashSet::default();
    for instruction in code {
        let touched = instruction.registers() - Register::STACK_POINTER.into();
        let sizes = if instruction.word.architecture.width(&instruction.opcode) > 8 { &[2, 4][..] } else { &[2] };
        for (&first, &size) in instruction.named.iter().flat_map(|first| sizes.iter().map(move |size| (first, size))) {
            let is_data = matches!(first.file, File::General | File::Uniform);
            if is_data && first.number % size == 0 && (1..size).all(|offset| touched.has(first.plus(offset))) {
                runs.insert((first, size));
            }
        }
    }
    let used = code.iter().fold(Registers::NONE, |all, it| all | it.registers()) - Register::STACK_POINTER.into();
    let group = |register: Register| {
        let around = [4, 2].map(|size| (Register { number: register.number / size * size, ..register }, size));
        around.into_iter().find(|run| runs.contains(run)).unwrap_or((register, 1))
    };
    let mut groups: Vec<_> = used.iter().map(group).collect();
    groups.dedup();
    groups.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
    groups
}

/// Leaves out what does nothing, as far as its neighbours can take over its timing.
fn steps(code: Vec<Instruction>, markers: Vec<Option<Marker>>) -> Result<Vec<Step>, String> {
    let targets: FxHashSet<u32> = code.iter().flat_map(|it| it.targets.iter().copied()).collect();
    let (mut steps, mut step_of, mut waits): (Vec<Step>, _, _) = (Vec::new(), Vec::new(), 0);
    for (index, (instruction, marker)) in code.iter().zip(markers).enumerate() {
        step_of.push(steps.len());
        let mut word = instruction.word.with(instruction.word.architecture.fields.reuse, 0);
        word.wait_for(std::mem::take(&mut waits));
        let is_needless =
            instruction.opcode == "NOP" && !targets.contains(&instruction.address) && index + 1 < code.len();
        let can_extend =
            |last: &Step| !matches!(last.role, Role::Aimed(..)) && last.word.has_room_for_stall(word.stall());
        if is_needless && steps.last().is_none_or(can_extend) {
            steps.last_mut().into_iter().for_each(|last| _ = last.word.stall_for(last.word.stall() + word.stall()));
            waits = word.waits();
            continue;
        }
        let role = match (marker, instruction.targets.first()) {
            (Some(Marker::Input(number, to)), _) => Role::Input(number, to),
            (Some(Marker::Output(from)), _) => Role::Output(from),
            (None, Some(target)) => Role::Aimed(instruction.opcode.clone(), (target / BYTES) as usize),
            (None, None) => Role::Plain,
        };
        let registers =
            if marker.is_some() { Some(guard(instruction).into_iter().collect()) } else { fields(instruction) };
        let registers =
            registers.ok_or_else(|| format!("uses `{}`, whose registers cannot be renamed", instruction.text))?;
        steps.push(Step { word, registers, role });
    }
    for step in &mut steps {
        if let Role::Aimed(_, target) = &mut step.role {
            *target = *step_of.get(*target).ok_or("jumps past its end")?;
        }
    }
    Ok(steps)
}

fn guard(instruction: &Instruction) -> Option<(Field, Register)> {
    let file = instruction.conditions.first()?.register.file;
    let field = [instruction.word.architecture.fields.guard[0], file.field_bits()];
    Some((field, Register::new(file, instruction.word.get(field) as usize)?))
}

/// By the layout that finds exactly the registers that the text names, if there is one.
pub(crate) fn fields(instruction: &Instruction) -> Option<Vec<(Field, Register)>> {
    let (word, architecture) = (instruction.word, instruction.word.architecture);
    let (form, is_uniform) =
        (word.get(architecture.fields.form).to_string(), word.get(architecture.fields.uniform) == 1);
    let sorted = |mut registers: Vec<Register>| {
        registers.sort();
        registers
    };
    architecture.layouts(&instruction.opcode).find_map(|slots| {
        let present = slots
            .filter(|it| (it.forms.is_empty() || it.forms.contains(&form)) && (is_uniform || !it.needs_uniform_bit));
        let held = present.filter_map(|it| Some((it.field, Register::new(it.file, word.get(it.field) as usize)?)));
        let fields: Vec<_> = held.chain(guard(instruction)).collect();
        (sorted(fields.iter().map(|field| field.1).collect()) == sorted(instruction.named.clone())).then_some(fields)
    })
}
