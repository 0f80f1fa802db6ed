//! For bench/fleet.py: plays recordings back as a fleet's uploads, and prints what it sent as JSON.
//!
//! Each host runs one service, which is one of the recordings. Each upload is a minute of samples, drawn afresh from
//! that recording in proportion to their counts. All are prepared before the first is sent, as other machines would.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use rustc_hash::FxHashMap;
use whyslow_fleet_upload::{Client, Failure, Labels, Series, Upload, UploadBuilder};
use whyslow_profile::{Location, Metric, MetricKind, ProfileBuilder, StringId, Unit};

const MINUTE: i64 = 60_000_000_000;
const PERIOD: i64 = 1_000_000_000 / 19;
/// Hosts that are waiting for an answer at one time.
const SENDERS: usize = 250;
/// Gzip is slow, so only one upload in so many is also measured as pprof. It shares no factor with the services.
const PPROF_EVERY: u64 = 101;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    server: String,
    #[arg(long)]
    hosts: u64,
    #[arg(long)]
    services: u64,
    #[arg(long)]
    minutes: u64,
    /// In each upload
    #[arg(long)]
    samples: u64,
    /// In seconds since 1970
    #[arg(long)]
    start: i64,
    /// Send gzipped pprof as Pyroscope's clients do
    #[arg(long)]
    pyroscope: bool,
    recordings: Vec<PathBuf>,
}

struct Recording {
    whole: Upload,
    /// The leaf of each sample.
    samples: Vec<u32>,
}

impl Recording {
    fn load(path: &std::path::Path) -> anyhow::Result<Self> {
        let mut builder = UploadBuilder::new("", 0, 0);
        builder.add(&whyslow_formats::load(path)?, &Labels::new());
        let whole = builder.finish();
        let counts = whole.series.iter().find(|it| whole.text(it.metric) == "samples").context("it has no samples")?;
        let leaves = counts.frames.iter().zip(&counts.values);
        let samples = leaves.flat_map(|(&frame, &count)| std::iter::repeat_n(frame, count as usize)).collect();
        Ok(Self { whole, samples })
    }

    fn draw(&self, index: u64, args: &Args) -> Upload {
        let (mut random, host) = (fastrand::Rng::with_seed(index), index % args.hosts);
        let time = args.start * 1_000_000_000
            + (index / args.hosts) as i64 * MINUTE
            + MINUTE / args.hosts as i64 * host as i64;
        let mut leaves: Vec<_> = (0..args.samples).map(|_| self.samples[random.usize(..self.samples.len())]).collect();
        leaves.sort_unstable();
        let (service, version) =
            (format!("service-{}", host % args.services), format!("1.{}", host / args.services % 3));
        let (name, build) = (format!("host-{host}"), blake3::hash(format!("{service}{version}").as_bytes()).to_hex());
        let labels =
            ["service", &service, "host", &name, "version", &version, "binary", &service, "build_id", &build[..40]];
        let strings =
            ["cpu", "nanoseconds", "measured", ""].iter().chain(&labels).map(|&text| text.to_owned()).collect();
        let mut upload = Upload { key: index.to_string(), time, duration: MINUTE, strings, ..Upload::default() };
        let labels = (4..4 + labels.len() as u32).collect();
        let mut series = Series { labels, metric: 0, unit: 1, kind: 2, profile_type: 3, ..Series::default() };

        let (mut frames, mut strings, mut missing) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for run in leaves.chunk_by(u32::eq) {
            let path = std::iter::successors(Some(run[0] as usize), |&frame| self.whole.caller(frame));
            missing.extend(path.take_while(|frame| !frames.contains_key(frame)));
            while let Some(frame) = missing.pop() {
                let own = upload.callers.len() as u32;
                upload.callers.push(self.whole.caller(frame).map_or(0, |caller| own - frames[&caller]));
                let [function, module] = [self.whole.functions[frame], self.whole.modules[frame]].map(|index| {
                    *strings.entry(index).or_insert_with(|| {
                        upload.strings.push(self.whole.text(index).to_owned());
                        upload.strings.len() as u32 - 1
                    })
                });
                upload.functions.push(function);
                upload.modules.push(module);
                upload.addresses.push(self.whole.addresses[frame]);
                frames.insert(frame, own);
            }
            series.frames.push(frames[&(run[0] as usize)]);
            series.values.push(run.len() as i64 * PERIOD);
        }
        upload.series.push(series);
        upload
    }
}

