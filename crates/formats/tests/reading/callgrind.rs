use std::collections::BTreeMap;
use std::fmt::Write;

use whyslow_profile::Profile;

use crate::{assert_refused, read, stacks, totals, warnings};

pub const TEXT: &str = "\
# callgrind format
creator: callgrind-3.19.0
cmd:  ./app 1
positions: instr line
events: Ir Dr D1mr D1mw

ob=(1) /bin/app
fl=(1) a.c
fn=(1) main
0x100 10 5 1
cfn=(2) walk
calls=2 0x200 20
+4 +1 70 7 3 1
jcnd=1/2 +8 *
* *

fn=(2)
0x200 20 30 3 1
fi=(2) inline.h
+2 -17 10 0 2 1
cfi=(1)
cfn=(3) walk'2
calls=4 0x200 20
* * 30 4
fe=(1)

fn=(3)
0x200 20 30 4

totals: 75 8 3 1
";

/// Each function's self and total cost in the first metric.
fn costs(profile: &Profile) -> BTreeMap<String, (u64, u64)> {
    let rows = profile.gather(|location| location.function, |_| true);
    rows.iter().map(|row| (profile.function_name(row.key).to_owned(), (row.own[0], row.total[0]))).collect()
}

#[test]
fn compression_inlined_files_and_recursion() {
    let profile = read(TEXT);
    assert_eq!(totals(&profile), "instructions=75 loads=8 l1d_misses=4 D1mr=3 D1mw=1");
    assert_eq!(stacks(&profile, "instructions"), "main 5, main;walk 40, main;walk;walk 30");
    assert_eq!(profile.calls().iter().map(|call| call.count).collect::<Vec<_>>(), [2, 4]);
    let places = profile.gather(|at| (profile.string(at.file), at.line, at.address), |_| true);
    assert_eq!(places.iter().find(|row| row.key == ("inline.h", 3, 0x202)).unwrap().own[0], 10);
    assert_eq!(warnings(&profile), "");
}

#[test]
fn parts_add_up_by_the_names_of_their_events() {
    let profile = read(format!("{TEXT}part: 2\npositions: line\nevents: Dr Ir\nfn=(1)\n10 1 2\ntotals: 1 2\n"));
    assert!(totals(&profile).starts_with("instructions=77 loads=9"));
}

#[test]
fn cachegrind_lists_a_function_under_each_of_its_files() {
    let text = "desc: I1 cache: 1 B\ncmd: x\nevents: Ir Bc\nfl=a.h\nfn=f\n1 2 .\nfl=a.c\nfn=f\n1 5 1\nsummary: 7 1\n";
    let profile = read(text);
    assert_eq!(profile.functions().map(|(_, function)| profile.string(function.file)).collect::<Vec<_>>(), ["a.c"]);
    assert_eq!(
        (profile.run().unwrap().source.as_str(), &*totals(&profile)),
        ("cachegrind", "instructions=7 branches=1")
    );
    assert_refused(text.replace("summary: 7 1\n", ""), &["line 9", "cut short"]);

    let without_caches = read(text.split_once('\n').unwrap().1);
    assert_eq!((without_caches.functions().count(), &*without_caches.run().unwrap().source), (1, "cachegrind"));
}

#[test]
fn a_file_may_not_end_within_a_call() {
    assert_refused("events: Ir\nfl=a.c\nfn=f\n1 20\ncfi=b.c\n", &["a call is unfinished", "cut short"]);
}

/// A file with these self costs, and these costs of calls.
fn graph_file(own: &BTreeMap<String, u64>, calls: &BTreeMap<(String, String), u64>) -> String {
    let mut text = "creator: callgrind\nevents: Ir\n".to_owned();
    own.iter().for_each(|(name, cost)| writeln!(text, "fn={name}\n1 {cost}").unwrap());
    calls.iter().for_each(|((from, to), cost)| writeln!(text, "fn={from}\ncfn={to}\ncalls=1 1\n2 {cost}").unwrap());
    text + &format!("totals: {}\n", own.values().sum::<u64>())
}

/// Flattens stacks as Callgrind would. Also gives each function's true self and total cost.
fn flattened(stacks: &[(Vec<u32>, u64)]) -> (String, BTreeMap<String, (u64, u64)>) {
    let (mut own, mut calls, mut truth) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::<_, (u64, u64)>::new());
    for (stack, cost) in stacks {
        let mut caller = None;
        for (depth, function) in stack.iter().enumerate() {
            let is_inner = stack[..depth].contains(function);
            let name = format!("f{function}{}", if is_inner { "'2" } else { "" });
            truth.entry(format!("f{function}")).or_default().1 += if is_inner { 0 } else { *cost };
            if let Some(caller) = caller.replace(name.clone()) {
                *calls.entry((caller, name)).or_default() += cost;
            }
        }
        *own.entry(caller.unwrap()).or_default() += cost;
        truth.get_mut(&format!("f{}", stack[stack.len() - 1])).unwrap().0 += cost;
    }
    (graph_file(&own, &calls), truth)
}

#[test]
fn self_costs_are_exact_and_so_are_totals_without_cycles() {
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..200 {
        let (has_cycles, functions) = (round % 2 == 1, rng.u32(2..40));
        let stack = |_| {
            let mut stack: Vec<_> = (0..rng.usize(1..12)).map(|_| rng.u32(..functions)).collect();
            if !has_cycles {
                stack.sort_unstable();
                stack.dedup();
            }
            (stack, 1 << rng.u32(..30))
        };
        let (text, truth) = flattened(&(0..60).map(stack).collect::<Vec<_>>());
        let found = costs(&read(text));
        for (name, &(own, total)) in &truth {
            assert_eq!(found[name].0, own);
            assert!(has_cycles || found[name].1 == total, "round {round}: {name} has {:?}, not {total}", found[name]);
        }
    }
}

#[test]
fn a_function_on_a_cycle_keeps_its_total() {
    // As in an interpreter: 1 evaluates, 2 imports, 3 sorts, and both call back.
    let stacks = [(vec![0, 1], 100), (vec![0, 1, 1], 400), (vec![0, 1, 1, 2, 1], 300), (vec![0, 1, 1, 3, 1, 4], 200)];
    let (text, truth) = flattened(&stacks);
    assert_eq!(costs(&read(text)), truth);
}

#[test]
fn a_graph_with_countless_paths_gives_a_small_tree() {
    let name = |level: u32, side: u32| format!("f{level}_{side}");
    let pairs = || (0..200).flat_map(|level| [0, 1].map(|side| (level, side)));
    let calls = pairs().flat_map(|(level, side)| [0, 1].map(|to| ((name(level, side), name(level + 1, to)), 1 << 50)));
    let profile = read(graph_file(&[0, 1].map(|side| (name(200, side), 1 << 51)).into(), &calls.collect()));
    assert!(profile.nodes().len() < 500_000, "{}", profile.nodes().len());
    assert_eq!(costs(&profile)["f200_1"], (1 << 51, 1 << 51));
}

#[test]
fn defects_are_named() {
    assert_refused(&TEXT[..TEXT.find("fn=(3)\n").unwrap()], &["Callgrind", "line 26", "cut short"]);
    assert_refused(&TEXT[..TEXT.len() - 8], &["line 30", "add up to 75", "cut short"]);
    assert_refused(TEXT.replace("fn=(2)\n", "fn=(9)\n"), &["line 17", "(9) has not been defined"]);
    assert_refused(TEXT.replace("30 3 1", "30 3 1 1 1"), &["line 18", "more costs"]);
    assert!(warnings(&read(TEXT.replace("totals: 75", "totals: 76"))).contains("add up to 75"));
}
