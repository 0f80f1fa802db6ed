//! Folded stacks, the input of `flamegraph.pl`, inferno and speedscope.

use std::io::{self, Write};

use whyslow_profile::Profile;

use crate::single_line;

/// Writes `root;caller;leaf cost`, one line per stack with a self cost. A `;` in a name becomes `:`.
pub fn write_folded(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let profile = profile.without_lines();
    let names: Vec<_> =
        profile.functions().map(|(id, _)| single_line(profile.function_name(id)).replace(';', ":")).collect();
    let name = |node| names[profile.location_of(node).function.index()].as_str();
    let mut stack = Vec::new();
    for (node, depth) in profile.depth_first(name) {
        stack.truncate(depth);
        stack.push(name(node));
        let cost = profile.self_costs(metric)[node.index()];
        if cost > 0 {
            writeln!(out, "{} {cost}", stack.join(";"))?;
        }
    }
    Ok(())
}
