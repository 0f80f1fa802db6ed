//! Finds the code that `--ideal` names.

use whyslow_profile::{Categories, Profile};
use whyslow_stacks::FunctionId;

use super::Ideal;
use crate::functions::{FunctionMap, Module};
use whyslow_symbols::nearest_names;

/// Whether `name`, as a report prints it, is `wanted` with or without its parameters.
fn is_called(name: &str, wanted: &str) -> bool {
    name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
}

fn chosen(ideals: &[Ideal], is_here: impl Fn(&str) -> bool) -> Categories {
    ideals.iter().filter(|ideal| ideal.function.as_deref().is_none_or(&is_here)).map(|ideal| ideal.category).collect()
}

/// What is idealised in all of a compiled function.
pub fn in_function(ideals: &[Ideal], id: FunctionId, functions: &FunctionMap) -> Categories {
    let function = functions.function(id);
    chosen(ideals, |wanted| {
        let has_alias = |module: &Module| module.image.find(wanted).contains(&function.entry.wrapping_sub(module.bias));
        is_called(&function.name, wanted) || functions.module_of(id).is_some_and(has_alias)
    })
}

/// What is idealised at `pc` because of the functions that were inlined there.
pub fn inlined_at(ideals: &[Ideal], id: FunctionId, pc: u64, functions: &FunctionMap) -> Categories {
    let module = functions.module_of(id).filter(|_| ideals.iter().any(|ideal| ideal.function.is_some()));
    let Some(module) = module else { return Categories::NONE };
    let frames = module.image.frames(pc.wrapping_sub(module.bias));
    let names = || frames.iter().filter_map(|frame| frame.function.as_deref());
    chosen(ideals, |wanted| names().any(|name| is_called(name, wanted)))
}

/// The complaint, if a function is neither in the first process's images nor in the profile. Only the end of a run can
/// tell, since it may be inlined, in a library that is loaded late, or in a child.
pub fn unknown_function(ideals: &[Ideal], functions: &FunctionMap, profile: &Profile) -> Option<String> {
    let seen = || profile.functions().map(|(_, function)| profile.string(function.name));
    let is_known = |wanted: &str| {
        seen().any(|name| is_called(name, wanted))
            || functions.modules().iter().any(|module| !module.image.find(wanted).is_empty())
    };
    let wanted = ideals.iter().filter_map(|ideal| ideal.function.as_deref()).find(|wanted| !is_known(wanted))?;
    let nearest = nearest_names(wanted, functions.names().chain(seen().map(str::to_owned)));
    let nearest = if nearest.is_empty() { String::new() } else { format!(" (nearest: {})", nearest.join(", ")) };
    Some(format!("--ideal: there is no function called {wanted}{nearest}; `whyslow report` lists those that ran"))
}
