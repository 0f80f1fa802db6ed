//! A compiled handler file, taken apart for inlining.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_ptx::{
    Directive, Function, Initial, Instruction, Item, Linkage, Module, Names, Operand, Space, Statement, Type, Variable,
};

use crate::declarations::Declarations;
use crate::filter::Placement;

/// Begins the name of every blank that the header leaves, and of every register that we add.
pub(super) const BLANK: &str = "%whyslow_";
/// Begins the names of a handler's own registers and labels, until it is inlined.
pub(super) const OWN_REGISTER: &str = "%whyslow_t";
pub(super) const OWN_LABEL: &str = "$whyslow_t";

/// A statement of a body whose scopes are laid flat.
#[derive(Clone, Debug)]
pub(super) enum Line {
    Instruction(Instruction),
    Label(String),
    /// A table of jump targets or a prototype, with the label that names it.
    Named(String, Directive),
    /// The scope of a call, and a parameter in it.
    Open,
    Close,
    Parameter(Variable),
}

pub(super) struct Template {
    pub placement: Placement,
    pub lines: Vec<Line>,
    /// Of `%whyslow_t0` and so on.
    pub types: Vec<Type>,
    /// Its local and shared variables. One copy serves all sites of a function.
    pub variables: Vec<Variable>,
    /// Those that it reads or writes, without their prefix.
    pub blanks: Vec<String>,
}

/// Handlers, and the functions and variables that they use.
pub(crate) struct Library {
    pub declarations: Declarations,
    pub(super) templates: Vec<Template>,
    pub(super) items: Vec<Item>,
    pub version: String,
    pub(super) target: String,
}

pub(super) fn own_register(name: &str) -> Option<usize> {
    name.strip_prefix(OWN_REGISTER)?.split('.').next()?.parse().ok()
}

/// Calls `visit` on every name in an instruction.
pub(super) fn for_names(instruction: &mut Instruction, visit: &mut impl FnMut(&mut String)) {
    fn descend(operand: &mut Operand, visit: &mut impl FnMut(&mut String)) {
        match operand {
            Operand::Name(name)
            | Operand::Not(name)
            | Operand::Negated(name)
            | Operand::Offset(name, _)
            | Operand::Address { base: Some(name), .. } => visit(name),
            Operand::Coordinates(parts) | Operand::Vector(parts) | Operand::List(parts) => {
                parts.iter_mut().for_each(|part| descend(part, visit));
            }
            Operand::Pair(first, second) => {
                descend(first, visit);
                descend(second, visit);
            }
            _ => {}
        }
    }
    instruction.guard.iter_mut().for_each(|guard| visit(&mut guard.predicate));
    instruction.operands.iter_mut().for_each(|operand| descend(operand, visit));
}

/// `.b0` of `%r1.b0` survives the renaming of `%r1`.
pub(super) fn rename(name: &mut String, new: impl FnOnce(&str) -> Option<String>) {
    let (stem, selector) = name.split_at(name.find('.').unwrap_or(name.len()));
    if let Some(new) = new(stem) {
        *name = new + selector;
    }
}

type Renaming = FxHashMap<String, String>;

impl Library {
    /// Errors do not name the file.
    pub fn new(compiled: &str) -> Result<Self, String> {
        let module = whyslow_ptx::parse(compiled).map_err(|error| error.to_string())?;
        let declarations = Declarations::of(&module)?;
        let (items, globals) = support(&module, &declarations)?;
        let mut templates = Vec::new();
        for (name, placement) in &declarations.handlers {
            let entry = format!("whyslow_handler_{name}");
            let function = module.functions().find(|function| function.name == entry);
            let body = function.and_then(|it| it.body.as_deref()).ok_or(format!("`{name}` has no body"))?;
            let template = Flattener::template(name, placement.clone(), body, &globals);
            templates.push(template.map_err(|problem| format!("the handler `{name}` {problem}"))?);
        }
        let directive = |name| module.directive(name).unwrap_or_default().to_owned();
        Ok(Self { declarations, templates, items, version: directive("version"), target: directive("target") })
    }

