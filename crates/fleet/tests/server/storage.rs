use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use whyslow_fleet_upload::Receipt;

use crate::support::*;
use crate::{Fleet, compact, duckdb, files_in, refusal};

fn copy(from: &Path) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    succeeds(Command::new("cp").arg("-r").arg(from.join(".")).arg(folder.path()));
    folder
}

#[test]
fn a_server_merges_its_files_and_duckdb_reads_them() {
    let (mut server, fleet) = (Server::start(&[]), Fleet::random(3, 250));
    fleet.send_to(&server);
    let segments = || server.get("/api/v1/status")["segments"].as_u64().unwrap() as usize;
    eventually("few files are left", || segments() < 32 && files_in(&server.data().join("samples")) == segments());
    eventually("there is a checkpoint", || files_in(&server.data().join("checkpoints")) > 0);
    server.process.signal("TERM");
    assert!(server.process.child.wait().unwrap().success());
    assert_eq!(duckdb(&json!(server.data().join("samples/*.parquet")), Fleet::TOTALS), fleet.expected());
    let listed = succeeds(crate::support::fleet().args(["files", "--json", "--data"]).arg(server.data()));
    assert_eq!(duckdb(&serde_json::from_str(&listed).unwrap(), Fleet::TOTALS), fleet.expected());

    // A new server needs only the checkpoint and what follows it, and still knows every upload.
    compact(server.data());
    let copy = copy(server.data());
    succeeds(Command::new("sh").args(["-c", "touch -d '2 hours ago' log/* checkpoints/*"]).current_dir(&copy));
    compact(copy.path());
    assert!(files_in(&copy.path().join("log")) < 100);
    let next = Server::at(copy.path(), &[]);
    assert!(fleet.uploads.iter().all(|upload| next.send(upload) == Receipt::Repeat));
    assert_eq!(next.sql(Fleet::TOTALS), fleet.expected());
    assert_eq!(files_in(&copy.path().join("samples")), 2);
}

#[test]
fn old_hours_expire() {
    let (keeper, now) = (Server::start(&[]), chrono::Utc::now().timestamp_millis());
    let aged = |hours: i64| upload("key", now - hours * HOUR, &[], &profile("cpu", &[("main", hours as u64)]));
    _ = [1, 47, 50, 100].map(|hours| keeper.send(&aged(hours)));
    let server = Server::at(keeper.data(), &["--retention", "2d"]);
    eventually("two files are left", || files_in(&keeper.data().join("samples")) == 2);
    assert_eq!(keeper.sql("SELECT value FROM samples ORDER BY 1"), json!([[1], [47]]));
    assert!(refusal(server.client.upload(&aged(50).encode())).1.contains("--retention"));
}

