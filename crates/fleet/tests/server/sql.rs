use serde_json::{Value, json};

use crate::support::*;
use crate::{Fleet, refusal};

fn refused(server: &Server, query: &str) -> (u16, String) {
    refusal(server.client.post("/api/v1/sql", query.as_bytes()).map(String::from_utf8))
}

#[test]
fn the_tables_hold_what_was_sent() {
    let server = Server::start(&[]);
    assert_eq!(server.sql("SELECT count(*), sum(value) FROM samples"), json!([[0, null]]));
    let labels = [("service", "api"), ("host", "a"), ("version", "1")];
    server.send(&upload("1", MONDAY, &labels, &profile("cpu", &[("main;malloc", 30), ("main", 5)])));
    server.send(&upload("2", MONDAY + HOUR + 250, &[("service", "db")], &profile("cpu", &[("main;malloc", 7)])));

    let query = "SELECT * FROM samples WHERE function = 'malloc' AND host = 'a'";
    let rows: Value = serde_json::from_str(&succeeds(server.command("sql").args(["--json", query]))).unwrap();
    let row = json!({
        "time": "2026-01-05T00:00:00Z", "service": "api", "host": "a", "metric": "cpu", "value": 30,
        "labels": r#"{"host":"a","service":"api","version":"1"}"#,
        "function": "malloc", "module": "", "address": null, "stack": "main;malloc", "category": "allocation",
    });
    assert_eq!(rows, json!([row]));
    assert_eq!(
        server
            .sql("SELECT time, labels['version'], labels->>'service', value, duration, unit FROM profiles ORDER BY 1"),
        json!([
            ["2026-01-05T00:00:00Z", "1", "api", 35, 10_000_000_000u64, "nanoseconds"],
            ["2026-01-05T01:00:00.250Z", null, "db", 7, 10_000_000_000u64, "nanoseconds"],
        ])
    );
    for (condition, total) in [
        ("time >= '2026-01-05 01:00:00.25'", json!(7)),
        ("time > '2026-01-05T02:00:00.25+01:00'", json!(null)),
        ("time < TIMESTAMP '2026-01-05 01:00:00' OR service = 'db'", json!(42)),
        ("time BETWEEN '2026-01-05' AND '2026-01-05'", json!(35)),
        ("labels->>'version' = '1' AND 'a' = labels ->> 'host' -- a comment", json!(35)),
        ("time < now() - INTERVAL '1 minute'", json!(42)),
        ("date_trunc('week', time) = '2026-01-05' AND labels['version'] IS NULL", json!(7)),
    ] {
        assert_eq!(
            server.sql(&format!("SELECT sum(value) FROM samples WHERE {condition}")),
            json!([[total]]),
            "{condition}"
        );
    }
    let table =
        succeeds(server.command("sql").arg("SELECT service, sum(value) AS total FROM samples GROUP BY 1 ORDER BY 1;"));
    assert_eq!(table, "service  total\napi         35\ndb           7\n");
    assert!(server.sql("SHOW TABLES").to_string().contains("profiles"));
    assert_eq!(server.sql("DESCRIBE samples").as_array().unwrap().len(), 11);
}

