//! Edits to whole PTX modules.

mod link;
mod rebind;

use whyslow_ptx::{Function, Initial, Item, Module, Names, Operand, Statement};

pub use link::link;
pub use rebind::{Survey, rebind};

/// The section that `.loc` needs. The others describe variables for a debugger.
const DEBUG_STRINGS: &str = "debug_str";

/// Calls `visit` on each statement that is not a scope, with the names that the function has declared by then.
fn visit_statements(function: &mut Function, visit: &mut dyn FnMut(&mut Statement, &Names<()>)) {
    fn visit_scope(scope: &mut [Statement], names: &mut Names<()>, visit: &mut dyn FnMut(&mut Statement, &Names<()>)) {
        names.enter();
        for statement in scope {
            match statement {
                Statement::Scope(inner) => visit_scope(inner, names, visit),
                Statement::Variable(variable) => names.declare(variable, ()),
                _ => visit(statement, names),
            }
        }
        names.leave();
    }
    let mut names = Names::default();
    function.returns.iter().chain(&function.parameters).for_each(|variable| names.declare(variable, ()));
    visit_scope(function.body.as_deref_mut().unwrap_or_default(), &mut names, visit);
}

/// Calls `visit` on each name in these operands that the function has not declared itself.
fn visit_outer_names(operands: &mut [Operand], locals: &Names<()>, visit: &mut dyn FnMut(&mut String)) {
    for operand in operands {
        match operand {
            Operand::Name(name) | Operand::Offset(name, _) | Operand::Address { base: Some(name), .. }
                if locals.find(name).is_none() =>
            {
                visit(name);
            }
            Operand::Coordinates(parts) | Operand::Vector(parts) | Operand::List(parts) => {
                visit_outer_names(parts, locals, visit);
            }
            _ => {}
        }
    }
}

/// Calls `visit` on each address in an initial value.
fn visit_addresses(initial: &mut Initial, visit: &mut dyn FnMut(&mut Initial)) {
    match initial {
        Initial::List(values) => values.iter_mut().for_each(|value| visit_addresses(value, visit)),
        Initial::Address { .. } => visit(initial),
        _ => {}
    }
}

/// Removes what `-G` adds, which would name things that an edit removes or renames.
fn remove_debug_information(module: &mut Module) {
    module.items.retain_mut(|item| match item {
        Item::Section { name, .. } => name == DEBUG_STRINGS,
        Item::Directive(target) if target.name == "target" => {
            target.text = target.arguments().filter(|&word| word != "debug").collect::<Vec<_>>().join(", ");
            true
        }
        _ => true,
    });
}
