//! The profile: its data model, its file, merging and comparing.
//!
//! A source of measurements fills a [`ProfileBuilder`]; reports and exporters read the resulting [`Profile`].
//! A profile is a calling-context tree. Each node is one stack frame at one [`Location`], so a path from a root reads
//! "call site, call site, ..., instruction", with one extra node per level of inlining. Each metric is a column of self
//! costs, one per node. A metric that a source cannot give has no column.
//!
//! Every `Profile`, built or loaded, has valid cross-references and lists parents before their children, so consumers
//! index freely and walk it with plain loops. It holds names, lines and disassembly, and needs no binary to be read.
//!
//! ```
//! use whyslow_profile::{Location, Metric, MetricKind, ProfileBuilder};
//!
//! let mut builder = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Modelled)]);
//! let function = builder.function("main", "a.out", "main.c");
//! let file = builder.string("main.c");
//! let location = builder.location(Location { function, file, line: 3, address: 0x1000, inlined: false });
//! let node = builder.node(None, location);
//! builder.add(node, &[42]);
//! assert_eq!(builder.finish().total(0), 42);
//! ```

#![warn(missing_docs)]

mod builder;
mod category;
mod children;
pub mod custom;
mod destination;
pub mod diff;
mod error;
mod estimate;
mod explanation;
mod file;
pub mod gpu;
pub mod heap;
mod model;
pub mod names;
mod packets;
mod regions;
mod schema;
mod stitching;
pub mod sweep;
pub mod system;
mod timeline;
mod tree;
pub mod worst;

pub use builder::ProfileBuilder;
pub use category::{Categories, Category, TopDown, UnknownCategory};
pub use destination::Destination;
pub use error::{Defect, Error};
pub use estimate::{Estimate, Variances};
pub use explanation::{Breakdown, Cost, Criticality, Explanation, Extent, Fix, Sampling, UnitUse};
pub use model::{
    Call, Exit, Function, FunctionId, Location, LocationId, Metric, MetricKind, Node, NodeId, Profile, RunDetails,
    StringId, Unit,
};
pub use packets::{Loop, Packets};
pub use regions::{Divider, Region};
pub use stitching::Stitching;
pub use timeline::{Axis, Entry, Resolution, Slices, Timeline, Track};
pub use tree::Row;

/// Where a profile is saved and looked for unless the user names a file.
pub const DEFAULT_PATH: &str = "profile.whyslow";

/// The name of the root node that bears the readings of hardware counters. It is no code.
pub const COUNTERS_NODE: &str = "[counters]";

/// The function that gets the cycles in which firmware sleeps.
pub const IDLE_NODE: &str = "[idle]";
