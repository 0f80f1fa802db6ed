//! Prepares a campaign with two runs without a fault, and makes any one injection of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use whyslow_profile::Exit;

use super::Campaign;
use super::judge::Judge;
use super::log::{Landing, Record};
use super::runner::{Limits, Run, Runner};
use crate::declarations::Declarations;
use crate::plan::{Draw, OneLaunch, Place, Plan};
use crate::request::set;
use crate::results::Results;
use crate::session::draw::random;
use crate::site::{Code, Slot};
use crate::{Request, Target, hash};

/// A run hangs if it takes this many times as much processor time as the plain run, and as the run that counted.
const TIMES_PLAIN: u32 = 10;
const TIMES_COUNTING: u32 = 3;
/// One that only waits gets this many times the limit, or the duration of those runs if that is longer.
const TIMES_WAITING: u32 = 10;
/// No file grows past this, or past 16 times all that the plain run wrote.
const FILE_BYTES: u64 = 256 << 20;
/// On a device, races can change how long a thread runs. An injection past its end is tried again, earlier.
const ATTEMPTS: usize = 8;
/// These keep the random choices of an injection apart from its draws in launches.
const CHOICE_OF_PROCESS: u64 = u64::MAX;
const CHOICE_OF_BIT: u64 = u64::MAX - 1;
/// Whether the fault landed at a site, and the value that it met there.
pub(super) const LANDING_COUNTERS: [&str; 2] = ["strikes", "struck_value"];

pub(super) struct Injector {
    plan: Plan,
    pub declarations: Declarations,
    seed: u64,
    pub judge: Judge,
    /// From the run that counted.
    pub counted: Vec<Results>,
    /// For each process, its number of results and each injection's place among them.
    places: Vec<(u64, BTreeMap<u32, Place>)>,
    pub limits: Limits,
    pub fingerprint: u64,
    pub is_on_device: bool,
}

/// The sites that hold the store called `name`, with their words.
fn slots<'a>(
    process: &'a Results,
    declarations: &'a Declarations,
    name: &'a str,
) -> impl Iterator<Item = (&'a Code, &'a Slot, &'a [u64])> {
    process.kernels.iter().flat_map(move |kernel| {
        let slots = process.codes_of(kernel).flat_map(|code| code.slots.iter().map(move |slot| (code, slot)));
        slots.filter_map(move |(code, slot)| {
            let store = Some(&declarations.stores[slot.store]).filter(|store| store.name == name)?;
            Some((code, slot, &kernel.counters[slot.offset..][..store.shape.words()]))
        })
    })
}

fn count_results(process: &Results, declarations: &Declarations) -> u64 {
    slots(process, declarations, "thread_results").map(|(_, _, words)| words[0]).sum()
}

fn without_fault(request: &Request, runner: &mut Runner, plan: &Plan) -> Result<Run> {
    let run = runner.run(plan, None)?.context("stopped before the first injection")?;
    if let Some(refusal) = run.results.iter().find_map(|process| process.refusal.as_ref()) {
        bail!("{refusal}");
    }
    let trouble = match (run.results.iter().flat_map(|process| &process.kernel_failures).next(), run.exit) {
        (None, Exit::Code(0)) => return Ok(run),
        (Some(failure), _) => failure.clone(),
        (_, Exit::Code(code)) => format!("exit status {code}"),
        (_, Exit::Signal(signal)) => format!("killed by signal {signal}"),
    };
    let said = String::from_utf8_lossy(if run.stderr.is_empty() { &run.stdout } else { &run.stderr });
    let last_words = said.lines().next_back().map(|line| format!(" Its last words were {line:?}.")).unwrap_or_default();
    bail!(
        "{} fails without any fault: {trouble}.{last_words} It runs in a copy of the working folder, and can write only \
         there, in $TMPDIR and to files that its arguments name",
        request.command[0].display()
    )
}

