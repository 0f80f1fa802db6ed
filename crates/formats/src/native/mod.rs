//! From native code's addresses to stacks and names, for those who read perf's recordings and those who sample.

mod kallsyms;
mod space;
mod tables;
mod unwind;

pub use kallsyms::{KERNEL, Kallsyms};
pub use space::{Mapping, Space, is_anonymous};
pub use tables::UnwindTables;
pub use unwind::{End, Snapshot, Unwinder};

pub use crate::binaries::locate;
pub use crate::columns::apportion;
pub use crate::tree::{UNKNOWN, duration, shares, some_of, stand_in};
