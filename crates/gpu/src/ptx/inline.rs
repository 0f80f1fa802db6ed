//! Makes the copy of a handler for one site, and keeps account of what the copies in a function share.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_ptx::{Guard, Instruction, Operand, Space, Statement, Type, Variable};

use super::blanks::{CONTROL, Control, SCRATCH, SHARED, Site};
use super::simplify::{instructions, simplify};
use super::template::{BLANK, Library, Line, OWN_LABEL, for_names, own_register, rename};
use crate::declarations::Shape;

/// Our own PTX, in which `#` stands for the prefix of our registers.
pub(super) fn statements(text: &str) -> Vec<Statement> {
    whyslow_ptx::parse_statements(&text.replace('#', BLANK)).expect("generated PTX parses")
}

/// Each handler with a site's constants folded in, by those constants. Few sites differ in them.
#[derive(Default)]
pub(crate) struct Specialisations(FxHashMap<(usize, Vec<Option<i64>>), Vec<Line>>);

/// The blank that an instruction reads, if it is one of the header's moves.
fn blank_read(instruction: &Instruction) -> Option<&str> {
    match &instruction.operands[..] {
        [_, Operand::Name(name)] if own_register(name).is_none() => name.strip_prefix(BLANK),
        _ => None,
    }
}

fn fill(lines: &mut [Line], mut value: impl FnMut(&str) -> Option<i64>) {
    for line in lines {
        if let Line::Instruction(instruction) = line
            && let Some(value) = blank_read(instruction).and_then(&mut value)
        {
            instruction.operands[1] = Operand::Int(value);
        }
    }
}

pub(super) struct Inliner<'a> {
    library: &'a Library,
    specialisations: &'a mut Specialisations,
    /// The next free word of the counters.
    pub words: usize,
    /// Whether the function can also run in launches that are not profiled.
    needs_switch: bool,
    /// Whether the threads meet again after a handler without its help.
    is_rejoined: bool,
    copies: usize,
    /// How many of each type have been handed out.
    registers: BTreeMap<&'static str, (Type, u32)>,
    used_templates: FxHashSet<usize>,
    /// The shared registers that hold their value at this point.
    ready: FxHashSet<String>,
    prologue: Vec<Statement>,
}

/// The code for one site.
pub(super) struct Copy {
    pub code: Vec<Statement>,
    /// Each store that it uses, with its offset in words.
    pub slots: Vec<(usize, usize)>,
}

impl<'a> Inliner<'a> {
    pub fn new(
        library: &'a Library,
        specialisations: &'a mut Specialisations,
        words: usize,
        needs_switch: bool,
    ) -> Self {
        let (registers, used_templates, ready, prologue) = Default::default();
        Self {
            library,
            specialisations,
            words,
            needs_switch,
            is_rejoined: false,
            copies: 0,
            registers,
            used_templates,
            ready,
            prologue,
        }
    }

    /// For one copy, which a trampoline will run and give its counters.
    pub fn apart(library: &'a Library, specialisations: &'a mut Specialisations) -> Self {
        let ready = ["counters".to_owned()].into_iter().collect();
        Self { is_rejoined: true, ready, ..Self::new(library, specialisations, 0, false) }
    }

    /// The set of active threads may have changed.
    pub fn begin_block(&mut self) {
        for shared in SHARED.iter().filter(|shared| shared.is_of_block) {
            self.ready.remove(shared.name);
        }
    }

