//! Nothing that was acknowledged is lost, and nothing is counted twice.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use whyslow_fleet_upload::{Client, Receipt};

use crate::support::*;
use crate::{Fleet, files_in, refusal};

/// The calls by which the store changes its folder.
const STEPS: [&str; 3] = ["fdatasync", "fsync", "unlink,unlinkat"];

/// The program, which gets SIGKILL when one of its threads begins one of `calls` for the `nth` time.
fn doomed(calls: &str, nth: usize) -> Command {
    let mut command = Command::new("strace");
    command.args([
        "-D",
        "-f",
        "-qq",
        "-o",
        "/dev/null",
        &format!("-etrace={calls}"),
        &format!("-einject={calls}:signal=KILL:when={nth}"),
    ]);
    command.arg(env!("CARGO_BIN_EXE_whyslow-fleet"));
    command
}

fn assert_only_these_files_count(server: &Server, data: &Path) {
    let segments = server.get("/api/v1/status")["segments"].as_u64().unwrap() as usize;
    assert_eq!(["samples", "profiles", "unfinished"].map(|it| files_in(&data.join(it))), [segments, segments, 0]);
}

#[test]
fn a_kill_at_each_step_of_ingest() {
    let fleet = Fleet::random(5, 1);
    let mut outcomes = Vec::new();
    for (calls, nth) in STEPS[..2].iter().flat_map(|calls| (1..=3).map(move |nth| (calls, nth))) {
        let folder = tempfile::tempdir().unwrap();
        drop(Server::at(folder.path(), &[]));
        // Opening the folder syncs it once, on another thread than the upload's.
        let nth = nth + usize::from(*calls == "fsync" && nth == 1);
        let server = Server::of(doomed(calls, nth).args(["serve", "--listen", "0", "--data"]).arg(folder.path()));
        assert!(server.client.upload(&fleet.uploads[0].encode()).unwrap_err().is_passing());
        drop(server);
        let server = Server::at(folder.path(), &["--no-upkeep"]);
        outcomes.push(server.send(&fleet.uploads[0]));
        assert_eq!(server.sql(Fleet::TOTALS), fleet.expected());
        assert_only_these_files_count(&server, folder.path());
    }
    // Only the last step follows the entry in the log.
    assert_eq!(outcomes, [&[Receipt::Stored; 5][..], &[Receipt::Repeat]].concat());
}

#[test]
fn a_kill_at_each_step_of_compaction() {
    let (original, fleet) = (Server::start(&["--no-upkeep"]), Fleet::random(6, 5));
    fleet.send_to(&original);
    for calls in STEPS {
        for nth in 1.. {
            let folder = tempfile::tempdir().unwrap();
            succeeds(Command::new("cp").arg("-r").arg(original.data().join(".")).arg(folder.path()));
            let status = doomed(calls, nth).args(["compact", "--data"]).arg(folder.path()).output().unwrap().status;
            let server = Server::at(folder.path(), &["--no-upkeep"]);
            assert_eq!(server.send(&fleet.uploads[0]), Receipt::Repeat);
            assert_eq!(server.sql(Fleet::TOTALS), fleet.expected(), "{calls} {nth}");
            assert_only_these_files_count(&server, folder.path());
            if status.success() {
                assert!(nth > 3, "{calls} was hardly called");
                break;
            }
            assert_eq!(status.code(), None);
        }
    }
}

/// Several clients each send every upload, to whichever server they meet, while servers are killed in turn.
pub fn send_through_kills(fleet: &Fleet, start: impl Fn() -> Server) -> Server {
    const CLIENTS: usize = 3;
    let mut servers = [start(), start()];
    let clients = Mutex::new(servers.each_ref().map(|server| server.client.clone()));
    let (acknowledged, stored) = (AtomicUsize::new(0), Mutex::new(BTreeSet::new()));
    std::thread::scope(|scope| {
        let send = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for upload in &fleet.uploads {
                eventually("an upload is taken", || {
                    let client: Client = clients.lock().unwrap()[random.usize(..2)].clone();
                    let receipt =
                        client.upload(&upload.encode()).inspect_err(|it| assert!(it.is_passing(), "{it}")).ok();
                    assert!(
                        receipt != Some(Receipt::Stored) || stored.lock().unwrap().insert(&upload.key),
                        "stored twice"
                    );
                    receipt.is_some()
                });
                acknowledged.fetch_add(1, Ordering::Relaxed);
            }
        };
        (0..CLIENTS as u64).for_each(|seed| _ = scope.spawn(move || send(seed)));
        for kill in 1..8 {
            eventually("uploads go on", || {
                acknowledged.load(Ordering::Relaxed) >= kill * CLIENTS * fleet.uploads.len() / 8
            });
            servers[kill % 2] = start();
            clients.lock().unwrap()[kill % 2] = servers[kill % 2].client.clone();
        }
    });
    let [server, _] = servers;
    server
}

