//! When to sample, and what becomes of each interval.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use rustc_hash::FxHashMap;
use whyslow_fleet_upload::{Client, Labels, UploadBuilder};
use whyslow_sample::{Monitor, Rate, Target};

use crate::counting::Counting;
use crate::sender::Sender;
use crate::spool::Spool;
use crate::{Args, cgroups, labels, tell};

/// Between two looks at the samples. The shorter it is, the more processes are still there to be asked about.
const PAUSE: Duration = Duration::from_millis(100);

/// Runs until a signal stops it, until `--duration` is up, or until the processes of `--pid` have ended.
pub fn main(args: Args, client: Client) -> anyhow::Result<()> {
    let burst = args.burst.unwrap_or(args.interval);
    ensure!(burst <= args.interval, "--burst is longer than the --interval that holds it; raise --interval");
    let mut labels = labels::of_machine(args.service.as_deref(), &args.label)?;
    let duty = burst.div_duration_f64(args.interval);
    labels.extend(args.burst.map(|_| ("duty".to_owned(), (duty as f32).to_string())));
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in whyslow_manners::stop_signals() {
        signal_hook::flag::register(signal, Arc::clone(&is_stopped))?;
    }

    let (target, subject) = target(&args)?;
    let rate = Rate { frequency: args.frequency, stack_bytes: args.stack_bytes };
    let monitor = Monitor::open(&target, rate, Box::new(labels::of_process))?;
    let spool = Spool::open(args.spool.as_deref(), args.spool_size.as_u64())?;
    let counting = Counting::open(&args, &target)?;
    let (sender, ends) = (Sender::start(spool, client), args.duration.map(|duration| Instant::now() + duration));
    let mut agent = Agent { monitor, counting, sender, labels, is_stopped, ends, warned_at: FxHashMap::default() };
    agent.monitor.shortfalls().iter().for_each(|shortfall| tell(shortfall));
    if args.burst.is_some() {
        tell(&format!("sampling {subject} at {} Hz, for {burst:?} in every {:?}", args.frequency, args.interval));
        agent.sample_in_bursts(burst, args.interval);
    } else {
        agent.monitor.resume();
        tell(&format!("sampling {subject} at {} Hz", args.frequency));
        while agent.sample_for(args.interval, false) {}
    }
    agent.sender.finish();
    Ok(())
}

/// With words for it.
fn target(args: &Args) -> anyhow::Result<(Target, String)> {
    Ok(if !args.pid.is_empty() {
        let mut ids = args.pid.clone();
        ids.sort_unstable();
        ids.dedup();
        let words: Vec<_> = ids.iter().map(|id| format!("process {id}")).collect();
        (Target::Processes(ids), words.join(", "))
    } else if !args.cgroup.is_empty() {
        let folders = cgroups::outermost_folders(&args.cgroup)?;
        let words: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        (Target::Cgroups(folders), words.join(", "))
    } else {
        (Target::Machine, "the whole machine".to_owned())
    })
}

struct Agent {
    monitor: Monitor,
    counting: Counting,
    sender: Sender,
    /// Those of every sample.
    labels: Labels,
    is_stopped: Arc<AtomicBool>,
    ends: Option<Instant>,
    /// By kind of warning.
    warned_at: FxHashMap<String, Instant>,
}

impl Agent {
    fn goes_on(&self) -> bool {
        let is_time_up = self.ends.is_some_and(|ends| Instant::now() >= ends);
        !(self.is_stopped.load(Ordering::Relaxed) || is_time_up || self.monitor.has_ended())
    }

    /// A burst falls anywhere in its interval, so that no periodic work is always seen or always missed.
    fn sample_in_bursts(&mut self, burst: Duration, interval: Duration) {
        self.counting.close();
        let mut interval_begins = Instant::now();
        loop {
            let due = interval_begins + (interval - burst).mul_f64(fastrand::f64());
            while self.goes_on() && nap_towards(due) {}
            if !self.goes_on() {
                return;
            }
            self.monitor.renew_cgroups();
            self.counting.reopen();
            self.monitor.resume();
            self.sample_for(burst, true);
            self.counting.close();
            // After a long stop, it does not make up for the bursts that it missed.
            interval_begins = (interval_begins + interval).max(Instant::now().checked_sub(burst).unwrap_or(due));
        }
    }

    /// Uploads at the end, and whenever the monitor is full or a cgroup is new. Tells whether the agent goes on.
    fn sample_for(&mut self, length: Duration, then_pause: bool) -> bool {
        let (ends, mut began) = (Instant::now() + length, (SystemTime::now(), Instant::now()));
        while self.goes_on() && nap_towards(ends) {
            self.monitor.advance();
            let has_new_cgroup = self.monitor.renew_cgroups();
            if has_new_cgroup || self.monitor.is_full() {
                self.upload(std::mem::replace(&mut began, (SystemTime::now(), Instant::now())));
            }
            if has_new_cgroup {
                self.counting.reopen();
            }
        }
        // Asked first, so that what is sampled during this upload is in a later one.
        let goes_on = self.goes_on();
        if then_pause || !goes_on {
            self.monitor.pause();
        }
        self.upload(began);
        goes_on
    }

    fn upload(&mut self, (date, began): (SystemTime, Instant)) {
        let (time, duration) = (date.duration_since(UNIX_EPOCH).unwrap_or_default(), began.elapsed());
        let (counted, counter_warnings) = self.counting.read();
        let mut interval = self.monitor.take();
        interval.warnings.iter().chain(&counter_warnings).for_each(|warning| self.warn(warning));
        if interval.groups.is_empty() && counted.is_empty() {
            return;
        }
        let key = format!("{:032x}", fastrand::u128(..));
        let mut builder = UploadBuilder::new(&key, time.as_nanos() as i64, duration.as_nanos() as i64);
        if !interval.groups.is_empty() {
            interval.groups.iter_mut().for_each(|(_, labels)| labels::default_service(labels));
            builder.add_groups(&interval.profile, &self.labels, &interval.groups, |_| String::new());
        }
        for (profile, mut labels) in counted {
            labels.extend(self.labels.clone());
            builder.add(&profile, &labels);
        }
        self.sender.send(&format!("{:020}-{key}", time.as_nanos()), builder.finish().encode());
    }

    /// Each kind once an hour.
    fn warn(&mut self, warning: &str) {
        const QUIET: Duration = Duration::from_secs(3600);
        let kind: String = warning.chars().filter(char::is_ascii_alphabetic).take(16).collect();
        if self.warned_at.get(&kind).is_none_or(|then| then.elapsed() > QUIET) {
            self.warned_at.insert(kind, Instant::now());
            tell(warning);
        }
    }
}

/// False once `due` has come.
fn nap_towards(due: Instant) -> bool {
    due.checked_duration_since(Instant::now()).map(|left| std::thread::sleep(left.min(PAUSE))).is_some()
}