impl Injector {
    pub fn new(request: &Request, campaign: &Campaign, numbers: Range<u32>, runner: &mut Runner) -> Result<Self> {
        let (mut plan, declarations) = request.plan()?;
        plan.is_serial = true;
        let golden = without_fault(request, runner, &Plan { handlers: None, ..plan.clone() })?;
        let sizes = golden.outputs.keys().flat_map(|path| runner.mirror.place_of(path).metadata()).map(|it| it.len());
        let file_bytes = FILE_BYTES.max(16 * (sizes.sum::<u64>() + (golden.stdout.len() + golden.stderr.len()) as u64));

        let draw = Some(Draw { seed: campaign.seed, numbers });
        let counting = without_fault(request, runner, &Plan { draw, ..plan.clone() })?;
        plan.kept = None;
        request.check_launches(&counting.results, counting.exit)?;
        let lost = counting.results.iter().flat_map(|it| &it.kernels).any(|it| it.tally.saved < it.tally.profiled);
        ensure!(!lost, "the program ended before its counts could be read; have it return from main or call exit");
        let places: Vec<_> = (counting.results.iter())
            .map(|process| (count_results(process, &declarations), process.drawn.iter().cloned().collect()))
            .collect();
        let totals: Vec<u64> = places.iter().map(|place| place.0).collect();
        ensure!(totals.iter().any(|&total| total > 0), "no chosen instruction wrote a register; choose others");

        let time = campaign.timeout.unwrap_or_else(|| {
            (golden.processor_time * TIMES_PLAIN)
                .max(counting.processor_time * TIMES_COUNTING)
                .max(Duration::from_secs(1))
        });
        let patience = time.max(golden.elapsed).max(counting.elapsed) * TIMES_WAITING;
        let judge = Judge::new(golden, &counting, &campaign.ignored, &runner.mirror)?;
        let executor = counting.results.iter().find_map(|process| process.executor.as_ref());
        let is_on_device = executor.is_some_and(|executor| executor.target == Target::Device);
        let modules: Vec<_> = counting.results.iter().flat_map(|process| &process.modules).map(|it| it.0).collect();
        // Races change a device's counts from one run to the next.
        let totals = Some(totals).filter(|_| !is_on_device);
        let program = std::fs::read(&request.program).map(|bytes| hash(&bytes)).ok();
        let inputs = (program, &request.command, modules, totals, executor.map(|executor| &executor.name));
        let choices = (campaign.seed, &campaign.ignored, campaign.timeout, &plan.selection, &plan.filter);
        let sampling = if plan.every > 1 { format!(" every {}", plan.every) } else { String::new() };
        let fingerprint =
            hash(format!("{inputs:?} {choices:?} {}{sampling}", judge.fingerprint(&runner.mirror)).as_bytes());
        let (seed, counted, limits) = (campaign.seed, counting.results, Limits { time, patience, file_bytes });
        Ok(Self { plan, declarations, seed, judge, counted, places, limits, fingerprint, is_on_device })
    }

    fn place(&self, number: u32) -> Option<(usize, Place)> {
        let total = self.places.iter().map(|(count, _)| count).sum();
        let mut left = random(&[self.seed, number.into(), CHOICE_OF_PROCESS], total);
        let process =
            self.places.iter().position(|&(count, _)| left.checked_sub(count).map(|rest| left = rest).is_none())?;
        Some((process, self.places[process].1.get(&number)?.clone()))
    }

    /// `None` if it was interrupted, or if the program runs so differently each time that its place was never reached.
    pub fn inject(&self, number: u32, runner: &mut Runner) -> Result<Option<(Record, Run)>> {
        let (process, mut place) = self.place(number).context("the run that counted drew no place")?;
        let bit = random(&[self.seed, number.into(), CHOICE_OF_BIT], 64);
        for _ in 0..ATTEMPTS {
            let plan = |flips: bool| -> Result<Plan> {
                let only = OneLaunch { process, launch: place.launch, kernel: place.kernel.clone(), is_last: !flips };
                let mut plan = Plan { only: Some(only), ..self.plan.clone() };
                let victim = [("victim", place.thread), ("victim_mask", u64::MAX), ("victim_result", place.step)];
                for (name, value) in victim.into_iter().chain([("bit", bit), ("flip", flips.into())]) {
                    set(&mut plan, &self.declarations, name, value)?;
                }
                Ok(plan)
            };
            let Some(run) = runner.run(&plan(true)?, Some(self.limits))? else { break };
            let (outcome, evidence) = self.judge.verdict(&run, &runner.mirror);
            let mut landing = self.landing(&run, process, bit);
            if landing.is_none() && matches!(outcome, "hang" | "crash") {
                // The counters went down with the kernel. The same run without the flip finds where it was.
                let Some(rehearsal) = runner.run(&plan(false)?, None)? else { break };
                landing = self.landing(&rehearsal, process, bit);
            }
            if let Some(landing) = landing {
                let (campaign, outcome) = (self.fingerprint, outcome.to_owned());
                return Ok(Some((Record { campaign, number, process, place, landing, outcome, evidence }, run)));
            }
            let steps = run.results.get(process).map_or(0, |process| count_results(process, &self.declarations));
            place.step = place.step.checked_rem(steps).unwrap_or(place.step);
        }
        Ok(None)
    }

    fn landing(&self, run: &Run, process: usize, bit: u64) -> Option<Landing> {
        let results = run.results.get(process)?;
        let [strikes, values] = LANDING_COUNTERS.map(|name| slots(results, &self.declarations, name));
        let ((code, slot, _), (_, _, value)) = strikes.zip(values).find(|((_, _, strikes), _)| strikes[0] > 0)?;
        let register = slot.register.as_ref()?;
        Some(Landing {
            function: code.name.clone(),
            instruction: *slot.instructions.first()?,
            register: register.name.clone(),
            value: value[0],
            bit: bit as u32 % register.bits,
        })
    }
}
