//! The profile that a command reads, or one region of it, and the folder of its sources.

use std::path::Path;

use anyhow::Context;
use whyslow_profile::Profile;

use crate::output::tell;
use crate::progress;

#[derive(clap::Args)]
#[group(id = "input")]
pub struct Args {
    /// Take only this region of the run
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
}

impl Args {
    pub fn load(&self, path: &Path) -> anyhow::Result<Profile> {
        let profile = progress::during("reading the profile", || whyslow_formats::load(path))?;
        let Some(name) = &self.region else { return Ok(profile) };
        profile.of_region(name).with_context(|| format!("in {}", path.display()))
    }
}

/// A report is of use without its sources, so a wrong folder gets only a warning.
pub fn check_source_dir(folder: Option<&Path>) {
    if let Some(missing) = folder.filter(|folder| !folder.is_dir()) {
        tell(&format!("warning: {} is not a directory; give --source-dir the source's\n", missing.display()));
    }
}
