//! Describes a core and says what code costs on it.
//!
//! [`Machine::load`] reads and checks a TOML description. [`Machine::plan_within`] schedules one straight-line block of
//! ISA-neutral operations on the described in-order pipeline, assuming that caches hit and branches are predicted. A
//! block is planned once and its cost reused on every execution, which is what makes the model fast. What cannot be
//! known before the program runs (misses, mispredictions, latencies that depend on operands) is added as it runs.
//! For an out-of-order core, [`Machine::steady_cost`] gives a block's rough cost and [`OutOfOrder`] what a dependence
//! graph needs. For a VLIW core, [`Machine::schedule`] stands in for a compiler's back end, a function at a time.
//! [`Cpuid`] is what an x86-64 program learns of the machine.
//!
//! The crate executes nothing and knows no core by name. `docs/machines.md` lists the keys of a description.

mod accelerator;
mod compiler;
mod cpuid;
mod description;
mod error;
mod fusion;
pub mod keeper;
mod load;
mod operands;
mod out_of_order;
mod parameter;
mod pipeline;
mod plan;
pub mod runtime;
mod schedule;
mod schema;
mod scratchpad;
pub mod settings;
mod steady;
mod vliw;

pub use accelerator::Accelerator;
pub use compiler::Compiler;
pub use cpuid::{Cpuid, host_has};
pub use description::{Board, Cache, Direction, Machine, Predictor, Prefetcher, Replacement, Stub, Tlb, WritePolicy};
pub use error::{Error, Origin};
pub use fusion::{Candidate, Fused, Match};
pub use out_of_order::{Execution, MacroFusion, OutOfOrder, PortTiming, Tage};
pub use parameter::{Domain, Parameter};
pub use pipeline::{Branches, Pipeline, Timing, Unit};
pub use plan::{Carry, Edge, LatencyTable, Plan, Variable};
pub use schedule::Beyond;
pub use schema::board::overlap;
pub use scratchpad::Scratchpad;
pub use steady::CYCLE_FRACTIONS;
pub use vliw::{Bound, Issue, Obstacle, Role, Schedule, ScheduledLoop, Vliw};
