//! Installed x86-64 programs print the same and end the same under whyslow as without it.
#![cfg(target_arch = "x86_64")]

mod profiled;
mod tools;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use profiled::{Folder, source};
use serde_json::Value;
use tools::WHYSLOW;

/// A folder that holds a few hundred kilobytes of text, as `input`.
fn with_input() -> Folder {
    let folder = Folder::new();
    let mut random = fastrand::Rng::with_seed(1);
    let words = ["cache", "miss", "branch", "stall", "cycle", "load", "store"];
    let line = |_| format!("{} {}\n", random.choice(words).unwrap(), random.u32(..100_000));
    fs::write(folder.path("input"), (0..20_000).map(line).collect::<String>()).unwrap();
    folder
}

/// Runs `words` natively and then profiled, and returns the report.
#[track_caller]
fn compare(folder: &Folder, words: &[&str]) -> Value {
    let output = |mut command: Command, words| {
        // The system's own programs, rather than a version manager's wrappers.
        command.args(words).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", folder.path("")).output().unwrap()
    };
    let native = output(folder.command(words[0], ""), &words[1..]);
    let profiled = output(folder.whyslow("run --"), words);
    let messages = String::from_utf8_lossy(&profiled.stderr);
    let status = native.status.code().or(native.status.signal().map(|signal| 128 + signal));
    assert_eq!(profiled.status.code(), status, "{words:?}: {messages}");
    assert!(!native.stdout.is_empty() || !native.status.success(), "{words:?} shows nothing");
    assert!(profiled.stdout == native.stdout, "{words:?}: {}", String::from_utf8_lossy(&profiled.stdout));
    assert!(profiled.stderr.starts_with(&native.stderr), "{words:?}: {messages}");
    let report = folder.report();
    let warnings = report["run"]["warnings"].to_string();
    assert!(!warnings.contains("ENOSYS") && !warnings.contains("without being profiled"), "{words:?}: {warnings}");
    assert!(report["totals"]["instructions"].as_u64().unwrap() > 10_000);
    report
}

#[track_caller]
fn compare_each(folder: &Folder, lines: &[&str]) {
    for line in lines {
        compare(folder, &line.split(' ').collect::<Vec<_>>());
    }
}

fn functions(report: &Value) -> impl Iterator<Item = &Value> {
    report["functions"].as_array().unwrap().iter()
}

#[track_caller]
fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    functions(report).find(|function| function["name"].as_str().unwrap().contains(name)).expect(name)
}

#[track_caller]
fn assert_ran(report: &Value, modules: &[&str]) {
    for module in modules {
        let is_there = |function: &Value| function["module"].as_str().is_some_and(|path| path.contains(module));
        assert!(functions(report).any(is_there), "nothing ran in {module}");
    }
}

#[test]
fn coreutils() {
    let lines =
        ["sort -k2n --parallel=2 input", "sha256sum input", "wc input", "ls -Ri /usr/include/linux", "cat absent"];
    compare_each(&with_input(), &lines);
    compare_each(&with_input(), &["cp -av input copy", "stat -c%s,%h,%U,%y input", "timeout 0.05 sleep 9", "env"]);
}

#[test]
fn compressors() {
    let folder = with_input();
    folder.tool("xz", "--keep input");
    compare_each(&folder, &["gzip -9c input", "xz -1c -T2 --block-size=64K input", "xz -dc input.xz", "gzip -t input"]);
}

#[test]
fn git() {
    let script = "rm -rf .git; export GIT_{AUTHOR,COMMITTER}_{DATE='@0 +0000',NAME=name,EMAIL=address}
                  git init -qb main && git add input && git commit -qm first && git gc -q && git log --stat && git fsck";
    let folder = with_input();
    assert_ran(&compare(&folder, &["bash", "-c", script]), &["git", "libz"]);
    compare_each(&folder, &["git grep -c stall", "git show HEAD"]);
}

#[test]
fn perl() {
    let program = r#"use POSIX; $count{$1} += $2 while <> =~ /(\w+) (\d+)/;
                     print "$_ ", floor($count{$_} / 7), "\n" for sort keys %count; eval { die "caught\n" }; print $@; exit 9"#;
    assert_ran(&compare(&with_input(), &["perl", "-e", program, "input"]), &["POSIX.so"]);
}

#[test]
fn python_with_c_extensions() {
    let report = compare(&Folder::new(), &["python3", source("real/extensions.py").to_str().unwrap()]);
    assert_ran(&report, &["_sqlite3", "_ctypes", "libcrypto", "/tr"]);
}

