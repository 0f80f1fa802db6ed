//! The profile that a command reads, or one region of it.

use std::path::Path;

use anyhow::Context;
use whyslow_profile::Profile;

#[derive(clap::Args)]
#[group(id = "input")]
pub struct Args {
    /// Take only this region of the run
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
}

impl Args {
    pub fn load(&self, path: &Path) -> anyhow::Result<Profile> {
        let profile = whyslow_formats::load(path)?;
        let Some(name) = &self.region else { return Ok(profile) };
        profile.of_region(name).with_context(|| format!("in {}", path.display()))
    }
}
