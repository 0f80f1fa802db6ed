//! The dependence graph of an execution on a described core, and what it says about where the cycles went.
//!
//! Callers [prepare](Graph::prepare) each static block once and then report its [executions](Graph::execute), with the
//! addresses it used, where the caches found them and whether its branch was mispredicted. They get cycles for each
//! instruction and Top-Down for each function, and the run time of each scenario: a set of [categories](Category) of
//! event made free. [`Costs`] turns those into costs and interaction costs. [`Graph::slack`] and [`Graph::fixes`] look
//! closer, at a sample of the stream that the graph keeps.
//!
//! No edge points backwards, so the graph is never built: one pass in program order finds every time, in constant
//! memory. Scenarios differ only in weights, so each is a 16-bit lane of the host's vectors. Simulating caches and
//! choosing windows are out of scope. `docs/graph.md` lists the edges and the limits.

mod block;
mod books;
mod clock;
mod costs;
mod evaluator;
mod fixes;
mod graph;
mod ledger;
mod linker;
mod node;
mod ports;
mod predictor;
mod sample;
mod shape;
mod slack;
mod stitch;
mod timeline;
mod trace;

pub use block::Block;
pub use costs::{Breakdown, Costs, Scenarios};
pub use evaluator::Lanes;
pub use fixes::{Fix, FixPair, Fixes};
pub use graph::{Graph, Options};
pub use ledger::{TopDown, Totals};
pub use predictor::Predictor;
pub use slack::{SiteSlack, Slack, UnitSlack};
pub use stitch::{Listed, Stitch, Stitcher};
pub use trace::{Access, Execution, Instruction, Kind};
pub use whyslow_profile::{Categories, Category};
