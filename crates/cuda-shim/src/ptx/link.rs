//! Joins the PTX of source files that were compiled with `-rdc`.

use std::collections::{HashMap, HashSet};

use whyslow_ptx::{Directive, Function, Initial, Item, Linkage, Module, Statement, Variable};

use super::{DEBUG_STRINGS, remove_debug_information, visit_addresses, visit_outer_names, visit_statements};

pub fn link(mut units: Vec<Module>) -> Module {
    let public =
        units.iter().flat_map(|unit| &unit.items).filter_map(declared).filter(|(_, linkage)| linkage.is_some());
    let mut taken: HashSet<String> = public.map(|(name, _)| name.to_owned()).collect();
    let mut files = 0;
    for (index, unit) in units.iter_mut().enumerate() {
        remove_debug_information(unit);
        let private = unit.items.iter().filter_map(declared).filter(|(_, linkage)| linkage.is_none());
        let private: HashSet<String> = private.map(|(name, _)| name.to_owned()).collect();
        let clashing: HashSet<String> = private.into_iter().filter(|name| !taken.insert(name.clone())).collect();
        let own_files = unit.files().into_keys().max().unwrap_or(0);
        make_distinct(unit, &clashing, &format!("_unit{index}"), files);
        files += own_files;
    }

    let newest = |name: &str| {
        let numbers =
            |text: &&str| text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>();
        let text = units.iter().filter_map(|unit| unit.directive(name)).max_by_key(numbers)?;
        Some(Item::Directive(Directive { name: name.into(), text: text.into() }))
    };
    let header = ["version", "target", "address_size"];
    let mut items: Vec<Item> = header.into_iter().filter_map(newest).collect();

    let (mut variables, mut functions, mut rest, mut strings) = (Vec::new(), Vec::new(), Vec::new(), String::new());
    for item in keep_definitions(units.into_iter().flat_map(|unit| unit.items).collect()) {
        match item {
            Item::Directive(directive) if header.contains(&&*directive.name) => {}
            Item::Variable(variable) => variables.push(variable),
            Item::Function(function) => functions.push(function),
            Item::Section { text, .. } => strings.extend([&text, "\n"]),
            other => rest.push(other),
        }
    }
    // PTX wants each name declared before its use.
    let prototypes = functions.iter().filter(|function| !function.is_kernel || function.body.is_none());
    items.extend(prototypes.map(|function| Item::Function(Function { body: None, ..function.clone() })));
    items.extend(in_order_of_use(variables).into_iter().map(Item::Variable));
    items.extend(functions.into_iter().filter(|function| function.body.is_some()).map(Item::Function));
    items.extend(rest);
    items.extend((!strings.is_empty()).then(|| Item::Section { name: DEBUG_STRINGS.into(), text: strings }));
    Module { items }
}

fn declared(item: &Item) -> Option<(&str, Option<Linkage>)> {
    match item {
        Item::Variable(Variable { name, linkage, .. }) | Item::Function(Function { name, linkage, .. }) => {
            Some((name, *linkage))
        }
        _ => None,
    }
}

/// Gives a suffix to the clashing names and to the labels of strings, and renumbers the source files.
fn make_distinct(unit: &mut Module, clashing: &HashSet<String>, suffix: &str, earlier_files: u32) {
    let mut rename = |name: &mut String| {
        if clashing.contains(name) {
            name.push_str(suffix);
        }
    };
    for item in &mut unit.items {
        match item {
            Item::File { index, .. } => *index += earlier_files,
            Item::Section { text, .. } => *text = text.replace(':', &format!("{suffix}:")),
            Item::Variable(variable) => {
                rename(&mut variable.name);
                visit_named(variable, &mut rename);
            }
            Item::Function(function) => {
                rename(&mut function.name);
                visit_statements(function, &mut |statement, locals| match statement {
                    Statement::Instruction(instruction) => {
                        visit_outer_names(&mut instruction.operands, locals, &mut rename)
                    }
                    Statement::Loc(loc) => {
                        loc.position.file += earlier_files;
                        if let Some(inlined) = &mut loc.inlined {
                            inlined.at.file += earlier_files;
                            let label_end = inlined.function.find('+').unwrap_or(inlined.function.len());
                            inlined.function.insert_str(label_end, suffix);
                        }
                    }
                    _ => {}
                });
            }
            Item::Directive(_) => {}
        }
    }
}

/// Calls `visit` on each name in a variable's initial value.
fn visit_named(variable: &mut Variable, visit: &mut dyn FnMut(&mut String)) {
    let Some(initial) = &mut variable.initial else { return };
    visit_addresses(initial, &mut |address| {
        if let Initial::Address { name, .. } = address {
            visit(name);
        }
    });
}

/// Keeps one item of each name: a definition before a weak one, and that before a declaration.
fn keep_definitions(items: Vec<Item>) -> Vec<Item> {
    let weakness = |item: &Item| match (item, declared(item)) {
        (Item::Function(Function { body: None, .. }), _) | (_, Some((_, Some(Linkage::Extern)))) => 2,
        (_, Some((_, Some(Linkage::Weak | Linkage::Common)))) => 1,
        _ => 0,
    };
    let mut best: HashMap<String, (u8, usize)> = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        if let Some((name, _)) = declared(item) {
            let rank = (weakness(item), index);
            best.entry(name.to_owned()).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
        }
    }
    let kept = |(index, item): &(usize, Item)| declared(item).is_none_or(|(name, _)| best[name].1 == *index);
    items.into_iter().enumerate().filter(kept).map(|(_, item)| item).collect()
}

/// Puts each variable after those that its initial value names, as far as cycles allow.
fn in_order_of_use(variables: Vec<Variable>) -> Vec<Variable> {
    let mut stack: Vec<(String, Option<Variable>)> =
        variables.iter().rev().map(|each| (each.name.clone(), None)).collect();
    let mut waiting: HashMap<String, Variable> = variables.into_iter().map(|each| (each.name.clone(), each)).collect();
    let mut ordered = Vec::new();
    while let Some((name, ready)) = stack.pop() {
        ordered.extend(ready);
        if let Some(mut variable) = waiting.remove(&name) {
            let mut needed = Vec::new();
            visit_named(&mut variable, &mut |name| needed.push((name.clone(), None)));
            stack.push((name, Some(variable)));
            stack.extend(needed);
        }
    }
    ordered
}
