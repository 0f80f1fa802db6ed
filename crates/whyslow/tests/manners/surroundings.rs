//! Paths, pipes, disks and folders.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::profiled::assert_says;
use crate::tools::succeed;
use crate::{OWN_FAILURE, Place, assert_ends, commands, is_able, names_in};

fn has_namespaces() -> bool {
    is_able("a user namespace", Command::new("unshare").args(["-Urm", "true"]))
}

fn writers() -> impl Iterator<Item = (&'static str, i32)> {
    commands().filter(|(line, _)| line.contains("OUT"))
}

/// Those that print something themselves, rather than run a program that does.
fn printers() -> impl Iterator<Item = (&'static str, i32)> {
    commands().filter(|(line, _)| !line.contains("OUT") || line.starts_with("sweep") || line.starts_with("machine"))
}

fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}

#[test]
fn paths_with_spaces_and_accents() {
    for name in ["mes données, l'été".as_bytes(), b"caf\xe9 in Latin-1"] {
        let place = Place::named(OsStr::from_bytes(name));
        for (line, _) in commands() {
            if line.starts_with("valgrind") && str::from_utf8(name).is_err() {
                assert_ends(&mut place.whyslow(line), 2, &["not UTF-8"]);
                continue;
            }
            assert_ends(&mut place.whyslow(line), 0, &[]);
            assert_eq!(place.output().exists(), line.contains("OUT"), "{line}");
            assert_eq!(names_in(&place.temporary()), [""; 0], "{line}");
        }
    }
}

/// As `/dev/stdout` is one.
#[test]
fn a_link_is_written_through() {
    let place = Place::new();
    for (line, _) in writers().filter(|(line, _)| !line.starts_with("rtl")) {
        let mut command = place.whyslow(line);
        place.write("results/real", "");
        symlink("real", place.output()).unwrap();
        assert_ends(&mut command, 0, &[]);
        assert_ne!(place.path("results/real").metadata().unwrap().len(), 0, "{line}");
    }
}

#[test]
fn a_closed_standard_error_changes_nothing() {
    let place = Place::new();
    for (line, _) in commands() {
        assert_ends(place.whyslow(line).stderr(closed_pipe()), 0, &[]);
    }
}

#[test]
fn a_reader_may_stop_early_but_a_full_output_is_an_error() {
    let place = Place::new();
    for (line, failure) in printers() {
        assert_ends(place.whyslow(line).stdout(closed_pipe()), 0, &[]);
        let full = File::create("/dev/full").unwrap();
        assert_ends(place.whyslow(line).stdout(full), failure, &["standard output", "No space left"]);
    }
}

#[test]
fn a_full_disk_leaves_the_old_file_as_it_was() {
    const FILL: &str =
        "mount -t tmpfs -o size=8k none results && mkdir -p \"${OLD%/*}\" && echo old >\"$OLD\" || exit 99
        cat /dev/zero >results/filler 2>/dev/null
        \"$@\" >/dev/null; status=$?
        cat \"$OLD\"; find results -name '.*'; exit $status";
    let place = Place::new();
    for (line, failure) in writers().filter(|_| has_namespaces()) {
        let old = if line.starts_with("rtl") { "results/out/probe.sv" } else { "results/out" };
        let output = place.under(&["unshare", "-Urm", "sh", "-c", FILL, "sh"], line).env("OLD", old).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(failure), &b"old\n"[..]), "{line}\n{said}");
        assert_says(&said, &["results/out", "space", "with -"]);
    }
}

#[test]
fn a_profile_outlives_a_disk_that_fills_during_the_run() {
    let place = Place::new();
    let makers = ["run", "system", "qemu", "trace", "gpu", "record"];
    let valgrind =
        ("valgrind --tool=callgrind --callgrind-out-file=/dev/null --whyslow-profile=OUT IN/native", OWN_FAILURE);
    let lines = writers().filter(|(line, _)| makers.iter().any(|name| line.starts_with(name)));
    for (line, failure) in lines.chain([valgrind]) {
        let said = assert_ends(&mut place.whyslow(&line.replace("OUT", "/dev/full")), failure, &["No space left"]);
        let [spare] = &names_in(&place.temporary())[..] else { panic!("{line}\n{said}") };
        assert_says(&said, &[spare]);
        succeed(&mut place.whyslow(&format!("report IN/tmp/{spare}")));
        fs::remove_file(place.temporary().join(spare)).unwrap();
    }
}

#[test]
fn a_read_only_folder_gets_a_remedy() {
    let place = Place::new();
    for (line, failure) in writers().filter(|_| has_namespaces()) {
        // In a namespace that maps no user, not even root overrides permissions.
        let mut command = place.under(&["unshare", "-U"], line);
        fs::set_permissions(place.path("results"), Permissions::from_mode(0o555)).unwrap();
        assert_ends(&mut command, failure, &["results/out", "ermission denied", "with -"]);
    }
}

#[test]
fn a_profile_replaces_a_protected_one_but_an_export_does_not() {
    let place = Place::new();
    let cases = [("run -o OUT IN/brief", 0), ("export -o OUT --format folded IN/profile", 1)];
    for (line, status) in cases.into_iter().filter(|_| has_namespaces()) {
        let mut command = place.under(&["unshare", "-U"], line);
        fs::write(place.output(), "old").unwrap();
        fs::set_permissions(place.output(), Permissions::from_mode(0o444)).unwrap();
        assert_ends(&mut command, status, &[]);
        assert_eq!(fs::read(place.output()).unwrap() == b"old", status != 0, "{line}");
    }
}
