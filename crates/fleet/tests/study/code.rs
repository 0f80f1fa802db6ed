//! Instruction working sets.

use std::collections::BTreeMap;

use serde_json::json;

use crate::fleets::{KERNEL, Sent, WEEK, touching};
use crate::support::{MONDAY, Server};
use crate::{has, page, study};

#[test]
fn a_working_set_is_of_one_build_and_grows_at_a_rate() {
    let server = Server::start(&[]);
    // Every 26 weeks the hot lines double. They are in two files at the same addresses, and have exactly 99%.
    for (step, hot) in [5, 10, 20, 40].into_iter().enumerate() {
        let labels = |build| [("service", "api"), ("binary", "apid"), ("build_id", build)];
        let sent = Sent::at(MONDAY + 26 * (step as i64 - 3) * WEEK, 10).cpu(&labels("usual"));
        let sent = touching(touching(sent, "/bin/apid", 1, hot, 99_000), "/lib/libc.so.6", 1, hot, 99_000);
        let sent = touching(sent, "/bin/apid", 1000, 2 * hot, 1000);
        let sent = touching(touching(sent, KERNEL, 1, 50, 99_000), "/tmp/perf-12.map", 1, 50, 99_000);
        touching(sent.cpu(&labels("canary")), "/bin/apid", 5000, 30, 99_000).to(&server);
    }
    // Too seldom sampled, in more weeks than one query covers: each line has one sample.
    for week in 0..14 {
        let sent = Sent::at(MONDAY - week * WEEK, 10).cpu(&[("service", "cron")]);
        (1..=10).fold(sent, |sent, line| sent.sample("job", "/bin/cron", 64 * line, 1)).to(&server);
    }
    let rate = 2f64.powf(365.25 / 7.0 / 26.0) - 1.0;
    let first = json!({
        "week": "2024-07-08", "build": "usual", "builds": 2, "lines": 10, "bytes": 640, "lines_seen": 20,
        "settled": true,
    });
    let api = json!({
        "service": "api", "binary": "apid", "growth": {"a_year": rate, "low": rate, "high": rate},
        "weeks": [first, {"week": "2025-01-06", "lines": 20}, {"lines": 40}, {"lines": 80, "unseen": 0}],
    });
    let floors = vec![json!({"build": null, "lines": 10, "unseen": 1, "settled": false}); 14];
    has(&study(&server, &[])["working_sets"], json!([api, {"binary": "cron", "growth": null, "weeks": floors}]));
    let page = page(&server);
    assert!(["5 KiB", "+302%", "≥ 0.625 KiB", "Working set by week"].iter().all(|text| page.contains(text)));
    assert!(!page.contains("NaN"));
}

#[test]
fn a_settled_working_set_is_near_the_true_one() {
    // The nth of 2,000 lines has a share in proportion to n^-1.5.
    let add = |sum: &mut f64, n| Some(*sum + f64::from(n).powf(-1.5)).inspect(|&next| *sum = next);
    let reached: Vec<f64> = (1..=2000).scan(0.0, add).collect();
    let line_at = |share: f64| reached.partition_point(|&sum| sum < share * reached[1999]) as u64 + 1;
    let (server, mut random) = (Server::start(&[]), fastrand::Rng::with_seed(1));
    for samples in [1_000, 10_000, 300_000, 1_000_000] {
        let mut hits = BTreeMap::new();
        (0..samples).for_each(|_| *hits.entry(64 * line_at(random.f64()) + 4 * random.u64(..16)).or_insert(0) += 1);
        let sent = Sent::at(MONDAY, 10).cpu(&[("service", &samples.to_string())]);
        hits.into_iter().fold(sent, |sent, (address, count)| sent.sample("f", "/bin/a", address, count)).to(&server);
    }
    let found = study(&server, &[]);
    let readings: Vec<_> = found["working_sets"].as_array().unwrap().iter().map(|it| &it["weeks"][0]).collect();
    assert_eq!(readings.iter().map(|it| it["settled"] == true).collect::<Vec<_>>(), [true, true, false, false]);
    for reading in readings {
        let ratio = reading["lines"].as_f64().unwrap() / line_at(0.99) as f64;
        assert!(
            if reading["settled"] == true { (0.8..1.05).contains(&ratio) } else { ratio < 0.8 },
            "{ratio}: {reading}"
        );
    }
}