#[test]
fn a_shell_pipeline() {
    let pipeline =
        "cut -d' ' -f1 input | sort | uniq -c | awk '{ print $2, $1 }' | sed s/a/A/; yes | head -n 2; exit 3";
    for shell in ["sh", "bash"] {
        let report = compare(&with_input(), &[shell, "-c", pipeline]);
        assert_eq!(report["run"]["processes"], 8);
        assert_ran(&report, &["/cut", "/sort", "/uniq", "awk", "/sed", "/yes", "/head"]);
    }
}

#[test]
fn a_program_that_a_signal_ends() {
    compare(&Folder::new(), &["sh", "-c", "kill -TERM $$"]);
}

#[test]
fn gcc_and_its_children() {
    let (folder, example) = (Folder::new(), source("stacks/recursion.c"));
    let report =
        compare(&folder, &["sh", "-c", "gcc -O2 $0 -o program && ./program && cat program", example.to_str().unwrap()]);
    assert_ran(&report, &["cc1", "-as", "collect2", "-ld", "program"]);
}

#[test]
fn make_tar_and_find() {
    let folder = with_input();
    fs::write(folder.path("Makefile"), "all: a b\n\t@cat a b\na b: input\n\t@grep -c $@ $< > $@\n").unwrap();
    let script = "make -sBj2 2>/dev/null && tar cf - a b 2>/dev/null | tar tf - && find . -name '?' -size 1 | sort";
    compare(&folder, &["sh", "-c", script]);
}

#[test]
fn threaded_rust() {
    let folder = Folder::new();
    tools::succeed(folder.command("rustc", "--edition 2021 -O -o program").arg(source("real/threads.rs")));
    let report = compare(&folder, &["./program"]);
    assert_eq!(report["run"]["threads"], 6);
    assert_eq!(function(&report, "collatz_steps")["calls"], 4);
}

#[test]
fn go_with_its_signals_and_stacks() {
    let folder = Folder::new();
    tools::succeed(folder.command("go", "build -o program").arg(source("real/runtime.go")));
    let report = compare(&folder, &["./program", "echo", "child"]);
    assert!(function(&report, "main.descend")["calls"].as_u64().unwrap() >= 8 * 2001);
    for name in ["runtime.morestack", "runtime.asyncPreempt", "runtime.sigpanic"] {
        function(&report, name);
    }
    let stacks = folder.tool(WHYSLOW, "export --format folded --metric instructions");
    for (name, callers) in [
        ("main.descend", "main.main.func1;"),
        ("main.spin", "main.main.func2;"),
        ("main.dereference", "runtime.main;main.main;"),
        ("runtime.GC", "runtime.main;main.main;"),
    ] {
        let through = stacks.lines().filter(|stack| stack.split([';', ' ']).any(|frame| frame == name));
        let lost: Vec<_> = through.filter(|stack| !stack.starts_with(&format!("{callers}{name}"))).collect();
        assert!(lost.is_empty(), "{lost:#?}");
    }
}

#[test]
fn node_with_a_perf_map() {
    let script = source("real/generated.js");
    let report = compare(&Folder::new(), &["node", "--perf-basic-prof", "--no-log", script.to_str().unwrap()]);
    let named = functions(&report).filter(|function| function["name"].as_str().unwrap().contains("scramble"));
    let instructions: u64 = named.map(|function| function["self"]["instructions"].as_u64().unwrap()).sum();
    assert!(instructions > 400 * 20_000 * 3, "{instructions} instructions in the hot function");
}

#[test]
fn scripts_run_directly_from_path_and_from_exec() {
    let folder = Folder::new();
    let inner = folder.path("inner");
    for (name, text) in [
        ("inner", "#! /bin/sh -e \necho \"${0##*/}\" $# \"$1\"; exit 7\n".to_owned()),
        ("outer", format!("#!{} two  words\n", inner.display())),
        ("by-env", "#!/usr/bin/env perl\nprint \"@ARGV\\n\";\n".to_owned()),
    ] {
        fs::write(folder.path(name), text).unwrap();
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    compare_each(&folder, &["./inner a b", "./outer c", "./by-env d", "env ./outer e"]);
    let output = Command::new(WHYSLOW).args(["run", "-o", "/dev/null", "inner"]).env("PATH", folder.path("")).output();
    assert_eq!(output.unwrap().stdout, b"inner 0 \n");
    fs::write(&inner, "#!/bin/cat\r\n").unwrap();
    assert_eq!(folder.tool(WHYSLOW, "run ./inner"), "#!/bin/cat\r\n");
}
