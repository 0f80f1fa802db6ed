//! What a system's cores, bus and channels did, for the terminal and as JSON.

mod json;
mod verdict;

use std::cmp::Reverse;

use whyslow_profile::Profile;
use whyslow_profile::system::{self, COLUMNS, Core, Place, System, WHOLE};

pub(crate) use self::json::{for_page, for_report};
use crate::costs;
use crate::names;
use crate::summary::WIDTH;
use crate::table::{Cell, Table};
use crate::text::{
    BOLD, DIM, HOT, PLAIN, base_name, compact, counted, duration, frequency, grouped, heat, paint, paragraph, percent,
    quote, ratio, shorten,
};

const STRIP_WIDTH: usize = 60;
const LABEL_WIDTH: usize = 16;
const HEIGHTS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const STALLED_LINES: usize = 6;
const SHARED_LINES: usize = 3;
const SHARERS: usize = 8;
const NAME_WIDTH: usize = 28;

/// Empty unless the profile is of a system. It ends in a blank line.
pub(crate) fn text(profile: &Profile, colour: bool) -> String {
    let Some(system) = profile.system() else { return String::new() };
    let parts = [
        cores(system, colour),
        strips(system, colour),
        links(system, colour),
        channels(system, colour),
        stalled_lines(profile, colour),
        false_sharing(system, colour),
        conclusion(profile, system, colour),
    ];
    parts.iter().filter(|part| !part.is_empty()).map(|part| format!("{part}\n")).collect()
}

fn time(nanoseconds: u64) -> String {
    duration(nanoseconds as f64 / 1e9)
}

/// The length of the whole run in a core's cycles.
fn span(system: &System, core: &Core) -> u64 {
    ((system.nanoseconds as f64 * core.clock_hz as f64 / 1e9) as u64).max(core.cycles)
}

/// `filter.c:12 in main`
fn place(Place { function, file, line }: &Place) -> String {
    let function = names::fitted(function, NAME_WIDTH);
    if *line == 0 { function } else { format!("{}:{line} in {function}", base_name(file)) }
}

fn table(headings: &[&str], text_heading: &str) -> Table {
    Table::new(headings.iter().map(|&heading| heading.to_owned()).collect(), text_heading)
}

fn cores(system: &System, colour: bool) -> String {
    let mut table = table(&["running", "transfer", "contention", "waiting", "IPC"], "core");
    for core in &system.cores {
        let whole = span(system, core);
        let share = |cycles| Cell::plain(percent(cycles, whole));
        let ipc = ratio(core.instructions, core.cycles.saturating_sub(core.waiting_cycles));
        let numbers = vec![
            share(core.running_cycles()),
            share(core.transfer_cycles),
            Cell(percent(core.contention_cycles, whole), heat(core.contention_cycles, whole)),
            share(core.waiting_cycles),
            Cell::plain(ipc.map_or("-".into(), |ipc| format!("{ipc:.2}"))),
        ];
        let what = format!("  {} on {}, {}", core.program, core.machine, frequency(core.clock_hz));
        table.push(numbers, vec![Cell::plain(core.name.clone()), Cell(what, DIM)]);
    }
    let heading = format!("The run took {} (modelled).", time(system.nanoseconds));
    format!("{}\n{}", paint(&heading, BOLD, colour), table.render(colour))
}

fn strips(system: &System, colour: bool) -> String {
    let cores = system.cores.iter().map(|core| (&core.name, &core.running));
    let rows: Vec<_> = cores.chain(system.links.iter().map(|link| (&link.name, &link.busy))).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count().min(LABEL_WIDTH)).max().unwrap_or(0);
    let bar = |shares: &[u32]| {
        let (sum, whole) = (shares.iter().sum::<u32>() as usize, shares.len() * WHOLE as usize);
        HEIGHTS[((sum * (HEIGHTS.len() - 1) + whole / 2) / whole).max(usize::from(sum > 0))]
    };
    let row = |(name, series): &(&String, &Vec<u32>)| {
        let strip: String = series.chunks(COLUMNS / STRIP_WIDTH).map(bar).collect();
        paint(&format!("  {:width$}  {strip}", shorten(name, LABEL_WIDTH)), PLAIN, colour) + "\n"
    };
    let legend = format!("  {:width$}  Running or busy, from the start to {}", "", time(system.nanoseconds));
    rows.iter().map(row).collect::<String>() + &paint(&legend, DIM, colour) + "\n"
}

fn links(system: &System, colour: bool) -> String {
    let mut table = table(&["busy", "transfers", "mean wait"], "link");
    for link in &system.links {
        let wait = ratio(link.contention_nanoseconds, link.transfers).unwrap_or(0.0);
        let numbers =
            [percent(link.busy_nanoseconds, system.nanoseconds), grouped(link.transfers), duration(wait / 1e9)];
        table.push(numbers.map(Cell::plain).into(), vec![Cell::plain(link.name.clone())]);
    }
    if system.links.is_empty() { String::new() } else { table.render(colour) }
}