    /// Copies must be asked for in the order in which they will stand. Only threads that pass `condition` run this one.
    pub fn copy(&mut self, handler: usize, site: &Site, condition: Option<&Guard>) -> Copy {
        let mut types = self.library.templates[handler].types.clone();
        let specialised = self.specialised(handler, site);
        let mut lines = expand(specialised, site, &mut types);
        let slots = self.allocate(&mut lines);
        simplify(&mut lines, &types);
        if lines.is_empty() {
            return Copy { code: Vec::new(), slots };
        }
        self.used_templates.insert(handler);
        self.copies += 1;
        let (copy, has_branches) = (self.copies, instructions(&lines).any(|it| matches!(&*it.opcode, "bra" | "brx")));
        let needs_meeting = has_branches && !self.is_rejoined;
        let mut code = vec![Statement::Label(format!("$whyslow_begin{copy}"))];
        if let Some(Guard { predicate, negated }) = condition {
            code.extend(statements(&format!(
                "@{}{predicate} bra $whyslow_end{copy};",
                if *negated { "" } else { "!" }
            )));
            self.begin_block();
        }
        let mut needed: Vec<&str> = instructions(&lines).flat_map(Instruction::read).collect();
        needed = needed
            .into_iter()
            .filter(|name| own_register(name).is_none())
            .filter_map(|it| it.strip_prefix(BLANK))
            .collect();
        let needs_ballot = needed.contains(&"executing");
        needed.extend((needs_meeting || needs_ballot).then_some("active"));
        needed.extend(self.needs_switch.then_some("is_on"));
        needed.into_iter().for_each(|name| self.prepare(name, &mut code));
        if self.needs_switch {
            code.extend(statements(&format!("@!#is_on bra $whyslow_end{copy};")));
        }
        if let Some(Guard { predicate, negated }) = site.details.guard.as_ref().filter(|_| needs_ballot) {
            let not = if *negated { "!" } else { "" };
            code.extend(statements(&format!("vote.sync.ballot.b32 #executing, {not}{predicate}, #active;")));
        }
        code.extend(self.place(lines, &types));
        if needs_meeting {
            // A device is otherwise free to leave the threads apart, which later sites would count as divergence.
            code.extend(statements("bar.warp.sync #active;"));
        }
        code.push(Statement::Label(format!("$whyslow_end{copy}")));
        if condition.is_some() {
            self.begin_block();
        }
        Copy { code, slots }
    }

    fn specialised(&mut self, handler: usize, site: &Site) -> Vec<Line> {
        let template = &self.library.templates[handler];
        let constants = template.blanks.iter().map(|blank| site.constant(blank)).collect();
        let specialise = || {
            let mut lines = template.lines.clone();
            fill(&mut lines, |blank| site.constant(blank));
            simplify(&mut lines, &template.types);
            lines
        };
        if !site.shares_copy && template.blanks.iter().any(|blank| blank == "id") {
            return specialise();
        }
        self.specialisations.0.entry((handler, constants)).or_insert_with(specialise).clone()
    }

    /// Gives the site room in each store that its copy still uses.
    fn allocate(&mut self, lines: &mut [Line]) -> Vec<(usize, usize)> {
        let stores = &self.library.declarations.stores;
        let mut slots: Vec<(usize, usize)> = Vec::new();
        fill(lines, |blank| {
            let name = blank.strip_prefix("slot_")?;
            let store = stores.iter().position(|store| store.name == name)?;
            let offset = slots.iter().find(|slot| slot.0 == store).map(|slot| slot.1).unwrap_or_else(|| {
                let shape = stores[store].shape;
                // Values are read 16 bytes at a time.
                let offset = self.words.next_multiple_of(if matches!(shape, Shape::Values { .. }) { 2 } else { 1 });
                self.words = offset + shape.words();
                slots.push((store, offset));
                offset
            });
            Some(8 * offset as i64)
        });
        slots
    }

    /// Sees that a shared register is set: in the prologue, or else at the end of `code`.
    fn prepare(&mut self, name: &str, code: &mut Vec<Statement>) {
        if !self.ready.insert(name.to_owned()) {
            return;
        }
        let settings = &self.library.declarations.settings;
        if let Some(shared) = SHARED.iter().find(|shared| shared.name == name) {
            shared.needs.iter().for_each(|needed| self.prepare(needed, code));
            (if shared.is_of_block { code } else { &mut self.prologue }).extend(statements(shared.code));
        } else if let Some(index) = settings.iter().position(|(known, _)| name.strip_prefix("setting_") == Some(known))
        {
            let at = 8 * (Control::WORDS + index);
            self.prologue.extend(statements(&format!(".reg .b64 #{name}; ld.global.u64 #{name}, [{CONTROL}+{at}];")));
        }
    }

