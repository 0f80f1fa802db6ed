//! What is studied, and what is left out.

use serde_json::json;

use crate::fleets::{Sent, two_services};
use crate::support::{HOUR, MONDAY, Server, fails};
use crate::{has, study, warns};

#[test]
fn time_and_services_narrow_it() {
    let server = Server::start(&[]);
    two_services(&server);
    for (options, seconds) in [
        (&["--to", "2026-01-12"][..], 200.0),
        (&["--from", "2026-01-12T01:00:00+01:00", "--to", "9999-01-01"], 200.0),
        (&["--from", "100years", "--service", "db"], 120.0),
        (&["--service", "api", "--service", "db", "--metric", "CPU"], 400.0),
    ] {
        has(&study(&server, options)["tax"]["fleet"]["value"], json!(seconds * 1e9));
    }
}

#[test]
fn what_cannot_be_studied_is_refused_with_a_remedy() {
    let server = Server::start(&[]);
    let refuses = |options: &[&str], words: &str| {
        let message = fails(server.command("study").arg("--json").args(options));
        assert!(message.contains(words), "{message}");
    };
    refuses(&[], "no profiles yet");
    let node = [("service", "node")];
    let sent = Sent::at(MONDAY, 10).series(["wall", "nanoseconds", "measured"], &node).spends("wait", "", 10);
    sent.series(["inuse_space", "bytes", "measured"], &node).sample("cache", "", 0, 99).to(&server);
    refuses(&[], "give `--metric` one of `wall`");
    refuses(&["--metric", "inuse_space"], "cannot be added up");
    refuses(&["--metric", "wal"], "no profile has the metric `wal`");
    refuses(&["--metric", "wall", "--service", "node", "--service", "Node"], "has the service \"Node\"");
    refuses(&["--to", "2026-01-05"], "widen `--from`");
    refuses(&["--from", "2026-02-01", "--to", "2026-01-01"], "must be earlier");
    refuses(&["--from", "01/02/2026"], "write a time as");
    refuses(&["--rules", "/nonexistent/rules.toml"], "cannot read /nonexistent/rules.toml");
    refuses(&["--metric", "wall", "-o", "/nonexistent/study.html"], "cannot write /nonexistent/study.html");
}

#[test]
fn unlike_values_are_never_added() {
    let server = Server::start(&[]);
    let send = |hour: i64, metric, service, function| {
        Sent::at(MONDAY + hour * HOUR, 10)
            .series(metric, &[("service", service)])
            .sample(function, "", 0, 100)
            .to(&server);
    };
    send(0, ["cycles", "count", "estimated"], "api", "simulated");
    has(&study(&server, &[]), json!({"metric": {"name": "cycles", "modelled": true}, "cores": null}));

    send(1, ["samples", "count", "measured"], "folded", "counted");
    let found = study(&server, &[]);
    has(&found, json!({"metric": {"name": "samples"}, "savings": [{"function": "counted", "cores": null}]}));
    assert!(warns(&found, "No profile has CPU time"));

    send(2, ["cycles", "count", "measured"], "api", "real");
    let found = study(&server, &[]);
    has(
        &found,
        json!({"metric": {"name": "cycles", "modelled": false}, "savings": [{"function": "real", "share": 1}]}),
    );
    assert!(warns(&found, "1 profile whose `cycles` is modelled"));

    send(3, ["cpu", "nanoseconds", "measured"], "api", "timed");
    send(4, ["cpu", "count", "measured"], "api", "ticks");
    send(5, ["cpu", "count", "measured"], "api", "ticks");
    send(6, ["wall", "nanoseconds", "measured"], "node", "waiting");
    let found = study(&server, &[]);
    let left_out = json!([{"service": "folded", "metrics": ["samples"]}, {"service": "node", "metrics": ["wall"]}]);
    has(&found, json!({"seconds_covered": 10, "savings": [{"function": "timed"}], "left_out": left_out}));
    assert!(warns(&found, "2 profiles whose `cpu` has the unit `count`") && warns(&found, "\"node\" has `wall`"));
    has(&study(&server, &["--metric", "wall"]), json!({"cores": null, "savings": [{"function": "waiting"}]}));
}
