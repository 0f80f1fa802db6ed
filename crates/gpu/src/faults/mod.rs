//! Campaigns of runs with one bit flipped in each. `cuda/faults.cu` does the flipping.

mod injector;
mod judge;
mod log;
mod mirror;
mod runner;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use whyslow_profile::Exit;
use whyslow_profile::gpu::Injection;

use self::injector::{Injector, LANDING_COUNTERS};
use self::judge::OUTCOMES;
use self::log::{Log, Record};
use self::runner::{Run, Runner};
use crate::assemble::Assembly;
use crate::process::interruption;
use crate::results::KernelResults;
use crate::site::Code;
use crate::{Outcome, Request, names};

const FILES_NAMED: usize = 5;

pub struct Campaign {
    pub injections: u32,
    pub seed: u64,
    /// How many runs at once. Otherwise one for each core, or one on a device.
    pub jobs: Option<NonZero<usize>>,
    /// Otherwise it follows from the runs without a fault.
    pub timeout: Option<Duration>,
    /// Patterns of lines and file names that are not compared.
    pub ignored: Vec<String>,
    /// Whether the kernel must keep runs from writing outside their copy of the working folder.
    pub is_confined: bool,
    /// Where finished runs are noted, and looked for.
    pub log: Option<PathBuf>,
}

/// One injection, made again.
pub struct Replay {
    /// For people: labels and values.
    pub facts: Vec<(&'static str, String)>,
    pub exit: Exit,
}

fn scratch() -> Result<tempfile::TempDir> {
    tempfile::tempdir_in(std::path::absolute(std::env::temp_dir())?).context("cannot make a temporary folder")
}

/// The program keeps its streams, as far as one run can stand for all. A closed one is no reason to stop.
fn pass_on(run: &Run) {
    let _ = io::stdout().write_all(&run.stdout).and_then(|()| io::stdout().flush());
    let _ = io::stderr().write_all(&run.stderr);
}

/// `progress` hears how many injections are done. After Ctrl-C, the profile holds those.
pub fn campaign(request: &Request, campaign: &Campaign, progress: &(dyn Fn(u32) + Sync)) -> Result<Outcome> {
    let (began, scratch) = (Instant::now(), scratch()?);
    let mut first = Runner::new(request, scratch.path(), 0, campaign.is_confined)?;
    let injector = Injector::new(request, campaign, 0..campaign.injections, &mut first)?;
    pass_on(&injector.judge.golden);
    let files = injector.judge.compared_files(&first.mirror);
    let opened = campaign.log.as_ref().map(|path| Log::open(path, injector.fingerprint)).transpose()?;
    let (log, mut done) = opened.map_or_else(Default::default, |(log, done)| (Some(log), done));
    done.retain(|&number, record| number < campaign.injections && code_of(&injector, record).is_some());
    let resumed = done.len();

    let pending: Vec<u32> = (0..campaign.injections).filter(|number| !done.contains_key(number)).collect();
    let usual = if injector.is_on_device { None } else { thread::available_parallelism().ok() };
    let jobs = campaign.jobs.or(usual).map_or(1, NonZero::get).min(pending.len());
    let others = (1..jobs).map(|number| Runner::new(request, scratch.path(), number, campaign.is_confined));
    let runners = [Ok(first)].into_iter().chain(others).collect::<Result<_>>()?;
    let done = inject_all(&injector, runners, &pending, (log, done), progress)?;

    // Landings are in the log. The run that counted saw none, so their metrics would be empty. They are declared last.
    let mut declarations = injector.declarations.clone();
    declarations.stores.retain(|store| !LANDING_COUNTERS.contains(&store.name.as_str()));
    let leading = [&[("injections", "Runs with one bit flipped")], &OUTCOMES[..]].concat();
    let mut assembly = Assembly::new(request, &declarations, &injector.counted, &leading)?;
    done.values().for_each(|record| add_injection(&mut assembly, &injector, record));

    let named = files.iter().take(FILES_NAMED).cloned().chain((files.len() > FILES_NAMED).then(|| "and more".into()));
    let named = if files.is_empty() { "it writes no file".to_owned() } else { named.collect::<Vec<_>>().join(", ") };
    let resumption = if resumed > 0 { format!(", {resumed} of them from the log") } else { String::new() };
    let facts = [
        ("injections", format!("{} with seed {}{resumption}", done.len(), campaign.seed)),
        ("compared", format!("exit status, stdout, stderr; {named}")),
        ("time limit", format!("{} s of processor time", injector.limits.time.as_secs_f64().ceil())),
    ];
    assembly.facts = facts.map(|(label, value)| (label.to_owned(), value)).into();
    assembly.warnings.extend(injector.judge.caution());
    let missing = campaign.injections as usize - done.len();
    assembly.warnings.extend((missing > 0).then(|| match interruption() {
        Some(_) => format!("stopped with {missing} of the injections still to make; the same command resumes"),
        None => format!("{missing} of the injections found no place to land: the program runs differently each time"),
    }));
    let profile = assembly.finish(Exit::Code(0), began);
    Ok(Outcome { profile, exit: interruption().map_or(Exit::Code(0), Exit::Signal), refusal: None })
}

type Finished = BTreeMap<u32, Record>;

fn inject_all(
    injector: &Injector,
    runners: Vec<Runner>,
    pending: &[u32],
    so_far: (Option<Log>, Finished),
    progress: &(dyn Fn(u32) + Sync),
) -> Result<Finished> {
    const UNPOISONED: &str = "no worker panics";
    let (pending, finished, has_failed) = (Mutex::new(pending.iter()), Mutex::new(so_far), AtomicBool::new(false));
    let next = || pending.lock().expect(UNPOISONED).next().filter(|_| !has_failed.load(Ordering::Relaxed));
    let work = |mut runner: Runner| -> Result<()> {
        while let Some(&number) = next().filter(|_| interruption().is_none()) {
            let Some((record, _)) = injector.inject(number, &mut runner)? else { continue };
            let (log, done) = &mut *finished.lock().expect(UNPOISONED);
            log.iter_mut().try_for_each(|log| log.add(&record))?;
            done.insert(number, record);
            progress(done.len() as u32);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let start = |runner| scope.spawn(|| work(runner).inspect_err(|_| has_failed.store(true, Ordering::Relaxed)));
        let workers: Vec<_> = runners.into_iter().map(start).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect(UNPOISONED))
    })?;
    Ok(finished.into_inner().expect(UNPOISONED).1)
}