    pub fn uses(&self, blank: &str) -> bool {
        self.templates.iter().any(|template| template.blanks.iter().any(|used| used == blank))
    }
}

/// The file's own functions and variables, renamed so that they cannot meet the program's.
fn support(module: &Module, declarations: &Declarations) -> Result<(Vec<Item>, Renaming), String> {
    let mut items: Vec<Item> = (module.items.iter())
        .filter(|item| match item {
            Item::Function(function) => !function.is_kernel,
            Item::Variable(variable) => {
                !variable.name.starts_with("whyslow_declared_")
                    && declarations.stores.iter().all(|store| store.name != variable.name)
            }
            _ => false,
        })
        .cloned()
        .collect();
    let mut globals = Renaming::default();
    for item in &mut items {
        let (Item::Function(Function { name, linkage, .. }) | Item::Variable(Variable { name, linkage, .. })) = item
        else {
            continue;
        };
        if *linkage != Some(Linkage::Extern) {
            let new = format!("whyslow_own_{name}");
            globals.insert(std::mem::replace(name, new.clone()), new);
            *linkage = None;
        }
    }
    for item in &mut items {
        match item {
            Item::Function(Function { name, body: Some(body), .. }) => {
                let has_blank = rename_globals(body, &globals);
                if has_blank {
                    let name = crate::names::readable(name.trim_start_matches("whyslow_own_"));
                    return Err(format!(
                        "`{name}` uses the site or a counter, so it must be inlined; mark it WHYSLOW_INLINE"
                    ));
                }
            }
            Item::Variable(Variable { initial: Some(initial), .. }) => rename_initial(initial, &globals),
            _ => {}
        }
    }
    Ok((items, globals))
}

/// Returns whether there is a blank in `body`.
fn rename_globals(body: &mut Vec<Statement>, globals: &Renaming) -> bool {
    body.retain(|statement| !matches!(statement, Statement::Loc(_)));
    let mut has_blank = false;
    for statement in body {
        match statement {
            Statement::Scope(inner) => has_blank |= rename_globals(inner, globals),
            Statement::Instruction(instruction) => for_names(instruction, &mut |name| {
                has_blank |= name.starts_with(BLANK);
                rename(name, |name| globals.get(name).cloned());
            }),
            _ => {}
        }
    }
    has_blank
}

fn rename_initial(initial: &mut Initial, globals: &Renaming) {
    match initial {
        Initial::Address { name, .. } => rename(name, |name| globals.get(name).cloned()),
        Initial::List(values) => values.iter_mut().for_each(|value| rename_initial(value, globals)),
        _ => {}
    }
}

/// What a name in a handler's body becomes.
enum Meaning {
    /// The number of the first of a run.
    Registers(usize),
    Renamed(String),
}

struct Flattener<'a> {
    name: &'a str,
    globals: &'a Renaming,
    names: Names<Meaning>,
    labels: usize,
    blanks: FxHashSet<String>,
    template: Template,
}

impl<'a> Flattener<'a> {
    fn template(
        name: &'a str,
        placement: Placement,
        body: &[Statement],
        globals: &'a Renaming,
    ) -> Result<Template, String> {
        let template =
            Template { placement, lines: Vec::new(), types: Vec::new(), variables: Vec::new(), blanks: Vec::new() };
        let mut this =
            Self { name, globals, names: Names::default(), labels: 1, blanks: FxHashSet::default(), template };
        this.scope(body)?;
        let Self { mut template, blanks, .. } = this;
        template.lines.push(Line::Label(format!("{OWN_LABEL}0")));
        template.blanks = blanks.into_iter().collect();
        let needs_register = |blank: &String| ["value", "value32", "bits", "position"].contains(&blank.as_str());
        if !template.placement.moment.has_register() && template.blanks.iter().any(needs_register) {
            return Err("uses a register, so it must run at `operand` or `result`".to_owned());
        }
        Ok(template)
    }

