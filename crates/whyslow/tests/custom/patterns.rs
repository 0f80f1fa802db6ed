use serde_json::Value;

use super::{LAPS, PAPER, looping, shipped};
use crate::profiled::{Folder, assert_says, source};
use crate::tools::WHYSLOW;

fn patterns(report: &Value) -> &[Value] {
    report["custom"]["patterns"].as_array().unwrap()
}

#[test]
fn they_are_ranked_by_saving_and_keep_to_three_operands() {
    let rotation = "slli t0, a1, 7; srli t1, a1, 57; or a1, t0, t1";
    // The whole of this has four inputs, and its first product is needed twice.
    let products = "mul t0, a2, a3; mul t1, a4, a5; add t1, t0, t1; sd t1, -8(sp); sd t0, -16(sp)";
    let folder = looping(&format!("{rotation}\n{products}"), "", "");
    let report = folder.json_after(PAPER, "--patterns", "report");
    let found: Vec<_> = patterns(&report).iter().map(|it| (it["pattern"].as_str().unwrap(), &it["saving"])).collect();
    assert_eq!(found, [("or(sll(a, 7), srl(a, 57))", &(2 * LAPS).into()), ("add(mul(a, b), c)", &LAPS.into())]);
    assert_eq!(report["custom"]["saving_together"], 3 * LAPS);

    let mac = &patterns(&report)[1];
    assert_eq!(mac["toml"], "[fused.mul_add]\npattern = \"add(mul(a, b), c)\"\nlatency = 3\nlike = \"mul\"\n");
    assert_eq!([&mac["lines"][0]["line"], &mac["lines"][0]["uses"], &mac["inputs"]], [4, LAPS, 3]);
    assert_says(
        &folder.tool(WHYSLOW, "report"),
        &["14.3% 2,000 1.00k 1 or(", "program.S:4 in _start", "[fused.mul_add]"],
    );

    let added = folder.json_after(&format!("{PAPER}{}", mac["toml"].as_str().unwrap()), "--patterns", "report");
    assert_eq!((patterns(&added).len(), &added["custom"]["fused"]["mul_add"]), (1, &LAPS.into()));
    assert!(folder.json_after(PAPER, "", "report").get("custom").is_none());
}

#[test]
fn pasting_one_saves_what_was_predicted() {
    for name in ["ibex", "rocket", "u74", "dsp", "vliw4"] {
        let (folder, machine) = (Folder::new(), shipped(name));
        let report_on = |machine: &str, flags: &str| {
            let mut run = folder.describe(machine).whyslow(&format!("run --clean-env --detail fast -m m.toml {flags}"));
            crate::tools::succeed(run.env("XDG_CACHE_HOME", folder.path("cache")).arg(source("custom/kernels.c")));
            folder.report()
        };
        let cycles = |report: &Value| report["totals"]["cycles"].as_f64().unwrap();
        let before = report_on(&machine, "--patterns");
        let check = |toml: &str, predicted: &Value| {
            let saved = cycles(&before) - cycles(&report_on(&format!("{machine}\n{toml}"), ""));
            let error = (predicted.as_f64().unwrap() - saved).abs();
            assert!(error <= 0.05 * saved + 0.002 * cycles(&before), "{name}: {toml} saved {saved}, not {predicted}");
        };
        let tables: Vec<&str> = patterns(&before).iter().map(|it| it["toml"].as_str().unwrap()).collect();
        assert!(tables.len() >= 2, "{name}: {tables:?}");
        tables.iter().zip(patterns(&before)).take(4).for_each(|(toml, pattern)| check(toml, &pattern["saving"]));
        check(&tables.concat(), &before["custom"]["saving_together"]);
    }
}

#[test]
fn they_are_for_risc_v_programs() {
    let output = Folder::new().whyslow("run --patterns /bin/true").output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert_says(&String::from_utf8_lossy(&output.stderr), &["--patterns", "RISC-V"]);
}

#[test]
fn the_page_shows_them() {
    let folder =
        looping("mul t0, a1, a2; add a3, t0, a3; jal work", "", ".type work, @function; work: ret; .size work, 4");
    folder.json_after(&format!("{PAPER}[accelerators.work]\nlatency = 3"), "--patterns", "report");
    let mut node =
        folder.command(crate::tools::repository().join("scripts/web").to_str().unwrap(), "node tests/hardware.js");
    crate::tools::succeed(node.env("WHYSLOW", WHYSLOW).env("FOLDER", folder.path("")));
}
