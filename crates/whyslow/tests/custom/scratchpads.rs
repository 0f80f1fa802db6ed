use super::{LAPS, PAPER, looping, shipped};
use crate::profiled::Folder;

const CACHE: &str = "l1d = { size = '1K', ways = 1, miss_penalty = 10 }\n";
/// Ten instructions with the loop's two, and four accesses. `rival` evicts the line that the other two share.
const CYCLES: u64 = 10 * LAPS + 4;

fn program() -> Folder {
    let variable = |name: &str, size: u32| format!("{name}: .zero {size}; .size {name}, {size}\n");
    let scattered: String = (0..10).map(|number| variable(&format!("small{number}"), 4) + ".zero 4\n").collect();
    let data = format!(
        ".section .fast, \"aw\"; .balign 4096\n{}{}.bss; .balign 4096\n{scattered}{}",
        variable("table", 24),
        variable("neighbour", 8),
        variable("rival", 8).replace("rival:", ".balign 4096; rival:"),
    );
    looping("lla t0, table; ld t1, 0(t0); sd t1, 16(t0); ld t1, 24(t0); lla t0, rival; ld t1, 0(t0)", "", &data)
}

fn with(machine: &str, keys: &str) -> String {
    format!("{machine}\n[scratchpads.fast]\nsize = '1K'\n{keys}\n")
}

#[test]
fn what_it_holds_takes_its_latency_and_leaves_the_cache_alone() {
    let (folder, cached) = (program(), format!("{PAPER}{CACHE}"));
    let by_address = format!("base = {}\nlatency = 2", folder.address_of("table"));
    let many: Vec<String> = (0..10).map(|number| format!("'small{number}'")).collect();
    let many = format!("symbols = ['table', {}]\nlatency = 3", many.join(", "));
    for (machine, keys, stalls, misses) in [
        (&*cached, "symbols = 'small0'", 0, 2 * LAPS),
        (&cached, "symbols = 'table'\nlatency = 3", 2 * 2, 2 * LAPS),
        (&cached, &many, 2 * 2, 2 * LAPS),
        (&cached, "symbols = ['table', 'neighbour']", 0, 1),
        (&cached, "sections = '.fast'\nsymbols = 'table'\nlatency = 2", 3, 1),
        (&cached, &by_address, 3, 1),
        (PAPER, "symbols = 'rival'\nlatency = 5", 4, 0),
    ] {
        let run = folder.on(&with(machine, keys));
        assert_eq!(run.total("cycles"), CYCLES + stalls * LAPS + 10 * misses, "{keys}");
        assert_eq!(run.report["totals"]["l1d_misses"].as_u64().unwrap_or(0), misses, "{keys}");
    }
    let run = folder.on(&with(&cached, "sections = '.fast'\nsymbols = 'table'"));
    assert_eq!(run.report["custom"]["scratchpads"]["fast"]["used"], 32);
    run.assert_ends(0, &["Scratchpads: fast holds 32 of 1,024 bytes"]);
}

#[test]
fn code_in_it_never_misses() {
    let (folder, rocket) = (program(), shipped("rocket"));
    assert!(folder.on(&rocket).total("l1i_misses") > 0);
    for keys in ["sections = '.text'", "symbols = '_start'"] {
        assert_eq!(folder.on(&with(&rocket, keys)).total("l1i_misses"), 0, "{keys}");
    }
}

#[test]
fn an_out_of_order_core_waits_for_it_along_a_chain() {
    let data = ".data; .balign 8; zero: .quad 0; .size zero, 8";
    let folder = looping("lla t0, zero; add t0, t0, t1; ld t1, 0(t0)", "", data);
    let lap_at = |latency: u32| {
        let machine = with(&shipped("boom"), &format!("symbols = 'zero'\nlatency = {latency}"));
        folder.json_after(&machine, "--detail full", "report")["totals"]["cycles"].as_u64().unwrap() / LAPS
    };
    assert_eq!([lap_at(1), lap_at(7)], [1 + 4, 1 + 4 + 6]);
}

#[test]
fn what_does_not_fit_is_refused_before_the_run() {
    let folder = program();
    let second = "[scratchpads.other]\nsize = 64\n";
    for (keys, phrase) in [
        ("sections = '.bss'", "m.toml:10: scratchpad `fast` has 1024 bytes, but what it is to hold takes 4104"),
        ("symbols = ['table', 'rivel']", "no symbol `rivel` for scratchpad `fast` (nearest: rival)"),
        ("sections = 'fast'", "no section `fast` for scratchpad `fast` (nearest: .fast)"),
        (&format!("sections = '.fast'\n{second}symbols = 'table'"), "`fast` and `other` both hold address"),
        (&format!("base = 0x4000\n{second}base = 0x43ff"), "m.toml:13: `scratchpads.other.base` is 0x43ff"),
        ("base = 0\nsymbols = 'table'", "absent while `symbols` or `sections`"),
        ("base = 0x7fff_ffff_ffff_ffff", "must be an address up to"),
        ("latency = 2", "`scratchpads.fast.symbols` is missing"),
        ("symbols = [1]", "a list of names"),
    ] {
        folder.assert_refuses(&with(PAPER, keys), &[phrase]);
    }
}

#[test]
fn the_linker_keeps_out_of_one_that_adds_memory() {
    let folder = Folder::new();
    std::fs::write(folder.path("a.c"), "char big[8192]; int main(void) { return big[*(volatile char *)0x4000]; }")
        .unwrap();
    let small = shipped("ibex").replace("\"256M\"", "\"256K\"");
    let mut run = folder.describe(&with(&small, "base = 0x4000")).whyslow("run -m m.toml a.c");
    crate::tools::succeed(run.env("XDG_CACHE_HOME", folder.path("cache")));
}

#[test]
fn the_stack_is_found_below_its_top_and_not_in_its_placeholder() {
    let folder = Folder::new();
    let main = "int main(void) { volatile int x = 0; for (int i = 0; i < 1000; i++) x++; return 0; }";
    std::fs::write(folder.path("a.c"), main).unwrap();
    let cycles_at = |latency: u32| {
        let machine = with(&shipped("ibex"), &format!("sections = '.stack'\nlatency = {latency}"));
        let mut run = folder.describe(&machine).whyslow("run -m m.toml a.c");
        crate::tools::succeed(run.env("XDG_CACHE_HOME", folder.path("cache")));
        folder.report()["totals"]["cycles"].as_u64().unwrap()
    };
    assert!(cycles_at(5) >= cycles_at(1) + 4 * 1000);
}
