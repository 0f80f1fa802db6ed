//! More than an answer can hold, and more than one machine.

use std::cell::Cell;

use serde_json::{Value, json};
use whyslow_fleet_study::{Options, Rules, Study};

use crate::fleets::{Sent, touching};
use crate::support::{MONDAY, Running, Server, fleet};
use crate::{has, study, warns};

/// Through a server that is `refusing` some queries or answers. With it comes the most rows that any answer had.
fn study_unless(server: &Server, options: &Options, refusing: fn(&str, usize) -> bool) -> (Value, usize) {
    let most_rows = Cell::new(0);
    let query = |sql: &str| {
        let answer = server.client.post("/api/v1/sql?format=json", sql.as_bytes())?;
        let rows = serde_json::from_slice::<Vec<Value>>(&answer)?.len();
        most_rows.set(most_rows.get().max(rows));
        if refusing(sql, rows) { Err("it is too much".into()) } else { Ok(answer) }
    };
    (serde_json::to_value(Study::new(&query, options).unwrap()).unwrap(), most_rows.get())
}

#[test]
fn answers_stay_small_and_sampled_rules_are_near() {
    let server = Server::start(&[]);
    // 600 services with 20 functions of their own each. One in four has thrice the cost, so those have half of all.
    let mut sent = Sent::at(MONDAY, 10);
    for service in 0..600 {
        sent = sent.cpu(&[("service", &format!("s{service:03}"))]).sample("malloc", "", 0, 10);
        for function in 0..20 {
            let (caller, cost) = if function % 4 == 0 { ("encode", 3) } else { ("serve", 1) };
            sent = sent.sample(&format!("{caller};f{service}_{function}"), "", 0, cost);
        }
    }
    sent.to(&server);
    let (found, most_rows) = study_unless(&server, &Options::default(), |_, _| false);
    assert!(most_rows < 500, "{most_rows}");
    // Of 24,000, `malloc` has 6,000. The next 3,000 functions have 9,000, and so have the last 9,000.
    let needed = json!({"50": 2001, "60": 2801, "80": 7201, "90": 9601, "99": 11_761});
    let diversity = json!({"functions": {"count": 12_001, "needed": needed}, "binaries": {"count": 600}});
    has(&found, json!({"services": 600, "diversity": diversity}));
    has(&found["tax"]["services"][200], json!({"service": null, "share": 2.0 / 3.0, "tax": 0.25}));
    has(&found["savings"][0], json!({"function": "malloc", "services": 600}));

    let rules = format!("[[rule]]\ncategory = 'encoding'\nunder = 'encode'\n{}", Rules::BUILT_IN);
    let options = Options { rules: Some(Rules::parse(&rules).unwrap()), ..Options::default() };
    let (found, _) = study_unless(&server, &options, |_, rows| rows > 12_000);
    let categories = &found["tax"]["fleet"]["categories"];
    has(&categories["allocation"], json!(0.25));
    // The engine's draw has no seed. Three margins are over six standard deviations.
    let margin = found["rules_margin"].as_f64().unwrap();
    assert!(margin < 0.01 && (categories["encoding"].as_f64().unwrap() - 0.375).abs() < 3.0 * margin, "{categories}");
    assert!(warns(&found, "random sample"));
}

#[test]
fn an_analysis_that_is_too_much_for_the_server_is_missed_alone() {
    let server = Server::start(&[]);
    crate::counters::counted(&server);
    let (found, _) = study_unless(&server, &Options::default(), |sql, _| sql.contains("address"));
    has(&found, json!({"failed": ["working_sets"], "cores": 2, "parallelism": {"low": 0.6}}));
    assert!(warns(&found, "the working sets: it is too much"));
}

#[test]
fn a_cluster_gives_the_same_study() {
    let embedded = Server::start(&[]);
    crate::counters::counted(&embedded);
    touching(Sent::at(MONDAY, 10).cpu(&[("service", "api"), ("duty", "0.5")]), "/bin/apid", 1, 20, 500).to(&embedded);
    Sent::at(MONDAY, 10).series(["cpu", "count", "measured"], &[("service", "db")]).sample("f", "", 0, 1).to(&embedded);
    let mut scheduler = Running::start(fleet().args(["scheduler", "--listen", "127.0.0.1:0"]));
    let address = scheduler.address();
    let work = tempfile::tempdir().unwrap();
    let mut executor =
        Running::start(fleet().args(["executor", "--cores=2", "--scheduler", &address, "--work-dir"]).arg(work.path()));
    executor.address();
    let clustered = Server::at(embedded.data(), &["--scheduler", &address, "--no-upkeep", "--query-timeout=5min"]);

    let rules = crate::support::repository().join("crates/fleet-study/rules.toml");
    let options = ["--service", "api", "--service", "db", "--from", "2026-01-01", "--rules", rules.to_str().unwrap()];
    let expected = study(&embedded, &options);
    has(&expected, json!({"failed": [], "working_sets": [{"weeks": [{"lines": 20}]}]}));
    has(&study(&clustered, &options), expected);
}
