//! The tax, diversity, savings and cores.

use serde_json::json;

use crate::fleets::{KERNEL, Sent, WEEK, two_services};
use crate::support::{HOUR, MONDAY, Server, fails, succeeds};
use crate::{has, page, study, warns};

#[test]
fn two_services_come_out_as_on_paper() {
    let server = Server::start(&[]);
    two_services(&server);
    let found = study(&server, &[]);
    let categories = json!({
        "application": 0.5, "memmove": 0.275, "allocation": 0.08, "compression": 0.07, "kernel": 0.0375,
        "cryptography": 0.025, "scheduler": 0.0125,
    });
    has(
        &found,
        json!({
            "metric": {"name": "cpu", "unit": "nanoseconds", "modelled": false},
            "from": "2026-01-11T23:00:00Z", "to": "2026-01-12T00:01:40Z",
            "hosts": 2, "services": 2, "profiles": 3, "seconds_covered": 200, "cores": 2, "warnings": [], "failed": [],
            "tax": {
                "fleet": {
                    "value": 400e9, "tax": 0.45, "paper_tax": 0.425, "kernel": 0.05, "scheduler": 0.0125,
                    "categories": categories,
                },
                "services": [
                    {"service": "api", "share": 0.7, "tax": 120.0 / 280.0, "kernel": 20.0 / 280.0},
                    {"service": "db", "share": 0.3, "tax": 0.5, "kernel": 0},
                ],
                "weeks": [{"week": "2026-01-05", "tax": 0.4, "kernel": 0.1}, {"week": "2026-01-12", "tax": 0.5}],
            },
            "diversity": {
                "binaries": {"count": 2, "points": [[1, 0.7], [2, 1]]},
                "hottest_binaries": [{"binary": "apid", "share": 0.7}, {"binary": "dbd", "share": 0.3}],
                "functions": {"count": 8, "needed": {"50": 2, "60": 2, "80": 4, "90": 5, "99": 8}},
                "nameless": 0.07,
            },
            "savings": [
                {"function": "handle", "share": 0.35, "cores": 0.7, "category": "application", "services": 1},
                {"function": "memcpy", "cores": 0.55, "category": "memmove", "top_service": "api"},
                {"function": "query"},
                {"function": "malloc", "cores": 0.16, "services": 2, "top_service": "db", "top_service_share": 0.6875},
                {"category": "compression"}, {"category": "kernel"}, {"category": "cryptography"},
                {"category": "scheduler"},
            ],
            "working_sets": [], "topdown": {"measured": null, "modelled": null}, "smt": null, "bandwidth": null,
        }),
    );
    has(&found["paper"][0], json!({"key": "tax", "fleet": 0.425, "paper": "22 to 27%"}));

    let page = page(&server);
    for text in ["2 services on 2 hosts kept 2.00 cores busy", "<strong>45.0%</strong>", "from 40.0% to 50.0%"] {
        assert!(page.contains(text), "{text}");
    }
    assert!(page.contains("No host sent Top-Down counters") && !page.contains("NaN"));
}

#[test]
fn a_burst_stands_for_its_whole_interval() {
    let server = Server::start(&[]);
    // Three intervals of 1,000 seconds, with a burst of 10 in the middle of the first and the last, and early in the
    // second. Two cores copy throughout. Another host is watched all the time, and one of its cores computes.
    for start in [495, 1_100, 2_495] {
        let labels = [("service", "bursts"), ("duty", "0.01")];
        Sent::at(MONDAY + 1000 * start, 10).cpu(&labels).spends("memcpy", "", 20).to(&server);
    }
    has(&study(&server, &[]), json!({"seconds_covered": 3000, "cores": 2}));
    for start in [0, 1_000, 2_000] {
        Sent::at(MONDAY + 1000 * start, 1000).cpu(&[("duty", "night")]).spends("work", "", 1000).to(&server);
    }
    has(
        &study(&server, &[]),
        json!({"cores": 3, "tax": {"fleet": {"tax": 2.0 / 3.0}}, "savings": [{"cores": 2}, {"cores": 1}]}),
    );
}

