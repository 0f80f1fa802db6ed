//! Runs several cores at once, with the memories, caches, bus and channels between them, and returns one profile.
//!
//! The caller loads a [`Description`] and gives it to [`run`]. `docs/system.md` has the keys and the timing rules.
//! Programs keep the host's standard streams. A deadlock or a crash is not an error: the profile says what happened.
//!
//! Everything runs on one host thread, in an order that depends only on modelled time, so runs repeat. It is fast
//! because a core runs translated code until it needs something shared, and only those moments are put in order.

mod assemble;
mod description;
mod programs;
mod remapping;
mod sections;
mod simulation;
mod time;

use std::time::{Duration, Instant};

use whyslow_profile::Profile;

pub use description::Description;

/// How to run a system.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Stop after this much modelled time.
    pub limit: Option<Duration>,
    /// Use the interpreter even if the host can run translated code.
    pub interpret: bool,
}

/// How a run ended.
pub struct Outcome {
    pub profile: Profile,
    /// As a shell reports it: that of the first program to fail, or 0.
    pub status: i32,
    /// The cause and remedy, if a core stopped at an instruction that whyslow lacks.
    pub unsupported: Option<String>,
}

/// What the user may want to hear during a run.
pub enum News<'a> {
    /// What a compiler warned of.
    Warnings(&'a str),
    /// The instructions that all cores have retired.
    Progress(u64),
}

/// Each core touches a little of several large mappings. Huge pages would make that 10 MB, and buy no speed.
fn decline_huge_pages() {
    // SAFETY: this only changes how the kernel backs memory from now on.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) };
}

/// Compiles what is given as source, and runs the system until its programs end, fail or deadlock.
pub fn run(description: &Description, options: Options, news: &mut dyn FnMut(News)) -> anyhow::Result<Outcome> {
    if description.used_cores().count() > 1 {
        decline_huge_pages();
    }
    let loaded = programs::load(description, options.interpret, &mut |text| news(News::Warnings(text)))?;
    let started = Instant::now();
    let mut simulation = simulation::Simulation::new(description, loaded.seats);
    let ending = simulation.run(options.limit, &mut |instructions| news(News::Progress(instructions)));
    Ok(assemble::outcome(description, simulation.finish(ending), started))
}
