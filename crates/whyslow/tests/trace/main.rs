//! `whyslow trace`, on what QEMU and three cores' RTL really executed.

mod command;
mod emulated;
#[path = "../profiled/mod.rs"]
mod profiled;
mod samples;
#[path = "../stepped/mod.rs"]
mod stepped;
#[path = "../tools/mod.rs"]
mod tools;

use profiled::{Folder, Run};

fn trace(folder: &Folder, arguments: &str) -> Run {
    folder.read_run(folder.whyslow(&format!("trace {arguments}")).output().unwrap())
}
