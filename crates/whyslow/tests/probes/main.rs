//! `whyslow rtl probe`, under Verilator and Yosys.

mod bad_input;
mod cores;
#[path = "../profiled/mod.rs"]
mod profiled;
#[path = "../tools/mod.rs"]
mod tools;
mod toy;

use profiled::{Folder, Run};

/// The profile that `whyslow trace` makes with these arguments.
fn trace(folder: &Folder, arguments: &str) -> Run {
    folder.read_run(folder.whyslow(&format!("trace {arguments}")).output().unwrap())
}

fn own(run: &Run, function: &str, metric: &str) -> u64 {
    run.function(function)["self"][metric].as_u64().expect(metric)
}