#[test]
fn idle_time_and_profiles_without_a_duration_add_no_cores() {
    let server = Server::start(&[]);
    let machine = Sent::at(MONDAY, 10).cpu(&[]).spends("do_idle;intel_idle", KERNEL, 60);
    machine.spends("work", "", 15).spends("malloc", "", 5).to(&server);
    let found = study(&server, &[]);
    has(&found, json!({"cores": 2, "tax": {"fleet": {"tax": 0.25}}, "savings": [{"cores": 1.5}, {"cores": 0.5}]}));
    assert!(warns(&found, "75.0% of the profiles in which CPUs were idle"));

    for time in [MONDAY + WEEK, MONDAY + WEEK + HOUR] {
        Sent::at(time, 0).cpu(&[]).spends("work", "", 30).to(&server);
    }
    Sent::at(MONDAY + WEEK + 2 * HOUR, 20).cpu(&[]).spends("work", "", 20).to(&server);
    let found = study(&server, &["--from", "2026-01-12"]);
    has(&found, json!({"cores": 1}));
    assert!(warns(&found, "75.0% of the CPU time is in profiles that have no duration"));
    has(
        &study(&server, &["--from", "2026-01-12", "--to", "2026-01-12 01:30"]),
        json!({"cores": null, "savings": [{"cores": null}]}),
    );
}

#[test]
fn other_rules_are_tried_without_changing_the_store() {
    let server = Server::start(&["--no-upkeep"]);
    two_services(&server);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rules.toml");
    let before = study(&server, &[]);
    let built_in = succeeds(&mut server.command("rules"));
    let own = "[[rule]]\ncategory = \"Queries\"\nunder = [\"query\"]\n";
    std::fs::write(&file, format!("\u{feff}{own}{built_in}").replace('\n', "\r\n")).unwrap();

    let found = study(&server, &["--rules", file.to_str().unwrap()]);
    let categories = json!({"queries": 0.205, "allocation": 0.025, "application": 0.35, "memmove": 0.275});
    let tax = json!({"fleet": {"tax": 0.6, "categories": categories}, "weeks": [{"tax": 0.7}, {"tax": 0.5}]});
    has(&found, json!({"rules_margin": 0, "tax": tax}));
    has(&found["savings"][3], json!({"function": "malloc", "category": "queries"}));
    assert_eq!(study(&server, &[]), before);

    // Without upkeep, the segments keep their old categories.
    server.client.post("/api/v1/rules", own.as_bytes()).unwrap();
    assert!(warns(&study(&server, &[]), "categories of earlier rules"));

    std::fs::write(&file, "[[rule]]\ncategory = \"a\"\nfunctoins = [\"b\"]").unwrap();
    let message = fails(server.command("study").arg("--rules").arg(&file));
    assert!(message.contains("rules.toml: line 3") && message.contains("functoins"), "{message}");
}

#[test]
fn names_stay_text_in_queries_and_on_the_page() {
    let server = Server::start(&[]);
    let name = "<script>'\"\\' OR TRUE --%_`é\u{1b}</svg>\\";
    let labels = [("service", name), ("binary", name), ("build_id", name)];
    for time in [MONDAY, MONDAY + WEEK] {
        Sent::at(time, 1).cpu(&labels).sample(name, name, 64, 30).sample(name, name, 65, 30).to(&server);
    }
    Sent::at(MONDAY, 1).cpu(&[("service", "other")]).sample("work", "", 0, 40).to(&server);
    has(
        &study(&server, &["--service", name]),
        json!({
            "tax": {"services": [{"service": name, "value": 120}]}, "savings": [{"function": name}],
            "working_sets": [{"binary": name, "weeks": [{"build": name, "lines": 1}, {"lines": 1}]}], "failed": [],
        }),
    );
    let page = page(&server);
    assert!(page.contains("&#60;script&#62;&#39;&#34;") && !page.contains("<script") && !page.contains('\u{1b}'));
    assert_eq!(page.matches("<svg").count(), page.matches("</svg>").count());
    assert!(!["src=", "url(", "href=\"h"].iter().any(|link| page.contains(link)));
}
