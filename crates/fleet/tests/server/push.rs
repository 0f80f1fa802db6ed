use std::fs;

use serde_json::json;
use whyslow_profile::{Estimate, Explanation, Metric, MetricKind, ProfileBuilder, TopDown};

use crate::support::*;

#[test]
fn a_file_counts_once_with_its_labels_and_time() {
    let (server, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let file = folder.path().join("a b.folded");
    fs::write(&file, "\u{feff}main;work 30\r\n\r\nmain 12\r\n").unwrap();
    let push = |options: &[&str]| {
        let output = server.command("push").arg(&file).args(options).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap().contains("already stored")
    };
    let labels = ["--label", "service=api", "--label", "note=a=b, c"];
    assert_eq!([push(&labels), push(&labels), push(&["-l", "service=other"])], [false, true, false]);
    for time in ["2026-01-05", "2026-01-05T00:00:00Z", "2026-01-05 01:00:00+01:00", "2026-01-05T00:00:00"] {
        assert_eq!(push(&["-l", "service=dated", "--time", time]), time != "2026-01-05");
    }
    assert_eq!(
        server.sql(
            "SELECT service, labels['note'], time > '2026-02-01', sum(value) FROM samples GROUP BY ALL ORDER BY 1"
        ),
        json!([["api", "a=b, c", true, 42], ["dated", null, false, 42], ["other", null, true, 42]])
    );
    for _ in 0..2 {
        succeeds(server.command("push").args(["-", "-l", "service=piped"]).stdin(fs::File::open(&file).unwrap()));
    }
    assert_eq!(server.sql("SELECT sum(value) FROM samples WHERE service = 'piped'"), json!([[42]]));
    for (options, cause) in [
        (&["--label", "service"][..], "KEY=VALUE"),
        (&["--label", "=x"], "no name"),
        (&["-l", "a=1", "-l", "a=2"], "two values"),
        (&["--time", "05/01/2026"], "2026-01-31"),
        (&["--time", "2200-01-01"], "clock"),
        (&["missing.folded"], "1 of 2 files"),
    ] {
        assert!(fails(server.command("push").arg(&file).args(options)).contains(cause), "{options:?}");
    }
}

#[test]
fn a_modelled_profile_keeps_its_kind_and_top_down() {
    let (server, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let mut builder = ProfileBuilder::new(vec![Metric::new("cycles", MetricKind::Modelled)]);
    let function = builder.function("<[u8; 4]>::fmt", "/bin/app", "");
    let file = builder.string("");
    let location =
        builder.location(whyslow_profile::Location { function, file, line: 0, address: 0x40, inlined: false });
    let outer = builder.node(None, location);
    let inner = builder.node(Some(outer), location);
    builder.add(outer, &[40]);
    builder.add(inner, &[60]);
    let mut explanation = Explanation::default();
    explanation.whole.topdown.insert(TopDown::Retiring, Estimate { value: 25.0, variance: 0.0 });
    builder.explanation(explanation);
    let file = folder.path().join("profile.whyslow");
    builder.finish().save(&file).unwrap();

    succeeds(server.command("push").arg(&file));
    assert_eq!(
        server.sql("SELECT metric, kind, value FROM profiles ORDER BY 1"),
        json!([["cycles", "modelled", 100], ["topdown_retiring", "modelled", 25]])
    );
    assert_eq!(
        server.sql("SELECT function, module, address, stack FROM samples WHERE value = 60"),
        json!([["<[u8; 4]>::fmt", "/bin/app", 64, "<[u8； 4]>::fmt;<[u8； 4]>::fmt"]])
    );
    let merged = whyslow_formats::from_bytes("", &server.client.get("/api/v1/profile?metric=cycles").unwrap()).unwrap();
    assert_eq!(merged.functions().map(|(id, _)| merged.function_name(id)).collect::<Vec<_>>(), ["<[u8; 4]>::fmt"]);
    assert_eq!(merged.metrics()[0].kind, MetricKind::Modelled);
}

#[test]
fn a_push_waits_for_a_server_that_is_away() {
    let (mut server, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let file = folder.path().join("a.folded");
    fs::write(&file, "main;work 30\n").unwrap();
    server.process.signal("KILL");
    server.process.child.wait().unwrap();
    assert!(fails(server.command("push").arg(&file).args(["--retry-for", "0s"])).contains("fleet serve"));

    let mut push = Running::start(server.command("push").arg(&file).args(["--retry-for", "3m"]));
    let address = server.url.trim_start_matches("http://");
    let again = Server::of(fleet().args(["serve", "--listen", address, "--data"]).arg(server.data()));
    assert!(push.child.wait().unwrap().success(), "{}", push.errors());
    assert_eq!(again.sql("SELECT sum(value) FROM samples"), json!([[30]]));
}
