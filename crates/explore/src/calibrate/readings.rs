//! What the microbenchmarks saw, in cycles.

use whyslow_isa::Class;

use super::curve::Curve;

pub struct Readings {
    pub hertz: f64,
    pub operations: Vec<Operation>,
    pub pipeline: Pipeline,
    pub queues: Queues,
    /// The data caches, nearest first.
    pub caches: Vec<Level>,
    pub memory: Memory,
    /// What translation adds to a load, against the number of pages in use.
    pub translation: Curve,
}

pub struct Operation {
    pub class: Class,
    pub latency: Option<f64>,
    /// For each of many independent ones.
    pub interval: Option<f64>,
}

pub struct Pipeline {
    /// Instructions in a cycle.
    pub width: f64,
    pub taken_branch: f64,
    /// A taken branch to a few instructions that span a boundary of so many bytes, but none of more.
    pub across: [(u32, f64); 2],
    /// A call or a return.
    pub call: f64,
    /// What a second target adds to an indirect call that is predicted.
    pub varying_call: f64,
    /// From a store's data to the result of a load that reads it.
    pub word_forwarding: f64,
    pub byte_forwarding: f64,
    pub float_forwarding: f64,
    pub indexed_load: f64,
    /// What a branch takes beyond its usual time when it is mispredicted.
    pub misprediction: f64,
}

/// The time of two slow chains, against the number of instructions, loads or stores between them.
pub struct Queues {
    pub window: Curve,
    pub loads: Curve,
    pub stores: Curve,
}

/// Times here and in `Memory` are beyond that of a first-level hit.
pub struct Level {
    pub extra: f64,
    /// Of a load, against the bytes in use.
    pub curve: Curve,
}

pub struct Memory {
    pub extra: f64,
    /// For each of many independent loads.
    pub scattered: f64,
    pub bytes_per_cycle: f64,
    /// For each of many independent loads that miss in one set of the first level.
    pub same_set: f64,
    /// Of a load that follows a pointer to the next line, with the lines in the second level.
    pub in_order: f64,
}
