//! Takes what the readers send to the folder, always from the trace that is furthest behind.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use whyslow_profile::{Profile, RunDetails, Track};

use super::input::{is_stdin, name_of};
use super::output::{Header, Message, Notes, Output};
use super::{Error, Options, Problem, counters, format};
use crate::fold::{self, Folder, Lane};

/// How many batches a reader may be ahead.
const BATCHES_IN_FLIGHT: usize = 8;
/// How long a silent pipe holds up the other traces. Its writer may be waiting for them to be read.
const PATIENCE: Duration = Duration::from_millis(200);
const PATIENCE_WHEN_ALL_ARE_SILENT: Duration = Duration::from_millis(2);

/// Reads the traces and counter files to their ends, and gives their profile.
/// `progress` is told now and then how many instructions have been read.
pub fn profile(options: &Options, progress: &mut dyn FnMut(u64)) -> Result<Profile, Error> {
    let began = Instant::now();
    let command = options.traces.iter().map(|path| path.display().to_string()).collect();
    let mut details = RunDetails { command, source: "trace".to_owned(), ..RunDetails::default() };
    let mut tracks = Vec::new();
    for path in &options.counters {
        let (more, notes) = counters::read(path, &options.interrupt).map_err(in_file(path))?;
        tracks.extend(more);
        report(&mut details, "Counters", path, "AutoCounter", notes);
    }
    let mut merger = Merger { options, tracks, started: None, instructions: 0 };
    thread::scope(|scope| {
        let start = |path| {
            let (sender, messages) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
            let reader = scope.spawn(move || format::read(path, options, Output::new(sender)));
            Trace::new(path, messages, reader)
        };
        let mut traces: Vec<_> = options.traces.iter().map(|path| start(path.as_path())).collect();
        let outcome = merger.take_all(&mut traces, progress);
        if outcome.is_err() {
            options.interrupt.store(true, Ordering::Relaxed);
        }
        for trace in traces {
            if let Some(notes) = trace.notes {
                report(&mut details, "Trace", trace.path, without_article(trace.format), notes);
            }
        }
        outcome
    })?;
    let Some(Started { folder, .. }) = merger.started else {
        return Err(in_file(options.traces.first().map_or(Path::new("-"), |path| path))(Problem::Interrupted));
    };
    if options.interrupt.load(Ordering::Relaxed) {
        details.warnings.push("interrupted: the profile covers what had been read".to_owned());
    }
    details.host_seconds = began.elapsed().as_secs_f64();
    Ok(folder.finish(details)?)
}

fn in_file(path: &Path) -> impl FnOnce(Problem) -> Error {
    move |problem| Error::File { name: name_of(path), problem }
}

fn without_article(format: &str) -> &str {
    format.strip_prefix("a ").or(format.strip_prefix("an ")).unwrap_or(format)
}

fn report(details: &mut RunDetails, label: &str, path: &Path, format: &str, notes: Notes) {
    let name = name_of(path);
    let skipped = notes.skipped_lines.filter(|&count| count > 0).map(|count| format!("lines skipped: {count}"));
    let parts: Vec<_> = [Some(format.to_owned()), notes.detail, skipped].into_iter().flatten().collect();
    details.facts.push((label.to_owned(), format!("{name} ({})", parts.join(", "))));
    details.warnings.extend(notes.warnings.iter().map(|warning| format!("{name}: {warning}")));
}

struct Trace<'a> {
    path: &'a Path,
    messages: Receiver<Message>,
    /// `None` once it has ended.
    reader: Option<ScopedJoinHandle<'a, Result<Notes, Problem>>>,
    is_pipe: bool,
    /// A pipe that sent nothing when last waited for.
    is_silent: bool,
    format: &'static str,
    lanes: Vec<Lane>,
    /// How far it has come, in cycles or else instructions.
    time: u64,
    notes: Option<Notes>,
}

impl<'a> Trace<'a> {
    fn new(path: &'a Path, messages: Receiver<Message>, reader: ScopedJoinHandle<'a, Result<Notes, Problem>>) -> Self {
        let is_pipe = !if is_stdin(path) { Path::new("/dev/stdin") } else { path }.is_file();
        let (reader, lanes) = (Some(reader), Vec::new());
        Self { path, messages, reader, is_pipe, is_silent: false, format: "", lanes, time: 0, notes: None }
    }

    fn end(&mut self) -> Result<(), Error> {
        match self.reader.take().map(ScopedJoinHandle::join) {
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            Some(Ok(Ok(notes))) => self.notes = Some(notes),
            // The other traces may have got further.
            Some(Ok(Err(Problem::Interrupted))) | None => {}
            Some(Ok(Err(problem))) => return Err(in_file(self.path)(problem)),
        }
        Ok(())
    }
}