#[test]
fn edited_rules_apply_to_what_is_stored() {
    let (server, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    server.send(&upload("1", MONDAY, &[], &profile("cpu", &[("main;malloc", 3), ("main;work", 4)])));
    let (file, rules) = (folder.path().join("rules.toml"), succeeds(&mut server.command("rules")));
    assert_eq!(rules, succeeds(fleet().args(["rules", "--built-in"])));
    fs::write(&file, "[[rule").unwrap();
    assert!(fails(server.command("rules").arg("--set").arg(&file)).contains("line 1"));
    fs::write(&file, format!("\u{feff}{}", rules.replace("\"allocation\"", "\"heap\"").replace('\n', "\r\n"))).unwrap();
    succeeds(server.command("rules").arg("--set").arg(&file));

    let other = Server::at(server.data(), &[]);
    other.send(&upload("2", MONDAY + HOUR, &[], &profile("cpu", &[("main;malloc", 30)])));
    assert_eq!(
        other.sql("SELECT category, sum(value) FROM samples GROUP BY 1 ORDER BY 1"),
        json!([["application", 4], ["heap", 33]])
    );
}

#[test]
fn a_store_that_cannot_be_trusted_is_left_alone() {
    let server = Server::start(&["--no-upkeep"]);
    Fleet::random(4, 3).send_to(&server);
    for (damage, cause) in [
        ("rm log/*", "no entries"),
        ("rm log/*; echo {} > checkpoints/00000000000000000002.json", "ends before"),
        ("rm log/*3.json", "has no file log/"),
        ("truncate -s 20 log/*3.json", "damaged"),
        ("sed -i 's/\"format\":1/\"format\":2/' log/*4.json", "upgrade"),
    ] {
        let copy = copy(server.data());
        succeeds(Command::new("sh").args(["-c", damage]).current_dir(&copy));
        assert!(fails(fleet().args(["serve", "--listen", "0", "--data"]).arg(copy.path())).contains(cause), "{damage}");
        assert_eq!(files_in(&copy.path().join("samples")), 3);
    }
}

#[test]
fn files_that_may_be_the_only_copy_are_not_swept() {
    let (server, fleet) = (Server::start(&["--no-upkeep"]), Fleet::random(4, 5));
    fleet.send_to(&server);
    compact(server.data());
    let copy = copy(server.data());
    let damage = "mv $(ls log/* | tail -1) merge.json; echo thesis > unfinished/thesis.txt";
    succeeds(Command::new("sh").args(["-c", damage]).current_dir(&copy));
    drop(Server::at(copy.path(), &[]));
    let repair = "mv merge.json log/$(ls \"$0/log\" | tail -1)";
    succeeds(Command::new("sh").args(["-c", repair]).arg(server.data()).current_dir(&copy));
    assert_eq!(Server::at(copy.path(), &[]).sql(Fleet::TOTALS), fleet.expected());
    assert!(copy.path().join("unfinished/thesis.txt").exists());
}

#[test]
fn a_damaged_segment_is_named_and_the_rest_still_work() {
    let server = Server::start(&["--no-upkeep"]);
    let stacks: Vec<_> = (0..50).map(|index| format!("main;function_{index}")).collect();
    let profile = profile("cpu", &stacks.iter().map(|stack| (stack.as_str(), 1)).collect::<Vec<_>>());
    server.send(&upload("1", MONDAY, &[], &profile));
    let file = server.data().join("samples").read_dir().unwrap().next().unwrap().unwrap().path();
    server.send(&upload("2", MONDAY + HOUR, &[], &profile));
    fs::write(&file, vec![0; file.metadata().unwrap().len() as usize]).unwrap();
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(refusal(server.client.get("/api/v1/profile")).1.contains(name));
    refusal(server.client.post("/api/v1/sql", b"SELECT sum(value) FROM samples"));
    assert_eq!(server.sql("SELECT sum(value) FROM samples WHERE time >= '2026-01-05 01:00:00'"), json!([[50]]));

    // Without its keys, a repeat within that hour could not be told.
    fs::write(server.data().join("profiles").join(name), "").unwrap();
    let next = Server::at(server.data(), &["--no-upkeep"]);
    assert!(refusal(next.client.upload(&upload("3", MONDAY, &[], &profile).encode())).1.contains("--drop-damaged"));
    next.send(&upload("4", MONDAY + HOUR, &[], &profile));
    server.send(&upload("5", MONDAY, &[], &profile));
    assert!(fails(fleet().args(["compact", "--data"]).arg(server.data())).contains("4 segments are now 3"));
    succeeds(fleet().args(["compact", "--drop-damaged", "--data"]).arg(server.data()));
    next.send(&upload("3", MONDAY, &[], &profile));
    assert_eq!(server.send(&upload("1", MONDAY, &[], &profile)), Receipt::Stored);
    assert_eq!(next.sql("SELECT sum(value) FROM samples"), json!([[250]]));
}

/// Every release must open this store whole, and recognise the uploads in it.
#[test]
fn format_1_opens() {
    let store = copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/format-1"));
    let server = Server::at(store.path(), &[]);
    let query = "SELECT time, service, host, labels['version'], metric, value, function, stack, category FROM samples ORDER BY value";
    let expected: Value = json!([
        ["2026-01-05T00:00:00Z", "api", "a", "1", "cpu", 5, "main", "main", "application"],
        ["2026-01-05T00:00:00Z", "api", "a", "1", "cpu", 30, "malloc", "main;malloc", "allocation"],
        ["2026-01-05T00:00:01Z", "db", "", null, "inuse_space", 700, "load", "main;load", "application"],
    ]);
    let [cpu, heap] =
        [profile("cpu", &[("main;malloc", 30), ("main", 5)]), profile("inuse_space", &[("main;load", 700)])];
    assert_eq!(
        server.send(&upload("1", MONDAY, &[("service", "api"), ("host", "a"), ("version", "1")], &cpu)),
        Receipt::Repeat
    );
    assert_eq!(server.send(&upload("2", MONDAY + 1000, &[("service", "db")], &heap)), Receipt::Repeat);
    assert_eq!(server.sql(query), expected);
    assert_eq!(server.client.get("/api/v1/profile?metric=inuse_space&format=folded").unwrap(), b"main;load 700\n");
}
