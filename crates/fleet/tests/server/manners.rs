//! What holds for the fleet's commands as for the others: closed pipes, odd paths, a full disk, signals and huge files.

use std::fs::{self, File};
use std::process::Command;

use crate::Fleet;
use crate::support::{Server, fails, fleet, succeeds};

const PROGRAM: &str = env!("CARGO_BIN_EXE_whyslow-fleet");

#[test]
fn closed_pipes_and_odd_paths() {
    let folder = tempfile::Builder::new().prefix("mes données, l'été ").tempdir().unwrap();
    let server = Server::at(&folder.path().join("data"), &["--query-timeout", "600"]);
    fs::write(folder.path().join("stacks"), "main;work 5\n").unwrap();
    let closed = || std::io::pipe().unwrap().1;
    for line in [
        "push stacks --duration 30 --retry-for 1",
        "sql SELECT(1)",
        "rules",
        "study -o page",
        "files --data data",
        "compact --data data",
    ] {
        let mut command = fleet();
        command.args(line.split(' ')).current_dir(folder.path()).env("WHYSLOW_SERVER", &server.url);
        assert!(command.stdout(closed()).stderr(closed()).status().unwrap().success(), "{line}");
    }
}

#[test]
fn a_huge_file_that_was_named_by_mistake_is_refused() {
    let (server, huge) = (Server::start(&[]), tempfile::NamedTempFile::new().unwrap());
    huge.as_file().set_len(100 << 20).unwrap();
    for line in ["rules --set", "study --rules", "sql SELECT(1) --token-file", "sql SELECT(1) --ca"] {
        let message = fails(fleet().args(line.split(' ')).arg(huge.path()).env("WHYSLOW_SERVER", &server.url));
        assert!(message.contains("over 16 MiB"), "{line}");
    }
    let message = fails(server.command("sql").arg("-").stdin(File::open(huge.path()).unwrap()));
    assert!(message.contains("over 16 MiB"));
}

#[test]
fn a_page_that_does_not_fit_leaves_the_old_one() {
    let (server, old) = (Server::start(&[]), tempfile::NamedTempFile::new().unwrap());
    Fleet::random(1, 3).send_to(&server);
    fs::write(&old, "old").unwrap();
    let mut study = Command::new("sh");
    study.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh", PROGRAM, "study", "--server", &server.url, "-o"]);
    assert!(fails(study.arg(old.path())).contains("cannot write"));
    assert_eq!(fs::read(&old).unwrap(), b"old");
}

#[test]
fn a_hangup_stops_the_server_gently_unless_it_is_ignored() {
    for (disposition, goes_on) in [("--default-signal=HUP", false), ("--ignore-signal=HUP", true)] {
        let (folder, mut serve) = (tempfile::tempdir().unwrap(), Command::new("env"));
        let mut server =
            Server::of(serve.args([disposition, PROGRAM, "serve", "--listen", "0", "--data"]).arg(folder.path()));
        server.process.signal("HUP");
        if goes_on {
            succeeds(server.command("sql").arg("SELECT 1"));
            server.process.signal("TERM");
        }
        assert!(server.process.child.wait().unwrap().success());
    }
}
