//! What a sweep refuses, and what fails only one of its points.

use std::fs;

use crate::profiled::assert_says;
use crate::tools::WHYSLOW;
use crate::{EMPTY, assert_fails, folder_with, points, statuses, sweep, whyslow};

const MOODY: &str = r#"#include <stdio.h>
int main(void) {
    if (MODE == 1) { fputs("about to fall\n", stderr); *(volatile int *)0 = 1; }
    while (MODE == 2) {}
    return MODE == 3;
}
"#;

#[test]
fn a_failed_point_loses_no_other() {
    let folder = folder_with(&[("moody.c", MOODY)]);
    let modes = "cflags=-DMODE=1,-DMODE=3,-DMODE=0,-DMODE=none";
    let sweep = sweep(&folder, &format!("--vary l1d.size=16K,3K --vary {modes} moody.c"));
    assert_eq!(statuses(&sweep), [vec!["failed", "failed", "ok"], vec!["failed"; 5]].concat());
    let error = |index: usize| points(&sweep)[index]["error"].as_str().unwrap();
    assert_says(error(0), &["killed by signal 11", "it last said: about to fall"]);
    assert_says(error(1), &["exit status is 1 here, and 0 elsewhere"]);
    assert_says(error(3), &["moody.c does not compile", "'none' undeclared"]);
    assert_says(error(4), &["`l1d.size` is \"3K\""]);
    assert_eq!(folder.report()["totals"], points(&sweep)[2]["totals"]);
    assert_says(&folder.tool(WHYSLOW, "report"), &["failed: l1d.size=3K cflags=-DMODE=1 and 3 more points"]);
}

#[test]
fn a_point_that_hangs_is_given_up() {
    let folder = folder_with(&[("moody.c", MOODY)]);
    let mut command = whyslow(&folder, "sweep --json --timeout 200ms --vary cflags=-DMODE=2 moody.c");
    fs::create_dir(folder.path("tmp")).unwrap();
    assert_fails(command.env("TMPDIR", folder.path("tmp")), 1, &["past the --timeout of 200ms", "every point failed"]);
    assert_eq!(fs::read_dir(folder.path("tmp")).unwrap().count(), 0);
}

#[test]
fn mistakes_are_refused_before_anything_is_compiled_or_run() {
    let folder = folder_with(&[
        ("a.c", EMPTY),
        ("key.toml", "[vary]\nl1d.ways = [2, 4]\n\n[vary.l1i]\nsizee = ['8K']\n"),
        ("table.toml", "\n[vry]\nl1d.ways = [2, 4]\n"),
        ("cost.toml", "# Area\ncost = 'l1d.wys'\nvary.l1d.ways = [2]\n"),
        ("syntax.toml", "[vary]\nl1d.size = [8K]\n"),
        ("machine.toml", "[vary]\nmachine = ['rocket', 'rockt']\n"),
    ]);
    for (options, phrases) in [
        (
            "--vary l1d.sizee=8K",
            &["--vary l1d.sizee=8K: unknown key `l1d.sizee`", "nearest valid key is `l1d.size`"][..],
        ),
        ("--space key.toml", &["key.toml:5: unknown key `l1i.sizee`; the nearest valid key is `l1i.size`"]),
        ("--space table.toml", &["table.toml:3: unknown key `vry.l1d.ways`"]),
        ("--space cost.toml", &["cost.toml:2: `l1d.wys`", "the nearest is `l1d.ways`"]),
        ("--space syntax.toml", &["syntax.toml:2: not valid TOML"]),
        ("--space machine.toml", &["machine.toml:2: no machine is called `rockt`"]),
        ("--space none.toml", &["cannot read none.toml"]),
        ("-m zen3,rocket --vary ops.shuffle.latency=1,2", &["unknown key `ops.shuffle.latency`", "(on rocket)"]),
        ("-m boom,rocket --sample 1 --vary pipeline.issue_width=1,2", &["no point of boom can run"]),
        ("--vary l1d.size=3K,5K", &["no point can run: `l1d.size` is \"3K\""]),
        ("--vary l2=absent,present", &["--vary l2=absent,present: no machine here has `l2`"]),
        ("-m rocket,u74 --cost machine=='u47'", &["`machine` is \"u47\" at no point", "u74"]),
        ("--vary l1d=2", &["`l1d` is a table"]),
        ("", &["nothing varies"]),
        ("--vary l1d.size", &["give a key and its values"]),
        ("--vary l1d.ways=2 --vary l1i.ways+l1d.ways=4", &["already varied by --vary l1d.ways=2"]),
        ("-m ibex --vary machine=rocket", &["add ibex there"]),
        ("--vary l1d.size=4K..64K", &["needs a step, as in 4K..64K:x2"]),
        ("--vary l1d.ways=0..8:x2", &["must go upwards"]),
        ("--vary l1d.ways=1..x", &["not a range"]),
        ("--vary memory.latency=1..99999999999", &["more than 10000 values"]),
        ("--vary memory.latency=1..200 --vary l1d.miss_penalty=1..200", &["--sample N"]),
        ("--vary board.ram=[{", &["not closed"]),
        ("--vary l1d.ways=2 --cost 2*(l1d.size", &["--cost: expected `)` before the end"]),
        ("--vary l1d.ways=2 --cost exp(2)", &["no function `exp`"]),
        ("--vary l1d.ways=2 --cost l1d.replacement", &["not a number; compare it"]),
        (&format!("--vary l1d.ways=2 --cost {}", "(".repeat(50_000)), &["shorten it"]),
        ("--vary l1d.ways=2 --metric speed", &["no metric `speed`", "cycles"]),
        ("--vary l1d.ways=2 -o out.csv", &["--csv > out.csv"]),
    ] {
        assert_fails(&mut whyslow(&folder, &format!("sweep {options} a.c")), 1, phrases);
    }
    assert_fails(&mut whyslow(&folder, "sweep -m zen3,rocket /bin/true"), 1, &["no point of rocket", "x86-64 program"]);
    assert_fails(&mut whyslow(&folder, "sweep --vary cflags=-O1 /bin/true"), 1, &["flags are for sources"]);
    assert!(!folder.has_profile() && !folder.path("cache").exists());

    fs::write(folder.path("profile.whyslow.points"), "mine").unwrap();
    assert_fails(&mut whyslow(&folder, "sweep --fresh --vary l1d.ways=2 a.c"), 1, &["is not from a sweep"]);
    assert_eq!(fs::read(folder.path("profile.whyslow.points")).unwrap(), b"mine");
}
