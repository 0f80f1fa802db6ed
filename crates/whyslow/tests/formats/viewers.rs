//! The Firefox and Perfetto exports, as their makers' own readers see them.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use whyslow_profile::{Axis, Location, Metric, MetricKind, ProfileBuilder, Resolution, RunDetails, Timeline, Track};

use crate::samples::{Sample, costs_by_name, workload};
use crate::summed;
use crate::tools::{repository, succeed, text_of};

fn viewers() -> PathBuf {
    text_of(&mut Command::new(repository().join("scripts/fetch-viewers"))).trim_end().into()
}

/// A session of `profiler-cli` on the export.
struct Firefox<'a> {
    sample: &'a Sample,
    daemon: Child,
}

fn profiler_cli(sample: &Sample, arguments: &str) -> Command {
    let modules = viewers().join("node_modules");
    let mut command = sample.command(modules.join("node/bin/node").to_str().unwrap(), &[]);
    command.arg(modules.join("@firefox-devtools/profiler-cli/dist/profiler-cli.js")).args(arguments.split(' '));
    command.args(["--session", "test"]);
    command.env("PROFILER_CLI_SESSION_DIR", sample.path("sessions")).env("PROFILER_CLI_NO_SYMBOLICATE", "1");
    command
}

impl<'a> Firefox<'a> {
    /// `load` gives its daemon half a second to start, which is too little on a busy computer. So this starts it.
    fn open(sample: &'a Sample, arguments: &[&str]) -> Self {
        succeed(sample.whyslow(&["export", "--format", "firefox", "-o", "out.json"]).args(arguments));
        let load = format!("--daemon {}", sample.path("out.json").display());
        let daemon = profiler_cli(sample, &load).stdout(Stdio::null()).spawn().unwrap();
        let mut firefox = Self { sample, daemon };
        let deadline = Instant::now() + Duration::from_secs(300);
        loop {
            std::thread::sleep(Duration::from_millis(500));
            let answer = firefox.command("status").output().unwrap();
            if answer.status.success() {
                return firefox;
            }
            let has_hope = firefox.daemon.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(has_hope, "{}", answer.stderr.escape_ascii());
        }
    }

    fn command(&self, arguments: &str) -> Command {
        profiler_cli(self.sample, arguments)
    }

    fn ask(&self, question: &str) -> Value {
        serde_json::from_str(&text_of(self.command(question).arg("--json"))).unwrap()
    }

    /// Self and total costs of one thread, times `scale`.
    fn costs(&self, thread: usize, scale: f64) -> [crate::Costs; 2] {
        let answer = self.ask(&format!("thread functions --limit 0 --thread t-{thread}"));
        ["selfSamples", "totalSamples"].map(|key| {
            let cost = |function: &Value| (function[key].as_f64().unwrap() * scale).round() as u64;
            summed(answer["functions"].as_array().unwrap().iter().map(|it| (it["name"].as_str().unwrap(), cost(it))))
        })
    }
}

impl Drop for Firefox<'_> {
    fn drop(&mut self) {
        drop(self.daemon.kill());
        drop(self.daemon.wait());
    }
}

/// The rows of each query on the export, which the trace processor must read without a complaint.
fn perfetto<const N: usize>(sample: &Sample, arguments: &[&str], queries: [&str; N]) -> [Value; N] {
    succeed(sample.whyslow(&["export", "--format", "perfetto", "-o", "out.pftrace"]).args(arguments));
    let mut command = sample.command("python3", &["-B"]);
    command.arg(repository().join("crates/whyslow/tests/formats/query_trace.py")).arg(viewers()).arg("out.pftrace");
    command.args(queries).arg(
        "SELECT name FROM stats WHERE value > 0 AND severity != 'info' UNION SELECT name FROM slice WHERE dur < 0",
    );
    let mut answers: Vec<Value> = serde_json::from_str(&text_of(&mut command)).unwrap();
    assert_eq!(answers.pop(), Some(json!([])));
    answers.try_into().unwrap()
}

fn check_perfetto(sample: &Sample, metric: &str) {
    let own = format!(
        "WITH costs AS (SELECT name, parent_id, EXTRACT_ARG(arg_set_id, 'debug.{metric}') AS cost FROM slice)
         SELECT name, SUM(cost) FROM (SELECT name, cost FROM costs
           UNION ALL SELECT slice.name, -cost FROM costs JOIN slice ON slice.id = costs.parent_id) GROUP BY name"
    );
    let [rows] = perfetto(sample, &["--metric", metric], [&own]);
    let rows = rows.as_array().unwrap().iter().map(|row| (row[0].as_str().unwrap_or(""), row[1].as_u64().unwrap()));
    assert_eq!(summed(rows), costs_by_name(&sample.json(&[]), "self", metric));
}

