//! Top-Down, parallelism, SMT and bandwidth.

use serde_json::json;

use crate::fleets::{Sent, two_services};
use crate::support::{HOUR, MONDAY, Server};
use crate::{has, page, study};

fn topdown(cycles: [i64; 4]) -> Vec<(&'static str, i64)> {
    let names = ["topdown_retiring", "topdown_bad_speculation", "topdown_frontend_bound", "topdown_backend_bound"];
    names.into_iter().zip(cycles).collect()
}

pub fn counted(server: &Server) {
    two_services(server);
    let (api, db) = ([("service", "api"), ("host", "a")], [("service", "db"), ("host", "b")]);
    // Only the first host knows the second level, counts instructions, and sees whole cores.
    Sent::at(MONDAY, 10)
        .counters("measured", &api, &topdown([300, 100, 200, 400]))
        .counters("measured", &api, &[("topdown_memory_bound", 300), ("topdown_core_bound", 100)])
        .counters("measured", &api, &[("counted_cycles", 1000), ("counted_instructions", 1250)])
        .counters("measured", &api, &[("uops_0", 500), ("uops_1", 250), ("uops_2", 150)])
        .counters("measured", &api, &[("uops_3_or_4", 100), ("uops_5_or_more", 0)])
        .counters("measured", &api, &[("core_uops_0", 200), ("core_uops_1", 300), ("core_uops_2", 260)])
        .counters("measured", &api, &[("core_uops_3_or_4", 200), ("core_uops_5_or_more", 40)])
        .to(server);
    Sent::at(MONDAY, 10)
        .counters("measured", &db, &topdown([900, 300, 600, 1200]))
        .counters("measured", &db, &[("uops_0", 1500), ("uops_1", 400), ("uops_2", 400)])
        .counters("measured", &db, &[("uops_3_or_4", 400), ("uops_5_or_more", 300)])
        .to(server);
    Sent::at(MONDAY, 0).counters("modelled", &api, &topdown([9_000_000, 0, 1_000_000, 0])).to(server);
    // Both hosts can move 1,000 bytes a second.
    for (hour, host, seconds, share) in [(0, "a", 40, 50), (1, "a", 20, 120), (2, "b", 36, 300), (3, "b", 4, 900)] {
        let readings = [("memory_bytes", share * seconds), ("memory_peak_bytes", 1000 * seconds)];
        Sent::at(MONDAY + hour * HOUR, seconds).counters("measured", &[("host", host)], &readings).to(server);
    }
    Sent::at(MONDAY, 10).counters("measured", &[("host", "no peak")], &[("memory_bytes", 999)]).to(server);
}

#[test]
fn each_ratio_is_of_the_hosts_that_have_its_terms() {
    let server = Server::start(&[]);
    counted(&server);
    let shares =
        json!({"retiring": 0.3, "frontend_bound": 0.2, "backend_bound": 0.4, "memory_bound": 0.3, "core_bound": 0.1});
    has(
        &study(&server, &[]),
        json!({
            "left_out": [], "warnings": [],
            "topdown": {
                "measured": {
                    "all": {"cycles": 4000, "shares": shares, "instructions_per_cycle": 1.25},
                    "services": [
                        {"service": "db", "shares": {"memory_bound": null}, "instructions_per_cycle": null},
                        {"service": "api", "cycles": 1000},
                    ],
                },
                "modelled": {"services": [{"service": "api", "shares": {"retiring": 0.9, "frontend_bound": 0.1}}]},
            },
            "parallelism": {"stalled": 0.5, "executing": [0.325, 0.275, 0.25, 0.15], "low": 0.6},
            "smt": {"thread": {"low": 0.8, "stalled": 0.5}, "core": {"low": 0.7, "stalled": 0.2}},
            "bandwidth": {
                "readings": 4, "median": 0.12, "percentile_95": 0.3, "highest": 0.9,
                "points": [[0.05, 0.4], [0.12, 0.6], [0.3, 0.96], [0.9, 1]],
            },
        }),
    );
    let of_db = json!({"topdown": {"modelled": null}, "smt": null, "bandwidth": {"readings": 2, "median": 0.3}});
    has(&study(&server, &["--service", "db"]), of_db);
    let page = page(&server);
    assert!(page.contains("the median is 12.0% of the peak") && !page.contains("No host") && !page.contains("NaN"));
}

#[test]
fn a_model_is_marked_beside_the_paper() {
    let server = Server::start(&[]);
    two_services(&server);
    Sent::at(MONDAY, 0).counters("modelled", &[("service", "api")], &topdown([5, 1, 2, 2])).to(&server);
    let found = study(&server, &[]);
    let modelled: Vec<_> = found["paper"].as_array().unwrap().iter().filter(|row| row["modelled"] == true).collect();
    has(&json!(modelled), json!([{"key": "frontend_bound", "fleet": 0.2}]));
}
