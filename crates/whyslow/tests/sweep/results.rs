//! What a sweep says, against single runs and arithmetic done here.

use std::fs;

use serde_json::{Value, json};

use crate::profiled::assert_says;
use crate::tools::{WHYSLOW, repository, succeed, text_of};
use crate::{EMPTY, WALK, folder_with, json_of, points, statuses, sweep, whyslow};

const GRID: &str = "--vary l1d.size=8K..32K:x2 --vary ops.mul.latency=2,8 --vary itlb.miss_penalty=20,20,21 walk.c";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn column<'a>(sweep: &'a Value, key: &str) -> Vec<&'a str> {
    points(sweep).iter().map(|point| point["values"][key].as_str().unwrap()).collect()
}

#[test]
fn every_point_has_the_totals_of_its_own_run() {
    let folder = folder_with(&[("walk.c", WALK)]);
    for (space, conditions) in [
        ("-m rocket,ibex -m vliw4 -m boom -m zen3 --vary ops.mul.latency=3,9", "--clean-env --seed 5"),
        ("-m u74 --vary l2=absent,present --vary l2.ways=4", ""),
        ("--vary memory.latency=20,40", "--ideal dmiss --start func:main"),
    ] {
        let sweep = sweep(&folder, &format!("{space} {conditions} walk.c"));
        for point in points(&sweep) {
            let options = point["options"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
            let mut run = whyslow(&folder, &format!("run {conditions} walk.c"));
            succeed(run.args(options).stdout(fs::File::create("/dev/null").unwrap()));
            let report = folder.report();
            assert_eq!(point["totals"], report["totals"], "{point}");
            assert_eq!(
                point["cycles_margin"].as_f64().map(f64::round),
                report["margins"]["cycles"].as_f64().map(f64::round)
            );
            // The JSON reader may be off in the last bit.
            let cycles = number(&point["seconds"]) * number(&report["run"]["clock_hz"]);
            assert_eq!(cycles.round(), number(&report["totals"]["cycles"]));
        }
        assert_eq!(sweep["measure"], if space.contains("ibex") { "time" } else { "cycles" });
    }
}

#[test]
fn the_ranking_the_front_and_the_sensitivities_follow_from_the_points() {
    let folder = folder_with(&[("walk.c", WALK)]);
    let sweep = sweep(&folder, &format!("--cost l1d.size/1K+64/ops.mul.latency {GRID}"));
    assert_eq!(column(&sweep, "l1d.size"), [["8K"; 4], ["16K"; 4], ["32K"; 4]].concat());
    let cycles: Vec<_> = points(&sweep).iter().map(|point| number(&point["totals"]["cycles"])).collect();
    let costs: Vec<_> = points(&sweep).iter().map(|point| number(&point["cost"])).collect();
    assert_eq!(costs, [40, 40, 16, 16, 48, 48, 24, 24, 64, 64, 40, 40].map(f64::from));
    let indices = |key: &str| serde_json::from_value::<Vec<usize>>(sweep[key].clone()).unwrap();
    assert!(indices("ranking").len() == 12 && indices("ranking").is_sorted_by_key(|index| cycles[*index]));

    let beats = |a: usize, b: usize| {
        cycles[a] <= cycles[b] && costs[a] <= costs[b] && (cycles[a], costs[a]) != (cycles[b], costs[b])
    };
    let mut front: Vec<_> = (0..12).filter(|&b| !(0..12).any(|a| beats(a, b))).collect();
    front.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
    assert!((2..12).contains(&front.len()));
    assert_eq!(indices("pareto"), front);

    let effects = sweep["sensitivity"].as_array().unwrap();
    assert_eq!(
        effects.iter().map(|it| &it["key"]).collect::<Vec<_>>(),
        ["l1d.size", "ops.mul.latency", "itlb.miss_penalty"]
    );
    for effect in effects {
        for level in effect["values"].as_array().unwrap() {
            let rows = column(&sweep, effect["key"].as_str().unwrap()).into_iter().zip(&cycles);
            let own: Vec<f64> = rows.filter(|(value, _)| level["value"] == *value).map(|(_, &cycles)| cycles).collect();
            let mean = own.iter().product::<f64>().powf(1.0 / own.len() as f64);
            assert!((number(&level["typical"]) / mean - 1.0).abs() < 1e-9, "{level}");
        }
    }

    assert_eq!(folder.report()["sweep"], sweep);
    assert_eq!(folder.report()["totals"], points(&sweep)[0]["totals"]);
    assert_says(
        &folder.tool(WHYSLOW, "report"),
        &["A sweep of 12 points", "8K → 32K", "l1d.size matters most", "main"],
    );
    let by_misses = json_of(&mut whyslow(&folder, "report --json --metric l1d_misses"));
    assert_eq!(by_misses["sweep"]["measure"], "l1d_misses");
}

#[test]
fn a_sample_is_seeded_balanced_and_not_misled_by_its_company() {
    let folder = folder_with(&[("a.c", EMPTY)]);
    let space =
        "-m ibex --vary clock=1MHz..8MHz:x2 --vary board.cycles_per_tick=1..4 --vary pipeline.writeback=1..50 a.c";
    let values = |options: &str| {
        let sweep = sweep(&folder, &format!("{options} {space}"));
        points(&sweep).iter().map(|point| point["values"].clone()).collect::<Vec<_>>()
    };
    let (small, large) = (values("--sample 4"), values("--sample 8"));
    assert!(small.iter().all(|point| large.contains(point)));
    assert_eq!(large.iter().filter(|point| point["clock"] == "4MHz").count(), 2);
    assert_ne!(values("--sample 4 --seed 1"), small);

    // Only the clock changes the time.
    let sweep = sweep(&folder, "-m ibex --sample 11 --vary clock=1MHz..8MHz:x2 --vary board.cycles_per_tick=1..4 a.c");
    let savings: Vec<_> = sweep["sensitivity"].as_array().unwrap().iter().map(|it| number(&it["saving"])).collect();
    assert!((savings[0] - 0.875).abs() < 1e-6 && savings[1] < 1e-6, "{savings:?}");

    let sweep = crate::sweep(&folder, "--sample 3 --vary l1d.size=4K..16K:1K a.c");
    assert_eq!(column(&sweep, "l1d.size"), ["4K", "8K", "16K"]);
}

#[test]
fn formulas_have_their_usual_meaning() {
    let folder = folder_with(&[("a.c", EMPTY)]);
    let space = "sweep --json -m rocket,u74 --vary clock=1G --vary l1i.size+l1d.size=32K a.c --cost";
    for (formula, costs) in [
        ("1 + 2*3 - 4/8 - -2^2 + 2**3^2", [522.5, 522.5]),
        ("log2(l1i.size) * sqrt(l1d.size / 8KiB) + min(1e-1, 2) * max(10, 1)", [31.0, 31.0]),
        ("l2.size/1M + 10*l2 + clock/1GHz", [1.0, 13.0]),
        ("(machine == 'U74') + 2*(l1d.size == 32768) + 4*fetch.runs_ahead", [6.0, 7.0]),
        ("time * clock / cycles", [1.0, 1.0]),
    ] {
        let sweep = json_of(whyslow(&folder, space).arg(formula));
        let is_right = |(point, cost): (&Value, f64)| (number(&point["cost"]) - cost).abs() < 1e-9;
        assert!(points(&sweep).iter().zip(costs).all(is_right), "{formula}: {sweep}");
        assert_eq!(sweep["warnings"].to_string().contains("have no `l2.size`"), formula.contains("l2."));
    }
    let sweep = json_of(whyslow(&folder, space).arg("1/l2"));
    assert_eq!((&points(&sweep)[0]["cost"], &sweep["pareto"]), (&Value::Null, &json!([1])));
}

#[test]
fn a_file_gives_the_same_sweep_however_it_is_saved() {
    let clean = "cost = 'l1d.size / 1K'\n[vary]\nmachine = ['rocket', 'mine.toml']\nl1d.size = '8K..16K:x2'\n\
                 'ops.mul.latency' = [2, '3..4']\n";
    let folder = folder_with(&[("a.c", EMPTY)]);
    fs::create_dir(folder.path("study")).unwrap();
    fs::write(folder.path("study/mine.toml"), folder.tool(WHYSLOW, "machine show u74")).unwrap();
    let options = "-m rocket -m study/mine.toml --vary l1d.size=8K,16K, --vary ops.mul.latency=2,3,4";
    let expected = json_of(whyslow(&folder, &format!("sweep --json {options} a.c --cost")).arg("l1d.size / 1K"));
    assert_eq!(statuses(&expected), ["ok"; 12]);
    for text in [clean.to_owned(), format!("\u{feff}{}\r\n", clean.replace('\n', " \r\n\r\n"))] {
        fs::write(folder.path("study/space.toml"), text).unwrap();
        assert_eq!(sweep(&folder, "--space study/space.toml a.c"), expected);
    }
}

#[test]
fn csv_keeps_text_as_text() {
    let folder = folder_with(&[("a.c", EMPTY)]);
    let ram = "board.ram=[{base=0x80000000,size=\"1M\"}]";
    let csv = text_of(&mut whyslow(&folder, &format!("sweep --csv -m ibex --vary cflags=-Os,-foops --vary {ram} a.c")));
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with("cflags,board.ram,cycles,") && lines[0].ends_with(",pareto,status,error"), "{csv}");
    let start = format!("'-Os,\"[{{base=0x80000000,size=\"\"1M\"\"}}]\",{},", folder.report()["totals"]["cycles"]);
    assert!(lines.len() == 3 && lines[1].starts_with(&start) && lines[1].ends_with(",ok,"), "{csv}");
    assert_eq!(folder.tool(WHYSLOW, "export --format csv"), csv);
}

#[test]
fn the_page_plots_what_the_json_says() {
    let folder = folder_with(&[("walk.c", WALK)]);
    let grid = GRID.replace("=2,8", "=2,8,<b>");
    sweep(&folder, &format!("--cost l1d.size/1K+64/ops.mul.latency {grid}"));
    sweep(&folder, "-o single -m ibex --vary ops.mul.latency=1 walk.c");
    let mut node = folder.command(repository().join("scripts/web").to_str().unwrap(), "node tests/sweep.js");
    let output = node.env("WHYSLOW", WHYSLOW).env("FOLDER", folder.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn a_formula_knows_a_machine_by_its_file_too() {
    let folder = folder_with(&[("a.c", EMPTY)]);
    fs::write(folder.path("mine.toml"), folder.tool(crate::tools::WHYSLOW, "machine show ibex")).unwrap();
    let sweep = sweep(&folder, "-m ibex,mine.toml --cost (machine=='mine.toml')+2*(machine=='mine') a.c");
    assert_eq!([0, 1].map(|index: usize| points(&sweep)[index]["cost"].as_f64()), [Some(0.0), Some(3.0)]);
}