/// It holds no more than the store does: no lines, and no callers' addresses.
fn as_pprof(upload: &Upload) -> anyhow::Result<Vec<u8>> {
    let mut builder =
        ProfileBuilder::new(vec![Metric { unit: Unit::Nanoseconds, ..Metric::new("cpu", MetricKind::Measured) }]);
    let mut nodes = Vec::new();
    for (frame, &address) in upload.addresses.iter().enumerate() {
        let function = builder.function(upload.text(upload.functions[frame]), upload.text(upload.modules[frame]), "");
        let location = builder.location(Location { function, file: StringId::EMPTY, line: 0, address, inlined: false });
        nodes.push(builder.node(upload.caller(frame).map(|caller| nodes[caller]), location));
    }
    for (&frame, &value) in upload.series[0].frames.iter().zip(&upload.series[0].values) {
        builder.add(nodes[frame as usize], &[value.unsigned_abs()]);
    }
    let mut file = Vec::new();
    whyslow_formats::write_pprof(&builder.finish(), 0, &mut file)?;
    Ok(file)
}

fn pyroscope_request(upload: &Upload) -> anyhow::Result<(String, Vec<u8>)> {
    let labels = upload.labels(&upload.series[0]);
    let (name, from) = (format!("{}%7Bhost={}%7D", labels["service"], labels["host"]), upload.time / 1_000_000_000);
    Ok((format!("/ingest?format=pprof&name={name}&from={from}&until={}", from + 60), as_pprof(upload)?))
}

fn in_parallel(threads: usize, count: u64, work: impl Fn(u64) -> anyhow::Result<()> + Sync) -> anyhow::Result<()> {
    let next = AtomicU64::new(0);
    let share =
        || std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&it| it < count).try_for_each(&work);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(share)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread has panicked"))
    })
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let recordings = args.recordings.iter().map(|path| Recording::load(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let draw =
        |index: u64| recordings[(index % args.hosts % args.services) as usize % recordings.len()].draw(index, &args);
    let uploads = args.hosts * args.minutes;
    let request = |index| match draw(index) {
        upload if args.pyroscope => pyroscope_request(&upload),
        upload => Ok(("/api/v1/upload".to_owned(), upload.encode().as_slice().to_vec())),
    };
    let requests = Mutex::new(BTreeMap::new());
    let cores = std::thread::available_parallelism()?.get();
    in_parallel(cores, uploads, |index| request(index).map(|it| _ = requests.lock().unwrap().insert(index, it)))?;
    let requests = requests.into_inner()?;

    let (client, start) = (|| Client::new(&args.server, None, None), Instant::now());
    in_parallel(SENDERS, uploads, |index| {
        let (path, body) = &requests[&index];
        while let Err(failure) = client()?.post(path, body) {
            anyhow::ensure!(matches!(failure, Failure::Refused { status: 429 | 503, .. }), failure);
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    })?;
    let seconds = start.elapsed().as_secs_f64();

    let sizes =
        (0..uploads).step_by(PPROF_EVERY as usize).map(|index| as_pprof(&draw(index)).map(|file| file.len() as u64));
    let sizes = sizes.collect::<anyhow::Result<Vec<_>>>()?;
    let summary = serde_json::json!({
        "seconds": seconds,
        "samples": uploads * args.samples,
        "total": uploads * args.samples * PERIOD.unsigned_abs(),
        "sent_bytes": requests.values().map(|(_, body)| body.len()).sum::<usize>(),
        "pprof_bytes": sizes.iter().sum::<u64>() * uploads / sizes.len() as u64,
    });
    println!("{summary}");
    Ok(())
}
