use serde_json::json;

use crate::support::*;
use crate::{Fleet, compact, refusal};

fn folded(server: &Server, parameters: &str) -> String {
    String::from_utf8(server.client.get(&format!("/api/v1/profile?format=folded&{parameters}")).unwrap()).unwrap()
}

#[test]
fn flame_graphs_and_curves_agree_with_sql() {
    let (server, fleet) = (Server::start(&[]), Fleet::random(2, 40));
    fleet.send_to(&server);
    let (from, to) = (MONDAY + HOUR / 2, MONDAY + 3 * HOUR / 2);
    let parameters = format!("metric=cpu&from={from}&to={to}&query=service!%3Ddb,host%3D~%22host[0-4]%22");
    let rows = "FROM samples WHERE service != 'db' AND host <= 'host4' \
                AND time >= '2026-01-05 00:30:00' AND time < '2026-01-05 01:30:00'";
    let stacks = server.sql(&format!("SELECT stack || ' ' || sum(value) {rows} GROUP BY stack ORDER BY 1"));
    let half_hours = "to_unixtime(date_bin(INTERVAL '30 minutes', time)) * 1000, CAST(sum(value) AS DOUBLE)";
    let points = server.sql(&format!("SELECT {half_hours} {rows} GROUP BY 1 ORDER BY 1"));
    assert!(stacks.as_array().unwrap().len() > 20);
    for _ in ["as they came", "compacted"] {
        let text = folded(&server, &parameters);
        let mut lines: Vec<_> = text.lines().map(|line| [line]).collect();
        lines.sort();
        assert_eq!(json!(lines), stacks);
        let curves = server.get(&format!("/api/v1/series?{parameters}&step={}", HOUR / 2));
        assert_eq!(curves, json!([{ "labels": {}, "points": points }]));
        assert_eq!(server.get(&format!("/api/v1/labels?{parameters}"))["service"], json!(["api", "web"]));
        compact(server.data());
    }
    assert_eq!(folded(&server, "metric=cpu&to=5"), "");
    let file = server.client.get(&format!("/api/v1/profile?{parameters}")).unwrap();
    let total = whyslow_formats::from_bytes("download", &file).unwrap().total(0);
    assert_eq!(json!([[total]]), server.sql(&format!("SELECT sum(value) {rows}")));
}

#[test]
fn a_gauge_is_averaged_over_time_and_added_over_hosts() {
    let server = Server::start(&[]);
    // Host a holds 100, 200 and then nothing. Host b reports once.
    for (key, time, host, bytes) in [("1", 0, "a", 100), ("2", 10, "a", 200), ("3", 20, "a", 0), ("4", 5, "b", 7)] {
        for metric in ["inuse_space", "alloc_space"] {
            let profile = profile(metric, &[("main;new", bytes)]);
            server.send(&upload(&format!("{key}{metric}"), MONDAY + time, &[("host", host)], &profile));
        }
    }
    assert_eq!(folded(&server, "metric=inuse_space"), "main;new 107\n");
    assert_eq!(folded(&server, "metric=alloc_space"), "main;new 307\n");
    let points =
        |metric| server.get(&format!("/api/v1/series?metric={metric}&from={MONDAY}&step=20"))[0]["points"].take();
    assert_eq!(points("inuse_space"), json!([[MONDAY, 157.0], [MONDAY + 20, 0.0]]));
    assert_eq!(points("alloc_space"), json!([[MONDAY, 307.0], [MONDAY + 20, 0.0]]));
    let (status, message) = refusal(server.client.get("/api/v1/profile"));
    assert!(status == 400 && message.contains("choose one metric"), "{message}");
}

#[test]
fn a_replaced_host_counts_for_the_time_that_it_was_there() {
    let server = Server::start(&[]);
    for step in 0..8 {
        let (host, bytes) = if step < 2 { ("old", 400) } else { ("new", 800) };
        for (host, bytes) in [(host, bytes), ("steady", 50)] {
            let profile = profile("inuse_space", &[("main;new", bytes)]);
            server.send(&upload(host, MONDAY + step * 10_000, &[("host", host)], &profile));
        }
    }
    assert_eq!(folded(&server, "metric=inuse_space"), format!("main;new {}\n", (2 * 400 + 6 * 800) / 8 + 50));
    let curves = server.get(&format!("/api/v1/series?metric=inuse_space&step={HOUR}"));
    assert_eq!(curves[0]["points"], json!([[MONDAY, 750.0]]));
}

#[test]
fn prometheus_reads_the_figures() {
    let server = Server::start(&[]);
    let upload = upload("1", MONDAY, &[], &profile("cpu", &[("main;a", 5), ("main;b", 5)]));
    _ = [&upload, &upload].map(|upload| server.send(upload));
    refusal(server.client.upload(b"nonsense"));
    let text = String::from_utf8(server.client.get("/metrics").unwrap()).unwrap();
    let program = "import json, sys\n\
        from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse\n\
        print(json.dumps({s.name + s.labels.get('status', ''): s.value for f in parse(sys.argv[1]) for s in f.samples}))";
    let figures = crate::python(program, &[&text]);
    for (name, value) in [("uploads_total", 1), ("repeats_total", 1), ("store_rows", 2), ("requests_total400", 1)] {
        assert_eq!(figures[format!("whyslow_{name}")], value, "{name}");
    }
    assert_eq!(
        [server.client.get("/healthz").unwrap(), server.client.get("/readyz").unwrap()],
        [&b"ok\n"[..], b"ready\n"]
    );
}
