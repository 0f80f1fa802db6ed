//! The x86-64 front end: copies the guest's instructions, and adds counters, a predictor and probes.
//!
//! Guest addresses are host addresses. Translated code counts each way out of a block and predicts it, and looks up
//! accesses in the first-level caches. It appends their misses to a stream, which Rust drains in batches.
//! There is no interpreter: on anything rare, translated code leaves with the guest's state exact, and Rust does what
//! was missing and sends it on.

mod behind;
mod block;
mod core;
mod costs;
mod decode;
mod emulate;
mod events;
mod flags;
mod goroutines;
mod jit;
mod marks;
mod penalties;
mod probes;
mod stream;
mod trace;
mod transfers;

pub use self::core::Core;
