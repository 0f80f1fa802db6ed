use super::{LAPS, PAPER, looping, shipped};

const MAC: &str = "add(mul(a, b), c)";

fn with(machine: &str, pattern: &str, latency: u32) -> String {
    format!("{machine}\n[fused.new]\npattern = '{pattern}'\nlatency = {latency}\n")
}

/// The cycles of `lap` on the paper machine with one fused instruction of one cycle.
fn cycles(pattern: &str, lap: &str, after: &str) -> u64 {
    looping(lap, after, "").on(&with(PAPER, pattern, 1)).total("cycles") / LAPS - 2
}

#[test]
fn a_pattern_matches_dataflow_in_any_order_and_width() {
    for (pattern, lap, expected) in [
        (MAC, "mul t0, a1, a2; add a3, t0, a3", 1),
        (MAC, "mulw t0, a1, a2; xor t1, a1, a2; addw a3, a3, t0", 2),
        (" ADD( c , Mul(x,x) ) ", "mul t0, a1, a1; add a3, t0, a3", 1),
        ("add(c, mul(x, x))", "mul t0, a1, a2; add a3, t0, a3", 4),
        ("addw(mulw(a, b), c)", "mul t0, a1, a2; add a3, t0, a3", 4),
        ("sub(c, mul(a, b))", "mul t0, a1, a2; sub a3, t0, a3", 4),
        (MAC, "mul t0, a1, a2; addi a3, t0, 5", 4),
        ("and(srl(a, imm), 0xff)", "srli t0, a1, 8; andi t0, t0, 255; srli t1, a1, 9; andi t1, t1, 127", 3),
        ("xor(mul(a, b), srl(mul(a, b), 3))", "mul t0, a1, a2; srli t1, t0, 3; xor a3, t1, t0", 1),
        ("load(add(sll(a, 3), b))", "slli t0, a7, 3; add t0, t0, sp; ld t0, 0(t0)", 1),
        ("fadd(fmul(a, b), c)", "fmul.d ft0, ft1, ft2; fadd.d ft3, ft3, ft0", 1),
    ] {
        assert_eq!(cycles(pattern, lap, ""), expected, "{pattern} in {lap}");
    }
}

#[test]
fn a_value_that_is_needed_elsewhere_stays() {
    for (lap, after, expected) in [
        ("mul t0, a1, a2; add a3, t0, a3; xor a4, t0, a4", "", 5),
        ("xor a4, t0, a4; mul t0, a1, a2; add a3, t0, a3", "", 5),
        ("mul t0, a1, a2; add a3, t0, a3", "j 2f; nop; 2: mv a4, t0", 4),
        ("mul t0, a1, a2; add a3, t0, a3", "li t0, 1; mv a4, t0", 1),
        ("mul t0, a1, a2; add a3, t0, t0", "", 4),
    ] {
        assert_eq!(cycles(MAC, lap, after), expected, "{lap}, then {after}");
    }
}

#[test]
fn it_waits_for_its_own_inputs_and_its_unit() {
    let pipelined = PAPER.replace("ops.default.blocking = true", "ops.div.latency = 10\nunits.mac.count = 1");
    let lap_of =
        |lap: &str, keys: &str| looping(lap, "", "").on(&(with(&pipelined, MAC, 5) + keys)).total("cycles") / LAPS;
    assert_eq!(lap_of("mul t0, a1, a2; add a3, t0, a3", ""), 5, "each lap waits for the last one's sum");
    assert_eq!(lap_of("mul t0, a1, a2; add a3, t0, a4; li a4, 0; nop; nop", ""), 6);
    assert_eq!(lap_of("mul t0, a1, a2; add a3, t0, a4", "unit = 'mac'\ninterval = 7"), 7);
    // The quotient's register is taken for something else before the sum.
    assert_eq!(lap_of("div a1, a5, a6; mul t0, a1, a2; li a1, 0; add a3, t0, a4", ""), 10 + 1 + 2);
}

#[test]
fn the_graph_knows_it_too() {
    let folder = looping("mul t0, a1, a2; add a3, t0, a3", "", "");
    let explained = folder.json_after(&with(PAPER, MAC, 4), "", "explain");
    assert_eq!(explained["cycles"], 6 * LAPS + 4);
    let retiring = explained["topdown"]["retiring"].as_f64().unwrap();
    assert!((retiring - 0.5).abs() < 0.01, "three slots in six cycles, not {retiring}");

    // Out of order, a chain through the product takes 3 + 1 cycles a lap.
    let (folder, boom) = (looping("mul t0, a3, a2; add a3, t0, a1", "", ""), shipped("boom"));
    for detail in ["fast", "full"] {
        let lap_on = |machine: &str| {
            let report = folder.json_after(machine, &format!("--detail {detail}"), "report");
            report["totals"]["cycles"].as_u64().unwrap() / LAPS
        };
        assert_eq!([lap_on(&boom), lap_on(&with(&boom, MAC, 2))], [4, 2], "{detail}");
    }
}

#[test]
fn mistakes_are_told_with_their_line() {
    let folder = looping("nop", "", "");
    let deep = format!("{}a{}", "clz(".repeat(100_000), ")".repeat(100_000));
    for (pattern, phrase) in [
        ("add(mull(a, b), c)", "there is no operation `mull`; the nearest is `mul`"),
        ("add(mul(a, b), c", "`,` or `)` is missing at its end"),
        ("add(mul(a, b), c))", "`)` follows its end"),
        ("add(mul(a), c)", "`mul` takes 2 operands, not 1"),
        ("add(load(a), c)", "can only be the outermost"),
        ("addi(mul(a, b), c)", "is an immediate"),
        ("a * b + c", "follows its end"),
        ("add(a, é)", "an operation or an input is missing"),
        ("add(a, b)", "at least two operations"),
        ("add(add(mul(a, b), mul(c, d)), e)", "5 inputs"),
        (&deep, "more than 12 operations"),
    ] {
        folder.assert_refuses(&with(PAPER, pattern, 1), &["m.toml:9: `fused.new.pattern`", phrase]);
    }
    folder.assert_refuses(
        &format!("{PAPER}[fused.new]\npattern = '{MAC}'"),
        &["m.toml:7: `fused.new.latency` is missing"],
    );
    folder.assert_refuses(&(with(PAPER, MAC, 1) + "unit = 'mac'"), &["m.toml:11", "from the `units` table"]);
    folder.assert_refuses(&with(&shipped("zen3"), MAC, 1), &["`fused`", "start from a RISC-V machine"]);
}