    /// Gives the handler's registers and labels names of their own, and restores its scopes.
    fn place(&mut self, lines: Vec<Line>, types: &[Type]) -> Vec<Statement> {
        let label_prefix = format!("$whyslow_{}_", self.copies);
        let relabel = |text: &str| text.replace(OWN_LABEL, &label_prefix);
        let mut given: FxHashMap<usize, String> = FxHashMap::default();
        let mut scopes = vec![Vec::new()];
        for line in lines {
            let statement = match line {
                Line::Open => {
                    scopes.push(Vec::new());
                    continue;
                }
                Line::Close => Statement::Scope(scopes.pop().unwrap_or_default()),
                Line::Parameter(variable) => Statement::Variable(variable),
                Line::Label(label) => Statement::Label(relabel(&label)),
                Line::Named(label, mut directive) => {
                    scopes.last_mut().into_iter().for_each(|scope| scope.push(Statement::Label(relabel(&label))));
                    directive.text = relabel(&directive.text);
                    Statement::Directive(directive)
                }
                Line::Instruction(mut instruction) => {
                    for_names(&mut instruction, &mut |name| {
                        rename(name, |name| match own_register(name) {
                            Some(index) => {
                                Some(given.entry(index).or_insert_with(|| self.register(types[index])).clone())
                            }
                            None => name.starts_with(OWN_LABEL).then(|| relabel(name)),
                        });
                    });
                    Statement::Instruction(instruction)
                }
            };
            scopes.last_mut().expect("scopes are balanced").push(statement);
        }
        scopes.concat()
    }

    fn register(&mut self, ty: Type) -> String {
        let (_, count) = self.registers.entry(ty.name()).or_insert((ty, 0));
        *count += 1;
        format!("{BLANK}{}_{}", ty.name(), *count - 1)
    }

    /// What must stand at the top of the function.
    pub fn into_prologue(self) -> Vec<Statement> {
        if self.copies == 0 {
            return Vec::new();
        }
        let register = |ty, name: &str| Variable::new(Space::Reg, ty, format!("{BLANK}{name}"));
        let shared = SHARED.iter().map(|shared| register(shared.ty, shared.name));
        let own = (self.registers.values())
            .map(|&(ty, count)| Variable { count: Some(count), ..register(ty, &format!("{}_", ty.name())) });
        let templates =
            self.library.templates.iter().enumerate().filter(|(index, _)| self.used_templates.contains(index));
        let variables = templates.flat_map(|(_, template)| template.variables.iter().cloned());
        let declarations = shared.chain(own).chain(variables).map(Statement::Variable);
        declarations.chain(statements(SCRATCH)).chain(self.prologue).collect()
    }
}

/// Puts instructions in the place of each read of a blank that needs them, and of each write.
fn expand(lines: Vec<Line>, site: &Site, types: &mut Vec<Type>) -> Vec<Line> {
    let mut expanded = Vec::with_capacity(lines.len());
    for line in lines {
        let text = match &line {
            Line::Instruction(instruction) => match (&instruction.operands[..], blank_read(instruction)) {
                ([to, _], Some(blank)) => site.read(blank, &to.to_string(), types),
                ([Operand::Name(to), value], _) if to.strip_prefix(BLANK) == Some("value") => {
                    site.write(&value.to_string(), types)
                }
                _ => None,
            },
            _ => None,
        };
        let Some(text) = text else {
            expanded.push(line);
            continue;
        };
        expanded.extend(statements(&text).into_iter().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(Line::Instruction(instruction)),
            _ => None,
        }));
    }
    expanded
}