#[test]
fn without_a_timeline() {
    let sample = Sample::known();
    let expected = ["self", "total"].map(|costs| costs_by_name(&sample.json(&[]), costs, "l1d_misses"));
    assert_eq!(Firefox::open(&sample, &["--metric", "l1d_misses"]).costs(0, 1.0), expected);
    // A cycle of that machine takes 500 ns.
    let [slices] = perfetto(&sample, &[], ["SELECT name, depth, ts / 500, dur / 500 FROM slice ORDER BY ts, depth"]);
    let walk = "ns::walk(Tree*)";
    let expected = json!([
        ["main", 0, 0, 1000],
        ["memcpy", 1, 50, 150],
        [walk, 1, 200, 800],
        [walk, 2, 300, 700],
        ["square", 3, 700, 300]
    ]);
    assert_eq!(slices, expected);
}

#[test]
fn a_runs_sampled_timeline_keeps_the_exact_costs() {
    let (sample, _) = Sample::run(&workload("lua"), &["1"]);
    let [own, _] = Firefox::open(&sample, &[]).costs(0, 1.0);
    assert_eq!(own, costs_by_name(&sample.json(&[]), "self", "cycles"));
    check_perfetto(&sample, "branch_misses");
}

#[test]
fn awkward_names_and_empty_profiles() {
    let sample = Sample::awkward();
    assert_eq!(Firefox::open(&sample, &[]).costs(0, 1.0)[0], costs_by_name(&sample.json(&[]), "self", "cycles"));
    check_perfetto(&sample, "cycles");
    let sample = Sample::empty();
    assert_eq!(Firefox::open(&sample, &[]).ask("profile info")["threadCount"], 1);
}

#[test]
fn threads_keep_their_times() {
    let sample = Sample::nothing();
    let line =
        |(thread, time, function)| format!("{thread} {time}: 1000000 cpu-clock:\n\t10 {function} (m)\n\t20 main (m)\n");
    let text = [("ui 5", "7.0", "draw"), ("io 6", "7.016777216", "read"), ("ui 5", "7.033554432", "wait")].map(line);
    fs::write(sample.path("text"), text.concat()).unwrap();
    let firefox = Firefox::open(&sample, &["text"]);
    assert_eq!(firefox.costs(1, 1e6)[0], summed([("read", 1_000_000)]));
    succeed(&mut firefox.command("zoom push 0.030,0.034"));
    assert_eq!(firefox.costs(0, 1e6)[0], summed([("wait", 1_000_000)]));
    let query =
        "SELECT thread.name AS thread, slice.name, ts, dur FROM slice JOIN thread_track ON track_id = thread_track.id
                 JOIN thread USING (utid) WHERE depth = 1 ORDER BY ts";
    let expected =
        json!([["ui 5", "draw", 0, 1000000], ["io 6", "read", 1 << 24, 1000000], ["ui 5", "wait", 1 << 25, 1000000]]);
    assert_eq!(perfetto(&sample, &["text"], [query]), [expected]);
}

#[test]
fn tracks_become_counters() {
    let mut builder = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Counted)]);
    let (function, file) = (builder.function("main", "", ""), builder.string(""));
    let location = builder.location(Location { function, file, line: 0, address: 0, inlined: false });
    let node = builder.node(None, location);
    builder.add(node, &[300]);
    let mut timeline = Timeline::new(Axis::Cycles, Resolution::Nodes, vec![0]);
    timeline.lanes.push("core 0".to_owned());
    timeline.slices.add(0, 0..300, node, &[300]);
    let points = vec![(100, 7), (200, 9), (300, 4)];
    let track = |name: &str, accumulates| Track {
        name: name.into(),
        description: String::new(),
        accumulates,
        points: points.clone(),
    };
    timeline.tracks = vec![track("misses", true), track("occupancy", false)];
    builder.timeline(timeline);
    builder.run(RunDetails { clock_hz: 1000, ..RunDetails::default() });
    let sample = Sample::of(&builder.finish());

    let query = "SELECT name, ts / 1000000, CAST(value AS INT) FROM counter JOIN counter_track ON track_id = counter_track.id ORDER BY name, ts";
    let misses = [(0, 7), (100, 9), (200, 4), (300, 0)].map(|(time, value)| json!(["misses", time, value]));
    let levels = points.iter().map(|(time, value)| json!(["occupancy", time, value]));
    assert_eq!(perfetto(&sample, &[], [query]), [misses.into_iter().chain(levels).collect::<Value>()]);
    let counters = Firefox::open(&sample, &[]).ask("counter list");
    let labels: Vec<_> = counters["counters"].as_array().unwrap().iter().map(|counter| &counter["label"]).collect();
    assert_eq!(labels, ["misses", "occupancy"]);
}
