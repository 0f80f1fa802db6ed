//! The server, its store and its cluster, through the real program.

mod access;
mod bad_input;
mod cluster;
mod durability;
mod manners;
mod push;
mod queries;
mod sql;
mod storage;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use whyslow_fleet_upload::{Failure, Upload};

use crate::support::{HOUR, MONDAY, Server, fetched, profile, succeeds, upload};

/// Uploads whose totals are known without any store.
struct Fleet {
    uploads: Vec<Upload>,
    /// By service and stack.
    totals: BTreeMap<(String, String), u64>,
}

impl Fleet {
    const TOTALS: &str = "SELECT service, stack, sum(value) FROM samples GROUP BY 1, 2 ORDER BY 1, 2";

    /// They span two hours, three services and seven hosts.
    fn random(seed: u64, uploads: usize) -> Self {
        let (mut random, mut totals) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        let one = |index: usize| {
            let names = ["parse", "malloc", "deflate", "work", "größe"];
            let mut stack = |_| {
                let frames: Vec<_> = (0..random.usize(1..4)).map(|_| names[random.usize(..names.len())]).collect();
                (format!("main;{}", frames.join(";")), random.u64(1..1000))
            };
            let stacks: Vec<_> = (0..20).map(&mut stack).collect();
            let (service, host) = (["api", "db", "web"][index % 3], format!("host{}", index % 7));
            for (stack, value) in &stacks {
                *totals.entry((service.to_owned(), stack.clone())).or_default() += value;
            }
            let stacks: Vec<_> = stacks.iter().map(|(stack, value)| (stack.as_str(), *value)).collect();
            let labels = [("service", service), ("host", &host), ("version", ["1", "2"][index % 2])];
            upload(&format!("{seed}-{index}"), MONDAY + random.i64(0..2 * HOUR), &labels, &profile("cpu", &stacks))
        };
        Self { uploads: (0..uploads).map(one).collect(), totals }
    }

    fn send_to(&self, server: &Server) {
        self.uploads.iter().for_each(|upload| _ = server.send(upload));
    }

    /// What [`Self::TOTALS`] should give.
    fn expected(&self) -> Value {
        self.totals.iter().map(|((service, stack), value)| json!([service, stack, value])).collect()
    }
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T, Failure>) -> (u16, String) {
    match outcome {
        Err(Failure::Refused { status, message }) => (status, message),
        other => panic!("not refused: {other:?}"),
    }
}

/// Runs Python with DuckDB and Prometheus's client at hand, and reads what it prints as JSON.
fn python(program: &str, arguments: &[&str]) -> Value {
    let mut command = Command::new("python3");
    command.env("PYTHONPATH", fetched("fetch-fleet-peers").join("python")).arg("-c").arg(program).args(arguments);
    serde_json::from_str(&succeeds(&mut command)).unwrap()
}

/// The rows of a query, with a view `samples` of these files.
fn duckdb(files: &Value, query: &str) -> Value {
    let program = "import duckdb, json, sys\n\
                   duckdb.read_parquet(json.loads(sys.argv[1])).create_view('samples')\n\
                   print(json.dumps(duckdb.sql(sys.argv[2]).fetchall()))";
    python(program, &[&files.to_string(), query])
}

fn files_in(folder: &std::path::Path) -> usize {
    folder.read_dir().unwrap().count()
}

fn compact(data: &std::path::Path) {
    succeeds(support::fleet().args(["compact", "--data"]).arg(data));
}