#[test]
fn every_kind_of_aggregate_agrees_with_duckdb() {
    let (server, fleet) = (Server::start(&[]), Fleet::random(1, 30));
    fleet.send_to(&server);
    crate::compact(server.data());
    assert_eq!(server.sql(Fleet::TOTALS), fleet.expected());
    assert!(server.sql(&format!("EXPLAIN {}", Fleet::TOTALS)).to_string().contains("SumRuns"));
    let files = json!(server.data().join("samples/*.parquet"));
    for query in [
        "SELECT sum(value) FROM samples",
        "SELECT function, sum(value) * 2 FROM samples GROUP BY 1 ORDER BY 2 DESC, 1",
        "SELECT (function), sum(value) FROM samples GROUP BY function HAVING sum(value) > 9 ORDER BY sum(value), function",
        "SELECT 1, upper(service), (SELECT max(value) FROM samples) FROM samples GROUP BY 2 ORDER BY upper(service)",
        "SELECT function, sum(value), count(*), max(value) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT category, sum(value) FROM samples WHERE metric = 'cpu' AND stack LIKE '%parse%' GROUP BY 1 ORDER BY 1",
        "SELECT labels->>'version', sum(value) FROM samples WHERE time >= '2026-01-05 00:30:00Z' GROUP BY 1 ORDER BY 1",
        "SELECT function, sum(value) FROM samples WHERE value > 500 GROUP BY 1 ORDER BY 1",
        "SELECT value % 2, sum(value) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT function, sum(DISTINCT value), sum(value * value) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT service, sum(value) FILTER (WHERE value < 9), sum(value) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT service, sum(value) FILTER (WHERE host = 'host1'), sum(value) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT service, sum(CASE WHEN category = 'allocation' THEN value END) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT service, sum(CASE WHEN category = 'allocation' THEN value ELSE 1 END) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT f, sum(v) FROM (SELECT upper(service) AS f, value AS v FROM samples) t GROUP BY 1 ORDER BY 1",
        "SELECT f, sum(value) FROM (SELECT function AS f, 1 AS value FROM samples) t GROUP BY 1 ORDER BY 1",
        "SELECT w, sum(v) FROM (SELECT value AS v, value AS w FROM samples WHERE service = 'db') t GROUP BY 1 ORDER BY 1",
        "SELECT sum(value) FROM (SELECT * FROM samples ORDER BY value, time LIMIT 50) t WHERE function != 'work'",
        "SELECT service, category, sum(CAST(value AS DOUBLE)) FROM samples GROUP BY ROLLUP (service, category) ORDER BY 1, 2",
        "SELECT address, nullif(service, 'db'), sum(value) FROM samples GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT count(DISTINCT stack), sum(value) FROM samples",
    ] {
        assert_eq!(server.sql(query), crate::duckdb(&files, query), "{query}");
    }
}

#[test]
fn sums_do_not_wrap_around() {
    let server = Server::start(&[]);
    let send =
        |hour| server.send(&upload("1", MONDAY + hour * HOUR, &[], &profile("cpu", &[("main", 6 * 10u64.pow(18))])));
    send(0);
    assert_eq!(server.sql("SELECT sum(value) FROM samples"), json!([[6 * 10u64.pow(18)]]));
    send(1);
    let query = "SELECT sum(value), SUM(CASE WHEN function = 'main' THEN s.value END) / 1e9 FROM samples s";
    assert_eq!(server.sql(query), json!([[12e18, 12e9]]));
    assert_eq!(server.sql("SELECT sum(v) FROM (SELECT value AS v FROM samples)"), json!([[12e18]]));
}

#[test]
fn the_manual_s_examples_give_what_they_say() {
    let (server, now) = (Server::start(&[]), chrono::Utc::now().timestamp_millis());
    let stacks = [("main;deflate", 7_000_000_000), ("main;deflate;malloc", 1_000_000_000)];
    server.send(&upload("1", now, &[("service", "api"), ("version", "2")], &profile("cpu", &stacks)));
    for (key, host, bytes) in [("2", "a", 100), ("3", "a", 300), ("4", "b", 5)] {
        server.send(&upload(key, MONDAY, &[("host", host)], &profile("inuse_space", &[("main", bytes)])));
    }
    let manual = std::fs::read_to_string(repository().join("docs/fleet-sql.md")).unwrap();
    let examples = manual.split("```").nth(1).unwrap().trim_start_matches("sql\n").split("\n\n");
    let rows =
        |example| succeeds(server.command("sql").args([example, "--csv"])).split_once('\n').unwrap().1.to_owned();
    assert_eq!(
        examples.map(rows).collect::<Vec<_>>(),
        [
            "deflate,7.0\nmalloc,1.0\n",
            "2,12.5\n",
            "api,8000000000\n",
            "deflate,8000000000\nmain,8000000000\nmalloc,1000000000\n",
            "2026-01-05T00:00:00Z,205.0\n"
        ]
    );
}

