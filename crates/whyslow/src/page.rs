//! What `view`, `export` and `diff` share in making the page.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use whyslow_report::{Page, PageOptions};

use crate::output::{is_terminal, tell, to_file_or_stdout};

#[derive(clap::Args)]
#[group(id = "page")]
pub struct Args {
    /// Leave all source text out of the page
    #[arg(long)]
    no_source: bool,
    /// Look for the page's source files under this directory first
    #[arg(long, value_name = "DIR", conflicts_with = "no_source")]
    source_dir: Option<PathBuf>,
}

impl Args {
    pub fn options(&self) -> anyhow::Result<PageOptions> {
        if let Some(directory) = &self.source_dir {
            ensure!(directory.is_dir(), "{} is not a directory; give --source-dir the source's", directory.display());
        }
        Ok(PageOptions { no_source: self.no_source, source_directory: self.source_dir.clone() })
    }
}

/// Writes the page of `profiles`, and says if it quotes source, since it is made to be passed on.
pub fn export(page: &Page, output: Option<&Path>, profiles: &[&Path]) -> anyhow::Result<()> {
    ensure!(
        !is_terminal(output),
        "the page is not for a terminal; name a file with -o, or open it with `whyslow view`"
    );
    to_file_or_stdout(output, profiles, |out| page.write(out))?;
    if let files @ 1.. = page.source_files() {
        let plural = if files == 1 { "" } else { "s" };
        tell(&format!("The page quotes {files} source file{plural}; --no-source leaves source out.\n"));
    }
    Ok(())
}
