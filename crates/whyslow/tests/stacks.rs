//! Exact stacks and call counts. Each program in `programs/stacks` lists its own, as `mark.h` explains.

mod profiled;
mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use profiled::{Folder, LINUX_GCC, Run, source};

/// What lies under `main`. The last is a local function of libc, nameless in a stripped library.
const START_UP: &str = "_start;__libc_start_main;?;";
const OBJCOPY: &str = "riscv64-linux-gnu-objcopy";

fn build(name: &str, flags: &str) -> Folder {
    let compiler = if name.ends_with(".cpp") { "riscv64-linux-gnu-g++" } else { LINUX_GCC };
    Folder::build(compiler, &format!("stacks/{name}"), &format!("-fomit-frame-pointer {flags}"))
}

/// The `// KIND: TEXT COUNT` comments of a program.
fn expectations(name: &str, kind: &str) -> BTreeMap<String, u64> {
    let text = fs::read_to_string(source(&format!("stacks/{name}"))).unwrap();
    let lines = text.lines().filter_map(|line| line.strip_prefix(&format!("// {kind}: "))?.rsplit_once(' '));
    lines.map(|(text, count)| (text.to_owned(), count.parse().unwrap())).collect()
}

/// In a pattern, `?` is one frame and `*` any number, but neither stands for a function that has a name in `known`.
fn matches(pattern: &[&str], frames: &[&str], known: &BTreeSet<&str>) -> bool {
    let is_library = frames.first().is_some_and(|frame| !known.contains(frame));
    match pattern {
        [] => frames.is_empty(),
        ["*", rest @ ..] => matches(rest, frames, known) || (is_library && matches(pattern, &frames[1..], known)),
        ["?", rest @ ..] => is_library && matches(rest, &frames[1..], known),
        [name, rest @ ..] => frames.first() == Some(name) && matches(rest, &frames[1..], known),
    }
}

fn assert_expected(name: &str, run: &Run, variant: &str) {
    run.assert_ends(0, &[]);
    let expected = expectations(name, "stack");
    let known = expected.keys().flat_map(|pattern| pattern.split(';')).collect();
    let mut found = BTreeMap::new();
    for (stack, count) in &run.stacks {
        let frames: Vec<&str> = stack.split(';').collect();
        let (leaf, callers) = frames.split_last().unwrap();
        let is_leaf_only = |frame: &&str| frame.ends_with("@plt") || frame.starts_with("__riscv_");
        assert!(!callers.iter().any(is_leaf_only), "{name} {variant}: a stub stayed in {stack}");
        if *leaf == "mark" {
            let pattern = expected.keys().find(|pattern| {
                let root = if pattern.starts_with("main;") { START_UP } else { "" };
                matches(&format!("{root}{pattern}").split(';').collect::<Vec<_>>(), &frames, &known)
            });
            *found.entry(pattern.unwrap_or(stack).clone()).or_default() += count;
        }
    }
    assert_eq!(found, expected, "{name} {variant}");
    for (function, calls) in expectations(name, "calls") {
        assert_eq!(run.function(&function)["calls"], calls, "{name} {variant}: calls of {function}");
    }
}

fn check(name: &str, flags: &str) {
    for linking in ["-static", "-pie", "-static -msave-restore"] {
        let variant = format!("-g {linking} {flags}");
        assert_expected(name, &build(name, &variant).profile("./program"), &variant);
    }
    check_x86(name, flags);
}

fn check_x86(name: &str, flags: &str) {
    if !cfg!(target_arch = "x86_64") {
        return;
    }
    let compiler = if name.ends_with(".cpp") { "g++" } else { "gcc" };
    for linking in ["-static", "-pie", "-no-pie -fno-plt"] {
        let variant = format!("-g -fcf-protection=none {linking} {flags}");
        let run = Folder::build(compiler, &format!("stacks/{name}"), &variant).profile_once("./program");
        assert_expected(name, &run, &format!("for x86-64, {variant}"));
    }
}

#[test]
fn recursion_folds() {
    check("recursion.c", "");
}

#[test]
fn tail_calls_replace_their_caller() {
    // GCC makes few tail calls when it saves registers out of line.
    for linking in ["-g -static", "-g -pie"] {
        assert_expected("tail_calls.c", &build("tail_calls.c", linking).profile("./program"), linking);
    }
    check_x86("tail_calls.c", "");
}

#[test]
fn library_calls_and_callbacks() {
    check("library.c", "");
}

#[test]
fn plt_stubs_are_leaves_whether_bound_early_or_late() {
    for binding in ["-pie -Wl,-z,now", "-no-pie -Wl,-z,lazy"] {
        let run = build("library.c", binding).profile("./program");
        assert_expected("library.c", &run, binding);
        let stub = run.stacks.iter().find(|(stack, _)| stack.ends_with(";main;search;lfind@plt")).unwrap();
        assert_eq!(*stub.1, 3 * 3, "three calls of three instructions");
    }
}

#[test]
fn longjmp() {
    check("longjmp.c", "");
}

#[test]
fn cpp_exceptions() {
    check("exceptions.cpp", "");
}

#[test]
fn signals_and_siglongjmp() {
    check("signals.c", "");
}

#[test]
fn signals_on_an_alternate_stack() {
    check("signals.c", "-DALTERNATE_STACK=static");
    check("signals.c", "-DALTERNATE_STACK=auto");
}

#[test]
fn swapcontext() {
    check("coroutines.c", "");
}

#[test]
fn threads() {
    check("threads.c", "-pthread");
}

#[test]
fn fork_and_exec() {
    check("processes.c", "");
}

#[test]
fn inlined_frames_and_lines_from_each_kind_of_debug_information() {
    check_x86("inlining.c", "");
    let text = fs::read_to_string(source("stacks/inlining.c")).unwrap();
    let line_of_inner = text.lines().position(|line| line.contains("void inner")).unwrap() + 1;
    for (flags, is_separate) in [("-gdwarf-4", false), ("-gdwarf-5", false), ("-g -gz", false), ("-g", true)] {
        let folder = build("inlining.c", flags);
        if is_separate {
            folder.tool(OBJCOPY, "--only-keep-debug program program.debug");
            folder.tool(OBJCOPY, "--strip-all --add-gnu-debuglink=program.debug program");
        }
        let run = folder.profile("./program");
        assert_expected("inlining.c", &run, flags);
        let inner = run.rows("lines").find(|line| line["function"] == "inner").unwrap();
        assert!(inner["file"].as_str().unwrap().ends_with("stacks/inlining.c"));
        assert_eq!(inner["line"], line_of_inner);
    }
}

#[test]
fn a_symbol_table_is_enough() {
    assert_expected("recursion.c", &build("recursion.c", "-static").profile("./program"), "without -g");
}

#[test]
fn a_stripped_program_has_the_same_stacks_under_other_names() {
    let folder = build("recursion.c", "-pie");
    let names = ["even", "odd", "mark"].map(|name| format!(";program+{:#x}", folder.address_of(name)));
    folder.tool(OBJCOPY, "--strip-all program");
    let run = folder.profile("./program");
    let through_both = run.stacks.iter().filter(|(stack, _)| stack.ends_with(&format!(";main{}", names.concat())));
    assert_eq!(through_both.map(|(_, count)| count).collect::<Vec<_>>(), [&3]);
}
