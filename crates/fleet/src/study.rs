//! `fleet study`: the analyses of a fleet, as a page and as JSON.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use whyslow_fleet_study::{Options, Rules, Study};
use whyslow_fleet_upload::Client;

use crate::{print, read_text, tell, time};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet study --from 28d -o study.html")]
pub struct Args {
    /// Only profiles that began at or after this: 2025-03-01, 2025-03-01T12:00:00Z, or so long ago, as in 7d
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    from: Option<DateTime<Utc>>,
    /// Only profiles that began before this
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    to: Option<DateTime<Utc>>,
    /// What the shares are of [default: cpu, or else cycles or samples]
    #[arg(long)]
    metric: Option<String>,
    /// Only this service; repeat it for more
    #[arg(long, value_name = "NAME")]
    service: Vec<String>,
    /// Try these category rules, without changing the store's
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Where to write the page [default: study.html, or nowhere with --json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the whole study as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args, client: Client) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Status {
        stale_segments: u64,
    }
    ensure!(args.from.zip(args.to).is_none_or(|(from, to)| from < to), "`--from` must be earlier than `--to`");
    let rules = args.rules.as_deref().map(read_rules);
    let options = Options {
        from: args.from,
        to: args.to,
        metric: args.metric,
        services: args.service,
        rules: rules.transpose()?,
    };
    let status: Status =
        serde_json::from_slice(&client.get("/api/v1/status")?).context("that is not a fleet server")?;

    let mut study = Study::new(&|sql| Ok(client.post("/api/v1/sql?format=json", sql.as_bytes())?), &options)?;
    if status.stale_segments > 0 {
        study.warnings.push(format!(
            "Segments of the store that still have the categories of earlier rules: {}. The server is redoing them, \
             and until it has, the tax mixes old rules with new.",
            status.stale_segments
        ));
    }
    for warning in &study.warnings {
        tell(warning.replace(char::is_control, "\u{fffd}"));
    }
    let text = if args.json { serde_json::to_string_pretty(&study)? + "\n" } else { study.summary() };
    let page = args.output.or_else(|| (!args.json).then(|| "study.html".into()));
    if let Some(path) = &page {
        let written = whyslow_manners::write_whole(path, |out| out.write_all(study.page().as_bytes()));
        written.with_context(|| format!("cannot write {}; choose another place with -o", path.display()))?;
    }
    print(text.as_bytes())?;
    page.inspect(|path| tell(format_args!("wrote {}", path.display())));
    Ok(())
}

fn read_rules(path: &Path) -> anyhow::Result<Rules> {
    Rules::parse(&read_text(path)?).with_context(|| format!("cannot use {}", path.display()))
}
