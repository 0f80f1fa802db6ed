//! The folder, on traces whose stacks were worked out on paper or are known from how they were generated.

mod blocks;
mod charging;
mod counters;
mod generated;
mod mismatch;
mod paper;
mod stacks;
mod systems;
mod triggers;
