//! `whyslow run` on sources, and `whyslow sweep`.

#[path = "../profiled/mod.rs"]
mod profiled;
#[path = "../tools/mod.rs"]
mod tools;

mod source;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use profiled::{Folder, assert_says};

fn folder_with(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    for (name, text) in files {
        fs::write(folder.path(name), text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
    }
    folder
}

/// With a cache of the folder's own.
fn whyslow(folder: &Folder, arguments: &str) -> Command {
    let mut command = folder.whyslow(arguments);
    command.env("XDG_CACHE_HOME", folder.path("cache")).env("LC_ALL", "C");
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, phrases: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{said}");
    assert_says(&said, phrases);
}