struct Merger<'a> {
    options: &'a Options,
    tracks: Vec<Track>,
    started: Option<Started>,
    instructions: u64,
}

/// What the first header set up.
struct Started {
    folder: Folder,
    header: Header,
    name: String,
}

impl Merger<'_> {
    fn take_all(&mut self, traces: &mut [Trace], progress: &mut dyn FnMut(u64)) -> Result<(), Error> {
        let mut order: Vec<usize> = (0..traces.len()).collect();
        while !order.is_empty() {
            order.sort_by_key(|&index| (traces[index].time, index));
            let are_all_silent = order.iter().all(|&index| traces[index].is_silent);
            for &index in &order {
                let trace = &mut traces[index];
                let patience = match trace.is_silent {
                    false => PATIENCE,
                    true if are_all_silent && index == order[0] => PATIENCE_WHEN_ALL_ARE_SILENT,
                    true => Duration::ZERO,
                };
                let received = trace.messages.recv_timeout(if order.len() == 1 { PATIENCE } else { patience });
                trace.is_silent = trace.is_pipe && matches!(received, Err(RecvTimeoutError::Timeout));
                match received {
                    Ok(message) => self.take(trace, message)?,
                    Err(RecvTimeoutError::Disconnected) => trace.end()?,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                if !trace.is_silent {
                    break;
                }
            }
            order.retain(|&index| traces[index].reader.is_some());
            progress(self.instructions);
        }
        Ok(())
    }

    fn begin(&mut self, trace: &mut Trace, header: Header) -> Result<(), Error> {
        trace.format = header.format;
        let Some(Started { header: first, name, .. }) = &self.started else {
            let (cycles, events) = (header.cycles, header.events.clone());
            let mut folder = Folder::new(fold::Options { cycles, events, ..self.options.fold.clone() })?;
            if !self.tracks.is_empty() {
                if cycles.is_none() {
                    return Err(in_file(trace.path)(Problem::CountersNeedCycles(header.format)));
                }
                folder.counters(None, std::mem::take(&mut self.tracks));
            }
            self.started = Some(Started { folder, header, name: name_of(trace.path) });
            return Ok(());
        };
        if (first.cycles, first.needs_code, &first.events) == (header.cycles, header.needs_code, &header.events) {
            return Ok(());
        }
        let unlike = Problem::Unlike { format: header.format, other: name.clone(), other_format: first.format };
        Err(in_file(trace.path)(unlike))
    }

    fn take(&mut self, trace: &mut Trace, message: Message) -> Result<(), Error> {
        if let Message::Header(header) = message {
            if header.needs_code && self.options.fold.elfs.is_empty() {
                return Err(in_file(trace.path)(Problem::ElfNeeded(header.format)));
            }
            return self.begin(trace, header);
        }
        let Started { folder, header, .. } = self.started.as_mut().expect("a reader sends its header first");
        match message {
            Message::Header(_) => {}
            Message::Core(name) => {
                let name = match (name, self.options.traces.len()) {
                    (name, 1) => name.unwrap_or_else(|| "core 0".to_owned()),
                    (Some(name), _) => format!("{}, {name}", name_of(trace.path)),
                    (None, _) => name_of(trace.path),
                };
                trace.lanes.push(folder.lane(&name));
            }
            Message::Commits { core, commits, events } => {
                self.instructions += commits.len() as u64;
                trace.time = match (header.cycles, commits.last()) {
                    (Some(_), Some(last)) => last.cycle,
                    _ => trace.time.saturating_add(commits.len() as u64),
                };
                if events.is_empty() {
                    folder.commits(trace.lanes[core.0], commits.iter().copied());
                } else {
                    folder.commits_with_events(trace.lanes[core.0], &commits, &events);
                }
            }
            Message::Packed { core, commits } => {
                self.instructions += commits.words.len() as u64;
                trace.time = commits.cycles.end;
                folder.packed(trace.lanes[core.0], &commits);
            }
            Message::Repeat { core, times } => folder.repeat(trace.lanes[core.0], times),
            Message::Gap(core) => folder.gap(trace.lanes[core.0]),
            Message::Labels { core, labels, names } => {
                for label in labels {
                    let step = if label.enters { Folder::enter } else { Folder::leave };
                    step(folder, trace.lanes[core.0], label.cycle, label.depth, &names[label.name]);
                    trace.time = label.cycle;
                }
            }
            Message::AddressOf { symbol, reply } => drop(reply.send(folder.address_of(&symbol))),
        }
        Ok(())
    }
}