#[test]
fn a_query_changes_nothing_and_reads_no_other_file() {
    let (server, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    server.send(&upload("1", MONDAY, &[], &profile("cpu", &[("main", 5)])));
    let (secret, copy) = (folder.path().join("secret.csv"), folder.path().join("copy.csv"));
    std::fs::write(&secret, "word\nswordfish\n").unwrap();
    let (secret, target) = (secret.display(), copy.display());
    for query in [
        format!("SELECT * FROM '{secret}'"),
        format!("SELECT * FROM \"file://{secret}\""),
        format!("SELECT * FROM read_csv('{secret}')"),
        format!("SELECT * FROM '{}/api/v1/rules'", server.url),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'"),
        format!("COPY samples TO '{target}'"),
        format!("EXPLAIN ANALYZE COPY samples TO '{target}'"),
        format!("SELECT 1; COPY samples TO '{target}'"),
        "INSERT INTO samples SELECT * FROM samples".to_owned(),
        "DELETE FROM samples".to_owned(),
        "DROP TABLE samples".to_owned(),
        "SELECT * INTO other FROM samples".to_owned(),
        "SET datafusion.runtime.memory_limit = '100G'".to_owned(),
        "SELEC 1".to_owned(),
        String::new(),
    ] {
        let (status, message) = refused(&server, &query);
        assert!(status == 400 && !message.contains("swordfish"), "{query}: {status} {message}");
    }
    assert!(!copy.exists());
    assert_eq!(server.sql("SELECT sum(value) FROM samples"), json!([[5]]));
    assert!(fails(server.command("sql").arg("SELECT functoin FROM samples")).contains("function"));
}

#[test]
fn a_query_is_stopped_at_its_limits() {
    let hasty = Server::start(&["--query-timeout", "1s"]);
    let (status, message) = refused(&hasty, "SELECT sum(value % 7) FROM generate_series(1, 10000000000000)");
    assert!(status == 422 && message.contains("--query-timeout"), "{message}");

    let server = Server::start(&["--query-memory", "128MiB", "--query-timeout", "5m"]);
    for query in [
        "SELECT length(max(repeat('x', 1000000) || value)) FROM generate_series(1, 1500)",
        "SELECT count(DISTINCT repeat('x', 1000) || value) FROM generate_series(1, 10000000)",
    ] {
        let (status, message) = refused(&server, query);
        assert!(status == 422 && message.contains("--query-memory"), "{query}: {message}");
    }
    assert!(refused(&server, "SELECT * FROM generate_series(0, 1000000)").1.contains("1000000 rows"));
    assert_eq!(refused(&server, &format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000))).0, 400);
    assert_eq!(refused(&server, &" ".repeat((1 << 20) + 1)).0, 413);
    assert_eq!(server.sql("SELECT 1"), json!([[1]]));
}

#[test]
fn labels_and_symbols_stay_text() {
    let server = Server::start(&[]);
    let awkward =
        ["../../escape", "'); DROP TABLE samples; --", "=cmd|' /c calc'!A1", "two\nlines \u{1b}[31m\"\\", "<b>計算"];
    for (index, text) in awkward.into_iter().enumerate() {
        let mut upload =
            upload(text, MONDAY + index as i64, &[("service", text), (text, "x")], &profile("cpu", &[("F", 1)]));
        *upload.strings.iter_mut().find(|string| *string == "F").unwrap() = text.to_owned();
        server.send(&upload);
        let query = format!("SELECT service, function FROM samples WHERE labels['{}'] = 'x'", text.replace('\'', "''"));
        assert_eq!(server.sql(&query), json!([[text, text]]));
    }
    assert_eq!(crate::files_in(server.data()), 5);
    let query = "SELECT service, -value AS \"@\" FROM samples ORDER BY time LIMIT 2 OFFSET 2";
    let csv = succeeds(server.command("sql").args(["--csv", query]));
    assert_eq!(csv, "service,'@\n'=cmd|' /c calc'!A1,-1\n\"two\nlines \u{1b}[31m\"\"\\\",-1\n");
    assert!(succeeds(server.command("sql").arg(query)).contains(r"two\nlines \u{1b}[31m"));
}
