//! Injects handlers into CUDA programs, and turns what they count into a profile.

mod backend;
mod session;

pub use backend::{Backend, Executor, Launch, ModuleId, Target, Timing};
pub use session::{PLAN_VARIABLE, Session};