/// Where a record's fault landed, in the run that counted.
fn code_of<'a>(injector: &'a Injector, record: &Record) -> Option<(&'a KernelResults, &'a Code)> {
    let process = injector.counted.get(record.process)?;
    let mut kernels =
        process.kernels.iter().filter(|it| it.module == record.place.module && it.name == record.place.kernel);
    let holds =
        |code: &&Code| code.name == record.landing.function && record.landing.instruction < code.instructions.len();
    kernels.find_map(|kernel| Some((kernel, process.codes_of(kernel).find(holds)?)))
}

/// The indices of the victim's block and of the victim in it.
fn victim(record: &Record) -> [[u32; 3]; 2] {
    let mut left = record.place.thread;
    let mut take = |length: u32| {
        let length = u64::from(length.max(1));
        let index = left % length;
        left /= length;
        index as u32
    };
    let thread = record.place.block.map(&mut take);
    [record.place.grid.map(take), thread]
}

fn add_injection<'a>(assembly: &mut Assembly<'a>, injector: &'a Injector, record: &Record) {
    let outcome = OUTCOMES.iter().position(|&(name, _)| name == record.outcome);
    let (Some((kernel, code)), Some(outcome)) = (code_of(injector, record), outcome) else { return };
    let node = assembly.node(&injector.counted[record.process], kernel, code, record.landing.instruction);
    assembly.add(node, 0, 1);
    assembly.add(node, 1 + outcome, 1);
    let ([block, thread], Record { number, place, landing, outcome, evidence, .. }) = (victim(record), record.clone());
    let (launch, register, bit) = (place.launch, landing.register, landing.bit);
    assembly.gpu.injections.push(Injection { number, node, launch, block, thread, register, bit, outcome, evidence });
}

/// Makes one injection of a campaign, and passes on what the program then prints.
pub fn replay(request: &Request, campaign: &Campaign, number: u32) -> Result<Replay> {
    let scratch = scratch()?;
    let mut runner = Runner::new(request, scratch.path(), 0, campaign.is_confined)?;
    let injector = Injector::new(request, campaign, number..number + 1, &mut runner)?;
    let (record, run) = injector.inject(number, &mut runner)?.context("the injection was stopped, or did not land")?;
    pass_on(&run);
    let (_, code) = code_of(&injector, &record).context("the program ran other code this time")?;
    let (instruction, [block, thread]) = (&code.instructions[record.landing.instruction], victim(&record));
    let lines = code.frames_of(instruction).filter(|frame| frame.line > 0);
    let lines: Vec<_> =
        lines.map(|frame| format!("{}:{}", frame.file.rsplit('/').next().unwrap_or_default(), frame.line)).collect();
    let Record { place, landing, outcome, evidence, .. } = &record;
    let (old, new) = (landing.value, landing.value ^ (1 << landing.bit));
    let mut facts = vec![
        ("kernel", format!("{}, launch {}", names::readable(&place.kernel), place.launch)),
        ("thread", format!("{thread:?} of block {block:?}")),
        ("line", lines.join(", inlined at ")),
        ("instruction", instruction.text.clone()),
        ("fault", format!("bit {} of {}: {old:#x} became {new:#x}", landing.bit, landing.register)),
        ("outcome", outcome.replace('_', " ")),
        ("evidence", evidence.clone()),
    ];
    if outcome == "corrupted_output" {
        facts.push(("its files", keep_outputs(&run, &runner)?.display().to_string()));
    }
    facts.retain(|(_, value)| !value.is_empty());
    Ok(Replay { facts, exit: run.exit })
}

fn keep_outputs(run: &Run, runner: &Runner) -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("whyslow-replay-").tempdir()?.keep();
    for path in run.outputs.keys().filter(|path| runner.mirror.place_of(path).is_file()) {
        let copy = folder.join(Path::new(runner.mirror.brief(path).trim_start_matches('/')));
        copy.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(runner.mirror.place_of(path), copy)?;
    }
    Ok(folder)
}
