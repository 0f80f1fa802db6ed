//! Instrumentation at the PTX level: handlers are inlined into the program's own text.
//!
//! Each kernel keeps its name and its code, and gains an instrumented twin, so both see the same variables and a launch
//! that is not profiled costs nothing. Device functions cannot have twins, because pointers to them are data. They are
//! instrumented in place, behind a switch that is on only while a twin runs.

mod apart;
mod blanks;
mod describe;
mod evaluate;
mod function;
mod inline;
mod simplify;
mod template;

use rustc_hash::FxHashMap;
use whyslow_ptx::{Directive, Function, Item, Linkage, Module, Space, Statement, Type, Variable};

pub(crate) use self::apart::Apart;
pub(crate) use self::blanks::{CONTROL, Control, Site};
use self::describe::{Surroundings, describe};
use self::inline::Inliner;
pub(crate) use self::inline::Specialisations;
pub(crate) use self::template::Library;
use crate::filter::Filter;
use crate::placement::Context;
use crate::site::Code;

/// What was done to a module.
#[derive(Default)]
pub(crate) struct Instrumented {
    /// Device functions. Their counters come first in those of every kernel.
    pub functions: Vec<Code>,
    /// By the original's name.
    pub kernels: FxHashMap<String, Twin>,
}

pub(crate) struct Twin {
    pub entry: String,
    pub code: Code,
    /// The length of its counters.
    pub words: usize,
}

/// Returns the new text. `architecture` is the newest that the executor runs.
pub(crate) fn instrument(
    text: &str,
    library: &Library,
    filter: &Filter,
    architecture: u32,
    wants_kernel: impl Fn(&str) -> bool,
) -> Result<(String, Instrumented), String> {
    let module = whyslow_ptx::parse(text).map_err(|error| format!("cannot read the program's PTX: {error}"))?;
    if !module.functions().any(|function| function.is_kernel && wants_kernel(&function.name)) {
        return Ok((text.to_owned(), Instrumented::default()));
    }
    let (header, architecture) = header(&module, library, architecture);
    let mut has_clusters = false;
    for function in module.functions() {
        function.walk(|it| has_clusters |= matches!(it, Statement::Instruction(it) if it.opcode == "mapa"));
    }
    let context = Context { library, filter, architecture, has_clusters };
    let (surroundings, mut specialisations) = (Surroundings::of(&module), Specialisations::default());

    let mut definitions: Vec<(&Function, usize)> = Vec::new();
    let mut id = 0;
    for function in module.functions().filter(|function| function.body.is_some()) {
        definitions.push((function, id));
        function.walk(|statement| id += usize::from(matches!(statement, Statement::Instruction(_))));
    }
    definitions.retain(|(function, _)| !function.is_kernel || wants_kernel(&function.name));
    definitions.sort_by_key(|(function, _)| function.is_kernel);

    let (mut instrumented, mut rewritten) = (Instrumented::default(), FxHashMap::default());
    let mut shared_words = 0;
    for (original, first_id) in definitions {
        let mut function = original.clone();
        let inliner = Inliner::new(library, &mut specialisations, shared_words, !function.is_kernel);
        let (code, words) =
            function::instrument(&mut function, describe(original, &surroundings, first_id), &context, inliner);
        if function.is_kernel {
            // No "whyslow" in it: the CPU executor takes functions so named for handlers.
            function.name += "__instrumented";
            instrumented.kernels.insert(original.name.clone(), Twin { entry: function.name.clone(), code, words });
        } else {
            shared_words = words;
            instrumented.functions.push(code);
        }
        rewritten.insert(original.name.clone(), function);
    }
    Ok((assemble(module, header, library, rewritten).to_string(), instrumented))
}

/// The version and target that both the program and the handlers need, as far as the executor allows.
fn header(module: &Module, library: &Library, newest: u32) -> (Vec<Item>, u32) {
    let numbers = |text: &str| -> Vec<u32> { text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect() };
    let architecture_of = |target: &str| numbers(target).first().copied().unwrap_or(0);
    let (version, target) =
        (module.directive("version").unwrap_or_default(), module.directive("target").unwrap_or_default());
    let version = if numbers(version) < numbers(&library.version) { &library.version } else { version };
    let architecture = architecture_of(&library.target).min(newest).max(architecture_of(target));
    let target = match target.split_once(',') {
        _ if architecture == architecture_of(target) => target.to_owned(),
        Some((_, options)) => format!("sm_{architecture},{options}"),
        None => format!("sm_{architecture}"),
    };
    let directives = [("version", version), ("target", &target), ("address_size", "64")];
    (
        directives.map(|(name, text)| Item::Directive(Directive { name: name.into(), text: text.into() })).into(),
        architecture,
    )
}

fn assemble(
    module: Module,
    mut items: Vec<Item>,
    library: &Library,
    mut rewritten: FxHashMap<String, Function>,
) -> Module {
    items.push(Item::Variable(Variable {
        linkage: Some(Linkage::Visible),
        dimensions: vec![Some((Control::WORDS + library.declarations.settings.len()) as u64)],
        ..Variable::new(Space::Global, Type::U64, CONTROL)
    }));
    items.extend(library.items.iter().cloned());
    let is_declared =
        |name: &str| library.items.iter().any(|item| matches!(item, Item::Function(it) if it.name == name));
    for item in module.items {
        match item {
            Item::Directive(directive) if matches!(&*directive.name, "version" | "target" | "address_size") => {}
            Item::Function(function) if is_declared(&function.name) => {}
            Item::Function(function) if function.body.is_some() => {
                let new = rewritten.remove(&function.name);
                items.extend(function.is_kernel.then_some(function).into_iter().chain(new).map(Item::Function));
            }
            _ => items.push(item),
        }
    }
    Module { items }
}
