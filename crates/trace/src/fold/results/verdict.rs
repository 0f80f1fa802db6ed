//! What to tell the user about the trace: whether it fits its ELFs, and what it left open.

use whyslow_profile::RunDetails;

use crate::fold::FoldError;
use crate::fold::code::programs::Program;
use crate::fold::code::{Placement, Role};
use crate::fold::walk::Shared;

#[derive(Default)]
pub struct Incidents {
    pub gaps: u64,
    /// Commits that were not in the trace, and whose way was clear.
    pub missing: u64,
    pub steps_back: u64,
    pub ambiguous_switches: u64,
    pub has_labels: bool,
    pub is_too_long: bool,
    charged: u64,
}

impl Incidents {
    pub fn note_charged(&mut self, amount: u64) {
        self.charged = self.charged.saturating_add(amount);
        self.is_too_long |= self.charged >= 1 << 62;
    }
}

fn mismatch(program: &Program) -> Option<String> {
    let (path, agreement) = (&program.path, &program.agreement);
    let evidence = match agreement.first_difference {
        Some((address, traced, own)) => format!(
            "{} of the {} instructions that ran are other words in the file, such as {own:#x} at {address:#x}, where the \
             trace has {traced:#x}",
            agreement.different, agreement.compared
        ),
        None => format!(
            "{} of the {} instructions that ran cannot lead to the PC that follows them",
            agreement.unexplained, agreement.seen
        ),
    };
    program.is_mismatch().then(|| format!("{path} does not match the trace: {evidence}"))
}

const REMEDY: &str = "give the very build that was traced, and FILE@ADDRESS if it was loaded elsewhere";

/// Adds facts and warnings, or refuses a trace that has nothing to do with its ELFs.
pub fn judge(shared: &Shared, details: &mut RunDetails) -> Result<(), FoldError> {
    let (code, incidents, tree) = (&shared.code, &shared.incidents, &shared.tree);
    let mut weights = vec![0u64; code.functions.len()];
    for context in &tree.contexts {
        weights[context.function.index()] += context.weight;
    }
    let functions = || code.functions.iter().zip(weights.iter().copied());
    let is_outside = |name: &str, role| role == Role::Nameless && !name.starts_with("[ambiguous");
    let outside = || functions().filter(|(function, _)| is_outside(&function.name, function.role));
    let in_code: u64 = functions().filter(|(it, _)| it.role != Role::Marker).map(|(_, weight)| weight).sum();
    let share = outside().map(|(_, weight)| weight).sum::<u64>() as f64 / in_code.max(1) as f64;
    let busiest = outside().max_by_key(|&(_, weight)| weight).map_or("", |(function, _)| &function.name);

    let is_ambiguous = code.placements.iter().any(|placement| matches!(placement, Placement::Ambiguous(_)));
    let has_run = |program: &&Program| program.agreement.seen > 0;
    let mismatches: Vec<_> = code.programs.iter().filter_map(mismatch).collect();
    let has_code = outside().next().is_some() || code.programs.iter().any(|program| has_run(&program));
    if !code.programs.is_empty()
        && has_code
        && !is_ambiguous
        && code.programs.iter().filter(has_run).count() == mismatches.len()
    {
        let extent = |program: &Program| {
            let part = program.parts.first().cloned().unwrap_or_default();
            format!("{} (code at {:#x} to {:#x})", program.path, part.start, part.end)
        };
        let files = code.programs.iter().map(extent).collect::<Vec<_>>().join(" or ");
        let all_outside =
            format!("the ELF does not match the trace: all its PCs are outside {files}, most in {busiest}");
        let problem = if mismatches.is_empty() { all_outside } else { mismatches.join("; ") };
        return Err(FoldError::Mismatch(format!("{problem}; {REMEDY}")));
    }

    let (facts, warnings) = (&mut details.facts, &mut details.warnings);
    warnings.extend(mismatches.into_iter().map(|problem| format!("{problem}; {REMEDY}")));
    if share > 0.5 && !code.programs.is_empty() {
        warnings.push(format!(
            "most PCs ({:.0}% of the time) are outside the ELFs, chiefly in {busiest}, so one does not match the trace or is \
             missing; {REMEDY}",
            share * 100.0
        ));
    }
    for (index, program) in code.programs.iter().enumerate() {
        let (name, agreement) = (program.name(), &program.agreement);
        warnings.extend(program.warnings.iter().cloned());
        let places = code.placements.iter().filter_map(|placement| match placement {
            Placement::File { program: owner, part, bias, is_user: false } if *owner == index && *bias != 0 => {
                (Some(part) == program.parts.first()).then(|| format!("{:#x}", program.base.wrapping_add(*bias)))
            }
            _ => None,
        });
        match &places.collect::<Vec<_>>()[..] {
            _ if agreement.seen == 0 && has_code => facts.push((name.to_owned(), "not seen to run".to_owned())),
            [] => {}
            few @ ([_] | [_, _] | [_, _, _]) => facts.push((name.to_owned(), format!("loaded at {}", few.join(", ")))),
            many => facts.push((name.to_owned(), format!("loaded at {} addresses", many.len()))),
        }
        let Some((address, ..)) = agreement.first_difference.filter(|_| !program.is_mismatch()) else { continue };
        if program.is_patched() {
            facts.push((name.to_owned(), format!("{} instructions patched at run time", agreement.different)));
        } else {
            warnings.push(format!(
                "{name} does not match the trace in {} of {} instructions, first at {address:#x}; unless it rewrites its own \
                 code, {REMEDY}",
                agreement.different, agreement.compared
            ));
        }
    }

    let counts = [
        ("Gaps in the trace", incidents.gaps),
        ("Missing commits", incidents.missing),
        ("Ambiguous task switches", incidents.ambiguous_switches),
    ];
    facts.extend(
        counts.into_iter().filter(|&(_, count)| count > 0).map(|(label, count)| (label.into(), count.to_string())),
    );
    if tree.has_folded_recursion {
        facts.push(("Recursion".into(), "folded where it is deepest or most varied".into()));
    }
    if incidents.steps_back > 0 {
        let count = incidents.steps_back;
        warnings
            .push(format!("time runs backwards {count} times, each taken as a gap; give each core a trace of its own"));
    }
    let narrow = "count less with --start and --stop";
    let limits = [
        (
            tree.has_lost_callers,
            "there are more calling contexts than fit in memory, so some functions lack their callers",
        ),
        (tree.has_detached_traps, "there are so many calling contexts that later traps are roots of their own"),
        (code.is_full, "more than a million different instructions ran, so later ones have no names"),
    ];
    warnings.extend(limits.into_iter().filter(|limit| limit.0).map(|(_, problem)| format!("{problem}; {narrow}")));
    if !tree.summaries.is_empty() {
        let cycles = tree.summaries.values().map(|sums| sums[usize::from(!shared.is_timed)]).sum::<u64>();
        warnings.push(format!(
            "to bound the profile's size, the cheapest calling contexts ({:.2}% of the time) are charged to their function's \
             first line; {narrow} to see their lines",
            cycles as f64 * 100.0 / in_code.max(1) as f64
        ));
    }
    warnings.extend(code.triggers.warnings());
    warnings.extend(shared.counters.warnings.iter().cloned());
    Ok(())
}
