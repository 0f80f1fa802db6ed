//! Embeds every description in `machines/`, so that shipping a machine means adding a file.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // The folder is a link, which `cargo package` follows.
    // Cargo runs this in the package's folder. A path fixed at compile time would outlive a copy of the tree.
    let folder = Path::new("machines").canonicalize()?;
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut paths = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    let rows: String = paths
        .iter()
        .map(|path| format!("({:?}, include_str!({path:?})),\n", path.file_stem().unwrap_or_default()))
        .collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("shipped.rs"), format!("&[\n{rows}]"))
}
