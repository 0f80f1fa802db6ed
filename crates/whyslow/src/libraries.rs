//! Finds the libraries that whyslow has other programs load.

use std::env;
use std::path::PathBuf;

use anyhow::Context;

/// The library of the crate `whyslow-NAME`. Cargo builds it with the program, because the program depends on that crate.
pub fn find(name: &str) -> anyhow::Result<PathBuf> {
    let file = format!("libwhyslow_{}.so", name.replace('-', "_"));
    let program = env::current_exe().context("cannot find whyslow's own file")?;
    // In a build folder, only the copy in `deps` is always current.
    let mut places =
        ["deps", "", "../lib/whyslow"].into_iter().map(|folder| program.with_file_name(folder).join(&file));
    places.find(|path| path.is_file()).with_context(|| {
        format!("{file} is not beside {}; `cargo build --release` makes it: copy it there", program.display())
    })
}
