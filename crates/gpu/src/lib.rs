//! Injects handlers into CUDA programs, and turns what they count into a profile.
//!
//! The crate has two ends, which meet in a scratch folder.
//!
//! - The command's end, [`profile`] and [`campaign`], compiles the handlers, writes a plan, runs the program, and
//!   assembles what its processes left behind.
//! - The program's end is a [`Session`], which the preloaded runtime calls for each module and launch. It instruments
//!   the code, and saves the counts as they come, so that a crash keeps them.
//!
//! Sites, declarations and results know nothing of the level: only the modules `ptx` and `sass` do. Running kernels is left to a
//! [`Backend`]. The built-in studies are the handler files in `cuda/`.

mod assemble;
mod backend;
mod compile;
mod declarations;
mod faults;
mod filter;
mod names;
mod placement;
mod plan;
mod process;
mod ptx;
mod request;
mod results;
mod sass;
mod session;
mod site;

pub use backend::{Backend, Executor, Launch, Loader, ModuleId, Target, Timing};
pub use compile::{Compiler, HEADER};
pub use declarations::number;
pub use faults::{Campaign, Replay, campaign, replay};
pub use plan::{PLAN_VARIABLE, Selection};
pub use process::catch_interruptions;
pub use request::{Level, Outcome, Request, Study, profile};
pub use session::Session;
pub use whyslow_compile_cache::hash;
