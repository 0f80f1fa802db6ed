//! `fleet files` and `fleet compact`, which go to the store and need no server.

use std::time::Duration;

use whyslow_fleet_store::{Compaction, Place, Store, Table};

use crate::{print, tell};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet files --data s3://profiles/prod --json > files.json")]
pub struct Files {
    /// The store: a folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "DIR|URL")]
    data: Place,
    /// Which table's files
    #[arg(long, default_value = "samples", value_parser = ["samples", "profiles"], ignore_case = true)]
    table: String,
    /// Print a JSON array, not a line for each
    #[arg(long)]
    json: bool,
}

pub fn files(args: Files) -> anyhow::Result<()> {
    let store = Store::open(&args.data)?;
    let table = if args.table.eq_ignore_ascii_case("samples") { Table::Samples } else { Table::Profiles };
    let files: Vec<_> = store.snapshot()?.segments.iter().map(|it| store.place().locate(&it.file(table))).collect();
    let lines = if args.json { vec![serde_json::to_string(&files)?] } else { files };
    print(lines.into_iter().map(|line| line + "\n").collect::<String>().as_bytes())
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet compact --data fleet-data")]
pub struct Compact {
    /// The store: a folder, or s3://BUCKET/PREFIX. Servers may be using it
    #[arg(long, value_name = "DIR|URL")]
    data: Place,
    /// First read every segment, and give up those whose files are damaged or missing. Their profiles are lost
    #[arg(long)]
    drop_damaged: bool,
}

pub fn compact(args: Compact) -> anyhow::Result<()> {
    let before = Store::open(&args.data)?.snapshot()?.segments.len();
    let store = Store::create(&args.data, None)?;
    if args.drop_damaged {
        store.drop_damaged(|segment| tell(format_args!("dropped the segment {}", segment.name)))?;
    }
    let mut compaction = Compaction::thorough();
    loop {
        let known = compaction.damaged.len();
        match store.compact(&mut compaction) {
            Ok(true) => store.tidy(Duration::MAX)?,
            Ok(false) => break,
            Err(error) if compaction.damaged.len() > known => tell(error),
            Err(error) => return Err(error.into()),
        }
    }
    // A query that loses a file starts again.
    store.tidy(Duration::ZERO)?;
    store.clear_away()?;
    tell(format_args!("{before} segments are now {}", store.snapshot()?.segments.len()));
    anyhow::ensure!(compaction.damaged.is_empty(), "{} of them could not be read", compaction.damaged.len());
    Ok(())
}