fn channels(system: &System, colour: bool) -> String {
    let mut table = table(&["words", "most held", "writer waits", "reader waits"], "channel");
    for channel in &system.channels {
        let [full, empty] =
            [channel.full_nanoseconds, channel.empty_nanoseconds].map(|it| percent(it, system.nanoseconds));
        let numbers = [grouped(channel.words), format!("{} of {}", channel.most_held, channel.depth), full, empty];
        let text = vec![Cell::plain(channel.name.clone()), Cell(format!("  {}", channel.kind), DIM)];
        table.push(numbers.map(Cell::plain).into(), text);
    }
    if system.channels.is_empty() { String::new() } else { table.render(colour) }
}

/// The source lines that lose most to other cores.
fn stalled_lines(profile: &Profile, colour: bool) -> String {
    let names = [system::WAITING, system::CONTENTION, system::TRANSFER, system::COHERENCE_MISSES];
    let metrics: Vec<_> = names.iter().map_while(|name| profile.metric(name)).collect();
    let stall = |own: &[u64]| metrics.iter().take(3).map(|&metric| own[metric]).fold(0, u64::saturating_add);
    let least = profile.total(profile.default_metric()) / 1000;
    let mut rows = profile.gather(costs::Line::of, |metric| metrics.contains(&metric));
    rows.retain(|row| stall(&row.own) > least);
    rows.sort_by_key(|row| (Reverse(stall(&row.own)), row.key));
    let mut table = table(&["waiting", "contention", "transfer", "coherence misses"][..metrics.len()], "line");
    for row in rows.iter().take(STALLED_LINES) {
        let (function, file) = (profile.function_name(row.key.function).into(), profile.string(row.key.file).into());
        let numbers = metrics.iter().map(|&metric| Cell::plain(compact(row.own[metric]))).collect();
        table.push(numbers, vec![Cell::plain(place(&Place { function, file, line: row.key.number }))]);
    }
    if rows.is_empty() { String::new() } else { table.render(colour) }
}

fn false_sharing(system: &System, colour: bool) -> String {
    let line = |shared: &system::FalseSharing| {
        let mut table = table(&["misses", "cycles"], "variable");
        let mut sharers: Vec<_> = shared.sharers.iter().collect();
        sharers.sort_by_key(|sharer| Reverse(sharer.cycles));
        sharers.truncate(SHARERS);
        sharers.sort_by_key(|sharer| sharer.address);
        for sharer in sharers {
            let verb = if sharer.writes { "writes" } else { "reads" };
            let whose = Cell(format!("  {} {verb} at {}", sharer.core, place(&sharer.place)), DIM);
            let numbers = [sharer.misses, sharer.cycles].map(|count| Cell::plain(grouped(count)));
            table.push(numbers.into(), vec![Cell::plain(sharer.variable.clone()), whose]);
        }
        let heading = format!(
            "False sharing of the cache line at {:#x} cost {}:",
            shared.address,
            counted(shared.cycles, "cycle")
        );
        format!("{}\n{}", paint(&heading, BOLD, colour), table.render(colour))
    };
    verdict::notable_sharing(system).take(SHARED_LINES).map(line).collect::<Vec<_>>().join("\n")
}

fn conclusion(profile: &Profile, system: &System, colour: bool) -> String {
    let style = if system.ending() == system::Ending::Deadlock { HOT } else { BOLD };
    let mut text: String = verdict::ending(system).iter().map(|it| paragraph("", it, WIDTH, style, colour)).collect();
    let waits = system.cores.iter().flat_map(|core| {
        let threads = core.wait.iter().flat_map(|wait| std::iter::once(wait).chain(&wait.others));
        threads.map(move |wait| (core, wait))
    });
    for (core, wait) in waits {
        text += &paragraph(
            "  ",
            &format!("{} ({}) waits for {}", core.name, core.program, wait.what),
            WIDTH,
            PLAIN,
            colour,
        );
        text.extend(
            verdict::telling_frames(&wait.stack)
                .map(|it| paint(&format!("      at {}", place(it)), DIM, colour) + "\n"),
        );
    }
    text.extend(verdict::advice(system).iter().map(|advice| paragraph("", advice, WIDTH, PLAIN, colour)));
    text.extend(rerun(profile, system).map(|command| paint(&format!("  {command}"), BOLD, colour) + "\n"));
    text
}

/// The command that tries the suggested mapping.
fn rerun(profile: &Profile, system: &System) -> Option<String> {
    let words = profile.run()?.command.iter().map(|word| quote(word));
    let overrides = system.remapping.as_ref()?.overrides.iter().map(|assignment| format!("--set {assignment}"));
    Some(format!("whyslow system {}", words.chain(overrides).collect::<Vec<_>>().join(" ")))
}
