//! `whyslow run` on sources, and `whyslow sweep`.

#[path = "../profiled/mod.rs"]
mod profiled;
#[path = "../tools/mod.rs"]
mod tools;

mod bad_input;
mod results;
mod resuming;
mod source;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use profiled::{Folder, assert_says};
use serde_json::Value;

const EMPTY: &str = "int main(void) { return 0; }\n";
/// Walks 24K of memory and multiplies, for long enough that an out-of-order core is sampled.
const WALK: &str = "volatile unsigned words[6144];\nint main(void) {\n    unsigned x = 1;\n\
                    for (int i = 0; i < 200000; i++) x = x * words[i * 16 % 6144] + i;\n    return x == 7;\n}\n";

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
fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&tools::text_of(command)).unwrap()
}

#[track_caller]
fn sweep(folder: &Folder, arguments: &str) -> Value {
    json_of(&mut whyslow(folder, &format!("sweep --json {arguments}")))
}

fn points(sweep: &Value) -> &[Value] {
    sweep["points"].as_array().unwrap()
}

fn statuses(sweep: &Value) -> Vec<&str> {
    points(sweep).iter().map(|point| point["status"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, phrases: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{said}");
    assert_says(&said, phrases);
}
