//! Makes a module use variables that another module owns.

use std::collections::{HashMap, HashSet};

use whyslow_ptx::{Initial, Item, Module, Operand, Space, Statement, parse_statements};

use super::{remove_debug_information, visit_addresses, visit_outer_names, visit_statements};

/// What a module's code and data name.
#[derive(Default)]
pub struct Survey {
    /// The `.global` variables that are used, except those whose initial values point at functions.
    pub globals: Vec<String>,
    /// Likewise the `.const` ones.
    pub constants: Vec<String>,
    pub kernels: HashSet<String>,
    pub calls_through_pointers: bool,
}

impl Survey {
    pub fn of(module: &mut Module) -> Survey {
        let mut survey = Survey::default();
        let functions: HashSet<String> = module.functions().map(|function| function.name.clone()).collect();
        let (mut used, mut holding_code) = (HashSet::new(), HashSet::new());
        for item in &mut module.items {
            match item {
                Item::Function(function) => {
                    survey.kernels.extend(function.is_kernel.then(|| function.name.clone()));
                    visit_statements(function, &mut |statement, locals| match statement {
                        Statement::Instruction(instruction) => {
                            visit_outer_names(&mut instruction.operands, locals, &mut |name| {
                                _ = used.insert(name.clone())
                            });
                        }
                        Statement::Directive(directive) => {
                            survey.calls_through_pointers |=
                                matches!(&*directive.name, "callprototype" | "calltargets");
                        }
                        _ => {}
                    });
                }
                Item::Variable(variable) => {
                    let Some(initial) = &mut variable.initial else { continue };
                    visit_addresses(initial, &mut |address| {
                        let Initial::Address { name, .. } = address else { return };
                        used.insert(name.clone());
                        holding_code.extend(functions.contains(name).then(|| variable.name.clone()));
                    });
                }
                _ => {}
            }
        }
        for variable in
            module.variables().filter(|each| used.contains(&each.name) && !holding_code.contains(&each.name))
        {
            match variable.space {
                Space::Global => survey.globals.push(variable.name.clone()),
                Space::Const => survey.constants.push(variable.name.clone()),
                _ => {}
            }
        }
        survey
    }
}

/// Replaces each of these `.global` variables by its address, and removes kernels that will not be launched.
pub fn rebind(module: &mut Module, addresses: &HashMap<String, u64>, unwanted_kernels: &HashSet<String>) {
    remove_debug_information(module);
    module.items.retain(|item| match item {
        Item::Variable(variable) => !addresses.contains_key(&variable.name),
        Item::Function(function) => !unwanted_kernels.contains(&function.name),
        _ => true,
    });
    for item in &mut module.items {
        match item {
            Item::Variable(variable) => {
                variable
                    .initial
                    .iter_mut()
                    .for_each(|initial| visit_addresses(initial, &mut |each| resolve(each, addresses)));
            }
            Item::Function(function) => visit_statements(function, &mut |statement, locals| {
                let Statement::Instruction(instruction) = statement else { return };
                // An operand's immediate address has only 32 bits, so each goes through a register.
                let mut prelude = Vec::new();
                for (index, operand) in instruction.operands.iter_mut().enumerate() {
                    let offset = if let Operand::Offset(_, offset) = operand { Some(*offset) } else { None };
                    let (before, mut register) = (prelude.len(), String::new());
                    visit_outer_names(std::slice::from_mut(operand), locals, &mut |name| {
                        let Some(address) = addresses.get(name) else { return };
                        register = format!("%whyslow_bound_{index}_{}", prelude.len());
                        let address = address.wrapping_add_signed(offset.unwrap_or(0));
                        let text = format!(".reg .b64 {register}; mov.u64 {register}, {address};");
                        prelude.extend(parse_statements(&text).expect("that is PTX"));
                        name.clone_from(&register);
                    });
                    if offset.is_some() && prelude.len() > before {
                        *operand = Operand::Name(register);
                    }
                }
                if !prelude.is_empty() {
                    prelude.push(statement.clone());
                    *statement = Statement::Scope(prelude);
                }
            }),
            _ => {}
        }
    }
}

fn resolve(initial: &mut Initial, addresses: &HashMap<String, u64>) {
    let Initial::Address { name, offset, mask, .. } = initial else { return };
    if let Some(address) = addresses.get(name) {
        let mask = mask.unwrap_or(u64::MAX);
        *initial =
            Initial::Int((address.wrapping_add_signed(*offset) & mask).wrapping_shr(mask.trailing_zeros()) as i64);
    }
}
