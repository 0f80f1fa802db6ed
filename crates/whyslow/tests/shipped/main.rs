//! What someone who has installed whyslow relies on. `scripts/check-install` tries the installing itself.

mod doctor;
mod libraries;
mod packages;
#[path = "../profiled/mod.rs"]
mod profiled;
mod reference;
mod released;
#[path = "../tools/mod.rs"]
mod tools;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use profiled::Folder;
use tools::{WHYSLOW, succeed, text_of};

/// The program alone in `bin`, as `cargo install` leaves it, with an empty home and nothing else on the PATH.
struct Installed(Folder);

impl Installed {
    fn new() -> Self {
        let folder = Folder::new();
        fs::create_dir(folder.path("bin")).unwrap();
        succeed(folder.command("cp", "").args([WHYSLOW, "bin"]));
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    fn whyslow(&self, arguments: &str) -> Command {
        let mut command = self.0.command(self.path("bin/whyslow").to_str().unwrap(), arguments);
        command.env_clear().env("HOME", self.path("home")).env("PATH", self.path("bin"));
        command
    }

    /// Puts a shell script on the PATH.
    fn add_program(&self, name: &str, script: &str) {
        fs::write(self.path("script"), format!("#!/bin/sh\n{script}\n")).unwrap();
        // A file that this process has written may still be open in another test's child, and could not be run.
        self.0.tool("install", &format!("script bin/{name}"));
    }

    /// What `doctor` says of a part: the detail, as an error if the part is not usable.
    fn examine(&self, part: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let output = self.whyslow(&format!("doctor --json --need {part}")).envs(variables.to_vec()).output().unwrap();
        let found = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["parts"][0];
        assert_eq!(found["name"], part);
        assert_eq!(output.status.code(), Some(if found["usable"] == true { 0 } else { 1 }));
        let detail = found["detail"].as_str().unwrap().to_owned();
        if output.status.success() { Ok(detail) } else { Err(detail) }
    }

    fn text(&self, arguments: &str) -> String {
        text_of(&mut self.whyslow(arguments))
    }
}