#[test]
fn kills_and_retries_among_servers_that_share_a_folder() {
    let (folder, fleet) = (tempfile::tempdir().unwrap(), Fleet::random(7, 200));
    let server = send_through_kills(&fleet, || Server::at(folder.path(), &[]));
    assert_eq!(server.sql(Fleet::TOTALS), fleet.expected());
    assert_eq!(server.sql("SELECT count(*), count(DISTINCT upload) FROM profiles"), json!([[200, 200]]));
}

#[test]
fn queries_are_exact_while_files_are_merged() {
    let (server, fleet) = (Server::start(&[]), Fleet::random(8, 10));
    fleet.send_to(&server);
    std::thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for round in 0..12 {
                server.send(&upload("other", MONDAY + round, &[], &profile("other", &[("main", 1)])));
                crate::compact(server.data());
            }
        });
        let total: u64 = fleet.totals.values().sum();
        while !churn.is_finished() {
            assert_eq!(server.sql("SELECT sum(value) FROM samples WHERE metric = 'cpu'"), json!([[total]]));
            let file = server.client.get("/api/v1/profile?metric=cpu").unwrap();
            assert_eq!(whyslow_formats::from_bytes("", &file).unwrap().total(0), total);
        }
    });
}

#[test]
fn a_full_disk_refuses_uploads_until_there_is_room() {
    let (folder, fleet) = (tempfile::tempdir().unwrap(), Fleet::random(9, 12));
    if !Command::new("unshare").args(["-Urm", "true"]).status().unwrap().success() {
        let _ = std::io::Write::write_all(&mut std::io::stderr(), b"skipped: a small disk needs user namespaces\n");
        return;
    }
    let script = r#"mount -t tmpfs -o size=1m small "$1" && exec "$0" serve --listen 0 --no-upkeep --data "$1/store""#;
    let mut command = Command::new("unshare");
    let server =
        Server::of(command.args(["-Urm", "sh", "-c", script, env!("CARGO_BIN_EXE_whyslow-fleet")]).arg(folder.path()));
    let disk =
        Path::new(&format!("/proc/{}/root", server.process.child.id())).join(folder.path().strip_prefix("/").unwrap());
    let mut refusals = 0;
    for (pages, upload) in fleet.uploads.iter().enumerate() {
        // The room runs out in the first file, the second, or the entry.
        assert!(fs::write(disk.join("ballast"), vec![0; 2 << 20]).is_err());
        let ballast = fs::File::options().write(true).open(disk.join("ballast")).unwrap();
        ballast.set_len(ballast.metadata().unwrap().len() - 4096 * (pages as u64 % 6)).unwrap();
        if let outcome @ Err(_) = server.client.upload(&upload.encode()) {
            let (status, message) = refusal(outcome);
            assert!(status == 507 && message.contains("full"), "{message}");
            assert_eq!(server.sql("SELECT count(*) FROM profiles"), json!([[pages]]));
            assert_only_these_files_count(&server, &disk.join("store"));
            ballast.set_len(0).unwrap();
            assert_eq!(server.send(upload), Receipt::Stored);
            refusals += 1;
        }
    }
    assert!(refusals >= 6);
    assert_eq!(server.sql(Fleet::TOTALS), fleet.expected());
}

#[test]
fn a_folder_that_is_away_refuses_uploads_until_it_is_back() {
    let (folder, fleet) = (tempfile::tempdir().unwrap(), Fleet::random(10, 2));
    let (data, away) = (folder.path().join("data"), folder.path().join("away"));
    let server = Server::at(&data, &[]);
    server.send(&fleet.uploads[0]);
    fs::rename(&data, &away).unwrap();
    // As an unmounted volume leaves it.
    fs::create_dir(&data).unwrap();
    assert_eq!(refusal(server.client.upload(&fleet.uploads[1].encode())).0, 503);
    assert_eq!(refusal(server.client.post("/api/v1/sql", b"SELECT count(*) FROM samples")).0, 503);
    assert_eq!(refusal(server.client.get("/readyz")).0, 503);
    server.client.get("/healthz").unwrap();
    fs::rename(&away, &data).unwrap();
    fleet.send_to(&server);
    assert_eq!(server.sql(Fleet::TOTALS), fleet.expected());
}
