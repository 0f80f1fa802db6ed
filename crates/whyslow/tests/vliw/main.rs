//! Machines with no compiler: each mechanism on paper, schedules against a checker, and packets against Hexagon's.

mod checker;
mod hexagon;
mod mechanisms;
#[path = "../profiled/mod.rs"]
mod profiled;
mod reports;
#[path = "../tools/mod.rs"]
mod tools;

/// Every mechanism but renaming is off, and every latency is 1.
const PAPER: &str = include_str!("paper.toml");

/// A command that keeps what it compiles in its own folder.
fn compiling(folder: &profiled::Folder, arguments: &str) -> std::process::Command {
    let mut command = folder.whyslow(arguments);
    command.env("XDG_CACHE_HOME", folder.path("cache"));
    command
}
