//! Starts the real program on loopback, and talks to it.

#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use whyslow_fleet_upload::{Client, Labels, Receipt, Upload, UploadBuilder};
use whyslow_profile::{Location, Metric, MetricKind, Profile, ProfileBuilder, StringId, Unit};

/// 2026-01-05T00:00:00Z, a Monday, in milliseconds.
pub const MONDAY: i64 = 1_767_571_200_000;
pub const HOUR: i64 = 3_600_000;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The folder that one of the `scripts/fetch-*` prints.
pub fn fetched(script: &str) -> PathBuf {
    succeeds(&mut Command::new(repository().join("scripts").join(script))).trim_end().into()
}

pub fn fleet() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_whyslow-fleet"));
    for variable in ["SERVER", "TOKEN", "READ_TOKEN", "WRITE_TOKEN", "CA"] {
        command.env_remove(format!("WHYSLOW_{variable}"));
    }
    command
}

/// Gives its standard output.
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Gives its standard error.
pub fn fails(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)) && !message.contains("panicked"), "{command:?}: {status}\n{message}");
    message
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(180), "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A process that is killed when this is dropped.
pub struct Running {
    pub child: Child,
    errors: Arc<Mutex<String>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, errors) = (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::<Mutex<String>>::default());
        let shared = errors.clone();
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(|it| *shared.lock().unwrap() += &(it + "\n")));
        Self { child, errors }
    }

    /// What it has written to standard error so far.
    pub fn errors(&self) -> String {
        self.errors.lock().unwrap().clone()
    }

    /// Waits until it says where it listens.
    pub fn address(&mut self) -> String {
        let mut found = None;
        eventually("it listens", || {
            found = self.errors().lines().find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
            assert!(self.child.try_wait().unwrap().is_none(), "it has ended: {}", self.errors());
            found.is_some()
        });
        found.unwrap()
    }

    pub fn signal(&self, name: &str) {
        succeeds(Command::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.child.id())));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Server {
    pub process: Running,
    pub url: String,
    pub client: Client,
    folder: Option<tempfile::TempDir>,
}

impl Server {
    /// With a store of its own.
    pub fn start(options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Self::at(folder.path(), options);
        Self { folder: Some(folder), ..server }
    }

    pub fn at(data: &Path, options: &[&str]) -> Self {
        Self::of(fleet().args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data).args(options))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        let url = process.address();
        Self { client: Client::new(&url, None, None).unwrap(), process, url, folder: None }
    }

    pub fn data(&self) -> &Path {
        self.folder.as_ref().unwrap().path()
    }

    /// One of the client's commands, pointed at this server.
    pub fn command(&self, name: &str) -> Command {
        let mut command = fleet();
        command.args([name, "--server", &self.url]);
        command
    }

    pub fn send(&self, upload: &Upload) -> Receipt {
        self.client.upload(&upload.encode()).unwrap()
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_slice(&self.client.get(path).unwrap()).unwrap()
    }

    /// The rows, each as an array.
    pub fn sql(&self, query: &str) -> Value {
        let answer = self.client.post("/api/v1/sql?format=columns", query.as_bytes());
        serde_json::from_slice::<Value>(&answer.unwrap_or_else(|error| panic!("{query}: {error}"))).unwrap()["rows"]
            .take()
    }
}

/// Each stack is written `main;work`. The metric `cpu` is in nanoseconds, and any other is a count.
pub fn profile(metric: &str, stacks: &[(&str, u64)]) -> Profile {
    let unit = if metric == "cpu" { Unit::Nanoseconds } else { Unit::Count };
    let mut builder = ProfileBuilder::new(vec![Metric { unit, ..Metric::new(metric, MetricKind::Measured) }]);
    for (stack, value) in stacks {
        let leaf = stack.split(';').fold(None, |parent, name| {
            let function = builder.function(name, "", "");
            let location = Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false };
            let location = builder.location(location);
            Some(builder.node(parent, location))
        });
        builder.add(leaf.unwrap(), &[*value]);
    }
    builder.finish()
}

/// Ten seconds from `time`, which is in milliseconds.
pub fn upload(key: &str, time: i64, labels: &[(&str, &str)], profile: &Profile) -> Upload {
    let mut builder = UploadBuilder::new(key, time * 1_000_000, 10_000_000_000);
    builder.add(profile, &labels.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect::<Labels>());
    builder.finish()
}