    fn scope(&mut self, body: &[Statement]) -> Result<(), String> {
        self.names.enter();
        for statement in body {
            if let Statement::Label(label) = statement {
                let new = Meaning::Renamed(format!("{OWN_LABEL}{}", self.labels));
                self.names.declare(&Variable::new(Space::Reg, Type::B8, label), new);
                self.labels += 1;
            }
        }
        let is_call = body.iter().any(|it| matches!(it, Statement::Variable(Variable { space: Space::Param, .. })));
        self.template.lines.extend(is_call.then_some(Line::Open));
        for statement in body {
            match statement {
                Statement::Label(label) => self.template.lines.extend(self.new_name(label).map(Line::Label)),
                Statement::Variable(variable) => self.declare(variable)?,
                Statement::Instruction(instruction) => self.instruction(instruction.clone())?,
                Statement::Scope(inner) => self.scope(inner)?,
                Statement::Directive(directive) if directive.name != "pragma" => self.named(directive.clone()),
                Statement::Directive(_) | Statement::Loc(_) => {}
            }
        }
        self.template.lines.extend(is_call.then_some(Line::Close));
        self.names.leave();
        Ok(())
    }

    fn declare(&mut self, variable: &Variable) -> Result<(), String> {
        let Template { types, variables, lines, .. } = &mut self.template;
        let meaning = match variable.space {
            Space::Reg if variable.vector != 1 => return Err("declares a vector register; use scalars".to_owned()),
            Space::Reg => {
                let first = types.len();
                types.resize(first + variable.count.unwrap_or(1) as usize, variable.ty);
                Meaning::Registers(first)
            }
            Space::Param => {
                let name = format!("whyslow_{}", variable.name);
                lines.push(Line::Parameter(Variable { name: name.clone(), ..variable.clone() }));
                Meaning::Renamed(name)
            }
            _ => {
                let name = format!("whyslow_{}_{}", self.name, variables.len());
                variables.push(Variable { name: name.clone(), ..variable.clone() });
                Meaning::Renamed(name)
            }
        };
        self.names.declare(variable, meaning);
        Ok(())
    }

    fn named(&mut self, mut directive: Directive) {
        if directive.name != "callprototype" {
            let renamed: Vec<_> = directive.arguments().map(|it| self.new_name(it).unwrap_or(it.into())).collect();
            directive.text = renamed.join(", ");
        }
        if let Some(Line::Label(label)) = self.template.lines.pop_if(|line| matches!(line, Line::Label(_))) {
            self.template.lines.push(Line::Named(label, directive));
        }
    }

    fn new_name(&self, name: &str) -> Option<String> {
        match self.names.find(name) {
            Some((Meaning::Registers(first), number)) => Some(format!("{OWN_REGISTER}{}", first + number as usize)),
            Some((Meaning::Renamed(new), _)) => Some(new.clone()),
            None => self.globals.get(name).cloned(),
        }
    }

    fn instruction(&mut self, mut instruction: Instruction) -> Result<(), String> {
        if matches!(instruction.opcode.as_str(), "bar" | "barrier") && !instruction.has("warp") {
            return Err("waits at a barrier, which the rest of the block may never reach; remove it".to_owned());
        }
        if instruction.has("cc") {
            return Err("would overwrite the program's carry flag; do without 128-bit arithmetic".to_owned());
        }
        let mut blanks = Vec::new();
        for_names(&mut instruction, &mut |name| {
            blanks.extend(name.strip_prefix(BLANK).map(str::to_owned));
            rename(name, |name| self.new_name(name));
        });
        self.blanks.extend(blanks);
        if instruction.opcode == "ret" {
            let end = vec![Operand::Name(format!("{OWN_LABEL}0"))];
            instruction = Instruction { opcode: "bra".into(), modifiers: Vec::new(), operands: end, ..instruction };
        }
        // The compiler knew of no caller, and so took the threads to be converged.
        instruction.modifiers.retain(|modifier| modifier != "uni");
        self.template.lines.push(Line::Instruction(instruction));
        Ok(())
    }
}
