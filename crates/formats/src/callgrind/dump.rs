//! One part of a file as Callgrind itself writes it, for programs that expect no other writer.

use std::io::{self, Write};

use whyslow_profile::{FunctionId, Location, NodeId, Profile, ProfileBuilder};

use super::write::{Layout, write_costs};

/// What a dump holds.
pub struct DumpOptions<'a> {
    /// The names of the metrics to write, each with what its values are divided by.
    pub events: Vec<(&'static str, u64)>,
    /// How positions and names are written.
    pub layout: Layout,
    /// Given a function's name and module, whether its costs and calls are its caller's.
    pub is_skipped: &'a dyn Fn(&str, &str) -> bool,
}

/// Writes from the line `positions:` to the line `totals:`. An event that the profile lacks is left out.
pub fn write_callgrind_dump(profile: &Profile, options: &DumpOptions, out: &mut dyn Write) -> io::Result<()> {
    let flat = flatten(profile, options);
    write_costs(&flat, &(0..flat.metrics().len()).collect::<Vec<_>>(), options.layout, out)
}

/// What a node becomes.
#[derive(Clone, Copy)]
struct Frame {
    /// The call that led to it, or for a skipped function, that takes its costs.
    caller: Option<NodeId>,
    /// The compiled function, unless that is skipped.
    function: Option<FunctionId>,
}

/// The profile without inlined frames, regions and skipped functions. An instruction keeps its innermost line.
fn flatten(profile: &Profile, options: &DumpOptions) -> Profile {
    let events: Vec<_> =
        options.events.iter().filter_map(|&(name, unit)| Some((profile.metric(name)?, unit))).collect();
    let mut builder =
        ProfileBuilder::new(events.iter().map(|&(metric, _)| profile.metrics()[metric].clone()).collect());
    let functions: Vec<_> = (profile.functions())
        .map(|(_, old)| [old.name, old.module, old.file].map(|text| profile.string(text)))
        .map(|[name, module, file]| (builder.function(name, module, file), (options.is_skipped)(name, module)))
        .collect();
    let place = |builder: &mut ProfileBuilder, Frame { caller, function }, node| {
        let Some(function) = function else { return caller };
        let old = profile.location_of(node);
        let (file, address) = (builder.string(profile.string(old.file)), old.address);
        let address = if options.layout.has_addresses { address } else { 0 };
        let location = builder.location(Location { function, file, line: old.line, address, inlined: false });
        Some(builder.node(caller, location))
    };
    let (mut frames, mut costs) = (Vec::<Frame>::with_capacity(profile.nodes().len()), Vec::new());
    let mut remainders = vec![0; events.len()];
    for (id, node) in profile.nodes() {
        let (location, outer) = (profile.location_of(id), node.parent.map(|parent| (frames[parent.index()], parent)));
        let frame = match outer {
            Some((host, _)) if location.inlined => host,
            _ => {
                let caller = outer.and_then(|(frame, parent)| place(&mut builder, frame, parent));
                let (function, is_skipped) = functions[location.function.index()];
                let is_skipped = profile.is_region(id) || is_skipped && caller.is_some();
                Frame { caller, function: (!is_skipped).then_some(function) }
            }
        };
        frames.push(frame);
        costs.clear();
        costs.extend(events.iter().zip(&mut remainders).map(|(&(metric, unit), remainder)| {
            let cost = *remainder + profile.self_costs(metric)[id.index()];
            *remainder = cost % unit;
            cost / unit
        }));
        if costs.iter().any(|&cost| cost > 0) {
            place(&mut builder, frame, id).into_iter().for_each(|node| builder.add(node, &costs));
        }
    }
    for call in profile.calls() {
        if let (callee, false) = functions[call.callee.index()]
            && let Some(site) = place(&mut builder, frames[call.site.index()], call.site)
        {
            builder.add_calls(site, callee, call.count);
        }
    }
    builder.finish()
}
