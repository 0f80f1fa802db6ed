//! The key `system` of the report. Its keys are a contract, listed in `docs/system.md`.

use serde_json::{Value, json};
use whyslow_profile::Profile;
use whyslow_profile::system::{Channel, Core, Ending, FalseSharing, Link, Place, Sharer, WHOLE};

use super::{rerun, verdict};

pub fn for_report(profile: &Profile) -> Option<Value> {
    let system = profile.system()?;
    let ending = match system.ending() {
        Ending::Finished => "finished",
        Ending::Failure => "failure",
        Ending::Deadlock => "deadlock",
        Ending::Limit => "limit",
        Ending::Interrupted => "interrupted",
    };
    Some(json!({
        "nanoseconds": system.nanoseconds,
        "ending": ending,
        "cores": system.cores.iter().map(core).collect::<Value>(),
        "links": system.links.iter().map(link).collect::<Value>(),
        "channels": system.channels.iter().map(channel).collect::<Value>(),
        "false_sharing": system.false_sharing.iter().map(false_sharing).collect::<Value>(),
        "remapping": system.remapping.as_ref().map(|it| json!({"set": it.overrides, "nanoseconds": it.nanoseconds})),
        "advice": verdict::advice(system),
    }))
}

/// The same, with the rest of the terminal's sentences.
pub fn for_page(profile: &Profile) -> Option<Value> {
    let (mut value, system) = (for_report(profile)?, profile.system()?);
    value["stop"] = verdict::ending(system).into();
    value["rerun"] = rerun(profile, system).into();
    Some(value)
}

fn series(shares: &[u32]) -> Value {
    shares.iter().map(|&share| f64::from(share) / f64::from(WHOLE)).collect()
}

fn place(Place { function, file, line }: &Place) -> Value {
    json!({"function": function, "file": (!file.is_empty()).then_some(file), "line": (*line > 0).then_some(line)})
}

fn core(core: &Core) -> Value {
    let wait = core.wait.as_ref();
    let others = wait.into_iter().flat_map(|wait| &wait.others);
    let others: Vec<Value> = others.map(|other| other.stack.iter().map(place).collect::<Value>()).collect();
    json!({
        "name": core.name,
        "machine": core.machine,
        "clock_hz": core.clock_hz,
        "program": core.program,
        "ram": if core.ram.is_empty() { "local" } else { &core.ram },
        "instructions": core.instructions,
        "cycles": core.cycles,
        "running_cycles": core.running_cycles(),
        "transfer_cycles": core.transfer_cycles,
        "contention_cycles": core.contention_cycles,
        "waiting_cycles": core.waiting_cycles,
        "coherence_misses": core.coherence_misses,
        "status": core.status,
        "waits_for": wait.map(|wait| &wait.what),
        "waits_at": wait.map(|wait| wait.stack.iter().map(place).collect::<Value>()),
        "other_threads_wait_at": others,
        "timeline": {
            "running": series(&core.running),
            "transfer": series(&core.transfer),
            "contention": series(&core.contention),
            "waiting": series(&core.waiting),
        },
    })
}

fn link(Link { name, transfers, busy_nanoseconds, contention_nanoseconds, busy }: &Link) -> Value {
    json!({
        "name": name,
        "transfers": transfers,
        "busy_nanoseconds": busy_nanoseconds,
        "contention_nanoseconds": contention_nanoseconds,
        "timeline": {"busy": series(busy)},
    })
}

fn channel(channel: &Channel) -> Value {
    json!({
        "name": channel.name,
        "kind": channel.kind,
        "depth": channel.depth,
        "words": channel.words,
        "most_held": channel.most_held,
        "full_nanoseconds": channel.full_nanoseconds,
        "empty_nanoseconds": channel.empty_nanoseconds,
    })
}

fn false_sharing(FalseSharing { address, misses, cycles, sharers }: &FalseSharing) -> Value {
    let sharer = |sharer: &Sharer| {
        json!({
            "core": sharer.core,
            "variable": sharer.variable,
            "address": format!("{:#x}", sharer.address),
            "place": place(&sharer.place),
            "writes": sharer.writes,
            "misses": sharer.misses,
            "cycles": sharer.cycles,
        })
    };
    let sharers: Value = sharers.iter().map(sharer).collect();
    json!({"address": format!("{address:#x}"), "misses": misses, "cycles": cycles, "sharers": sharers})
}
