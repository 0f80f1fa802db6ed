//! `whyslow system`: several cores at once.

mod bad_input;
mod caches;
mod channels;
mod deadlock;
mod examples;
mod paper;
#[path = "../profiled/mod.rs"]
mod profiled;
mod threads;
#[path = "../tools/mod.rs"]
mod tools;

use std::fs;
use std::process::Command;

use profiled::{Folder, Run};
use serde_json::Value;

/// For a program from [`Folder::assembly`].
const BARE: &str = "cflags = \"-nostartfiles -Wl,--no-relax\"";

impl Folder {
    fn write(&self, name: &str, text: &str) -> &Self {
        fs::write(self.path(name), text).unwrap();
        self
    }

    /// Writes `NAME.S`, whose `body` starts on line 1 and is followed by an exit.
    fn assembly(&self, name: &str, body: &str) -> &Self {
        let start = ".option norvc; .globl _start; .type _start, @function; _start:";
        let exit = "li a0, 1; la t0, tohost; sw a0, 0(t0); 9: j 9b; .size _start, . - _start";
        self.write(&format!("{name}.S"), &format!("{start} {body}\n{exit}\n.bss; .balign 64; tohost: .zero 64\n"))
    }

    /// Copies a file from `tests/programs/chip`.
    fn copy(&self, name: &str) -> &Self {
        self.write(name, &fs::read_to_string(profiled::source("chip").join(name)).unwrap())
    }

    fn system_command(&self, arguments: &str) -> Command {
        let mut command = self.whyslow(&format!("system {arguments}"));
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    fn system_from(&self, arguments: &str) -> Run {
        self.read_run(self.system_command(arguments).output().unwrap())
    }

    fn system(&self, text: &str) -> Run {
        self.write("system.toml", text).system_from("system.toml")
    }

    /// Runs with the JIT and the interpreter, which must agree on everything.
    fn checked_system(&self, text: &str) -> Run {
        let (translated, interpreted) = (self.system(text), self.system_from("system.toml --interpret"));
        assert_eq!((translated.status, &translated.stdout), (interpreted.status, &interpreted.stdout));
        assert_eq!(translated.report["totals"], interpreted.report["totals"], "the JIT and the interpreter");
        assert!(translated.report == interpreted.report, "the JIT and the interpreter");
        translated
    }
}

impl Run {
    fn system(&self) -> &Value {
        &self.report["system"]
    }

    fn core(&self, index: usize, key: &str) -> u64 {
        self.system()["cores"][index][key].as_u64().expect(key)
    }

    fn nanoseconds(&self) -> u64 {
        self.system()["nanoseconds"].as_u64().unwrap()
    }

    /// What one source line itself cost.
    fn at_line(&self, file: &str, line: u64, metric: &str) -> u64 {
        let is_it = |row: &&Value| row["line"] == line && row["file"].as_str().is_some_and(|it| it.ends_with(file));
        self.rows("lines").filter(is_it).map(|row| row["self"][metric].as_u64().expect(metric)).sum()
    }
}
