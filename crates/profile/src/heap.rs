//! The names under which a profile holds what a run found of the heap and of its data.

/// Blocks allocated. A resized block counts again.
pub const ALLOCATIONS: &str = "allocations";
/// The bytes asked for.
pub const ALLOCATED_BYTES: &str = "allocated_bytes";
/// The bytes held when the most were.
pub const PEAK_BYTES: &str = "peak_bytes";
/// Blocks that were freed soon after they were allocated.
pub const SHORT_LIVED_BLOCKS: &str = "short_lived_blocks";
/// First-level data misses, charged to where the data was allocated, or to a frame that stands for it.
pub const L1D_MISSES_BY_DATA: &str = "l1d_misses_by_data";
/// Those of them that went to memory.
pub const LLC_MISSES_BY_DATA: &str = "llc_misses_by_data";
