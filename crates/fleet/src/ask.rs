//! `fleet sql` and `fleet rules`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use whyslow_fleet_upload::Client;

use crate::{print, read_text, tell};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet sql \"SELECT function, sum(value) / 1e9 AS seconds FROM samples \
                        WHERE metric = 'cpu' GROUP BY 1 ORDER BY 2 DESC LIMIT 10\"")]
pub struct Sql {
    /// One SELECT, or `-` to read it from standard input
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// Print an array with an object for each row
    #[arg(long)]
    json: bool,
    /// Print CSV. Text that a spreadsheet would take for a formula gets an apostrophe
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn sql(args: Sql, client: Client) -> anyhow::Result<()> {
    let query = if args.query == "-" { read_text(Path::new("-"))? } else { args.query };
    let format = match (args.json, args.csv) {
        (true, _) => "json",
        (_, true) => "csv",
        _ => "table",
    };
    print(&client.post(&format!("/api/v1/sql?format={format}"), query.as_bytes())?)
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  whyslow fleet rules > rules.toml && $EDITOR rules.toml && whyslow fleet rules --set rules.toml"
)]
pub struct Rules {
    /// Replace the store's rules with these, and wait until they apply to all that it holds. It takes the write token
    #[arg(long, value_name = "FILE")]
    set: Option<PathBuf>,
    /// Do not wait
    #[arg(long, requires = "set")]
    no_wait: bool,
    /// Print the rules that come with this release, and ask no server
    #[arg(long, conflicts_with = "set")]
    built_in: bool,
}

pub fn rules(args: Rules, client: Client) -> anyhow::Result<()> {
    const PATH: &str = "/api/v1/rules";
    const PATIENCE: Duration = Duration::from_secs(120);
    if args.built_in {
        return print(whyslow_fleet_study::Rules::BUILT_IN.as_bytes());
    }
    let Some(path) = args.set else { return print(&client.get(PATH)?) };
    let text = read_text(&path)?;
    let mut answer = client.post(PATH, text.as_bytes()).with_context(|| path.display().to_string())?;
    let (mut told, mut since) = (0, Instant::now());
    loop {
        let stale = serde_json::from_slice::<serde_json::Value>(&answer)?["stale_segments"].as_u64().unwrap_or(0);
        if stale != std::mem::replace(&mut told, stale) && stale > 0 {
            tell(format_args!("the rules are set; {stale} segments are still to be categorised afresh"));
            since = Instant::now();
        }
        if stale == 0 || args.no_wait {
            return Ok(());
        }
        ensure!(since.elapsed() < PATIENCE, "no server is at work on them; run `whyslow fleet compact`");
        std::thread::sleep(Duration::from_secs(1));
        answer = client.get(&format!("{PATH}/progress"))?;
    }
}
