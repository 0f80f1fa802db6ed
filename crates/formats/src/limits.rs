//! What an imported file may not exceed. Each is far above real use.

/// Of a gzipped file, or of the compressed records in a perf.data.
pub const UNPACKED_BYTES: u64 = 2 << 30;
/// Frames on one stack, inlined ones included.
pub const DEPTH: usize = 100_000;
pub const LINE_BYTES: usize = 64 << 20;
/// Of the distinct sets of labels in a pprof file, where they are kept.
pub const LABEL_BYTES: usize = 64 << 20;
/// Of one sample or location in a pprof file: the deepest stack fits several times.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// Events, or pprof's sample types.
pub const EVENTS: usize = 1024;

/// The nodes that a file of this size may give. A few bytes can name a long stack, so the size alone is no bound.
pub fn nodes(bytes: u64) -> usize {
    (1_000_000 + 4 * bytes) as usize
}

/// The same for nodes times events.
pub fn costs(bytes: u64) -> usize {
    16 * nodes(bytes)
}
