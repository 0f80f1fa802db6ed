//! Counts that are known on paper, or from a slow twin.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use serde_json::{Value, json};

use crate::profiled::Folder;
use crate::{Run, build, build_with, command, counts, line_of, on_paper};

const BRANCHES: [&str; 3] = ["branches", "divergent_branches", "branch_threads"];
const GLOBAL: [&str; 4] = ["global_requests", "global_threads", "global_sectors", "global_excess_sectors"];
const SHARED: [&str; 2] = ["shared_requests", "shared_bank_conflicts"];
const INSTRUCTIONS: [&str; 2] = ["warp_instructions", "thread_instructions"];

#[test]
fn branches_split_as_on_paper() {
    let run = on_paper("branches");
    for (kernel, expected) in [
        ("quarter_warps", [4, 4, 128]),
        ("whole_warps", [4, 0, 128]),
        // The last lane leaves the loop alone.
        ("staircase", [4 * 32, 4 * 31, 4 * (1..=32).sum::<u64>()]),
        ("jump_table", [4, 2, 128]),
        ("calls_apart", [4, 4, 128]),
        ("calls_together", [4, 0, 128]),
        ("coalesced", [0, 0, 0]),
    ] {
        assert_eq!(counts(run.kernel(kernel), BRANCHES), expected, "{kernel}");
    }
    assert_eq!(counts(run.kernel("staircase"), ["taken_threads"]), [4 * (0..32).sum::<u64>()]);
    assert_eq!(counts(run.line("quarter_warps", line_of("paper", "quarter")), BRANCHES), [4, 4, 128]);
    assert_eq!(counts(run.line("calls_apart", line_of("paper", "callee")), BRANCHES), [4, 4, 128]);
    assert_eq!(counts(run.instruction("jump_table", "brx"), BRANCHES), [4, 2, 128]);
    assert_eq!(run.rows("kernels").count(), 28);
    assert_eq!(run.rows("lines").next().unwrap()["kernel"], "staircase");
}

#[test]
fn warp_efficiency_is_the_share_of_active_lanes() {
    let run = on_paper("branches");
    let store = run.instruction("quarter_warps", "st.");
    assert_eq!((counts(store, INSTRUCTIONS), &store["ratios"]["warp_efficiency"]), ([4, 32], &json!(0.25)));
    assert_eq!(counts(run.instruction("quarter_warps", "ret"), INSTRUCTIONS), [4, 128], "the warps meet again");
    assert_eq!(run.kernel("whole_warps")["ratios"]["warp_efficiency"], 1.0);
    assert_eq!(counts(run.instruction("ragged", "st."), INSTRUCTIONS), [4, 40 + 8 + 1]);
}

#[test]
fn sectors_are_as_on_paper() {
    let run = on_paper("memory");
    for (kernel, threads, sectors, excess) in [
        ("coalesced", 32, 4, 0),
        ("misaligned", 32, 5, 1),
        ("every_other", 32, 8, 4),
        ("scattered", 32, 32, 28),
        ("broadcast", 32, 1, 0),
        ("vectors", 32, 16, 0),
        ("guarded", 5, 5, 4),
        ("generic", 24, 3, 0),
    ] {
        let row = run.kernel(kernel);
        assert_eq!(counts(row, GLOBAL), [4, 4 * threads, 4 * sectors, 4 * excess], "{kernel}");
        assert_eq!(row["cells"]["coalescing"], json!([[threads, sectors, 4]]), "{kernel}");
    }
    assert_eq!(run.line("scattered", line_of("paper", "scattered"))["ratios"]["sectors_per_request"], 32.0);
}

#[test]
fn bank_conflicts_are_as_on_paper() {
    let run = on_paper("memory");
    for (kernel, extra_passes) in [
        ("banks_broadcast", 0),
        ("banks_row", 0),
        ("banks_pairs", 1),
        ("banks_column", 31),
        ("banks_padded", 0),
        ("banks_bytes", 0),
        ("banks_doubles", 0),
        ("banks_double_pairs", 2),
        ("banks_atomic", 31),
        ("generic", 7),
    ] {
        assert_eq!(counts(run.kernel(kernel), SHARED), [4, 4 * extra_passes], "{kernel}");
    }
    assert_eq!(counts(run.line("banks_column", line_of("paper", "shared_load")), SHARED), [4, 124]);
}

#[test]
fn traffic_that_is_not_seen_is_listed() {
    let run = on_paper("memory");
    let [copy] = run.rows("uncounted").collect::<Vec<_>>()[..] else { panic!("{}", run.report["gpu"]["uncounted"]) };
    let expected = json!(["copies", line_of("paper", "copy"), "an asynchronous copy", 4]);
    assert_eq!(json!([copy["kernel"], copy["line"], copy["reason"], copy["executions"]]), expected);
    assert_eq!(counts(run.kernel("copies"), GLOBAL), [0; 4]);
    assert_eq!(on_paper("branches").rows("uncounted").count(), 0);
}

#[test]
fn a_filter_does_not_hide_what_it_cannot_see() {
    let run = Run::new("--study memory --where space=global", &build("paper"));
    let reason =
        |kernel: &str| run.rows("uncounted").find(|row| row["kernel"] == kernel).expect(kernel)["reason"].clone();
    assert_eq!(reason("copies"), "an asynchronous copy");
    assert_eq!(reason("generic"), "a generic access, which needs space=generic");
}

#[test]
fn a_generic_read_of_a_constant_is_no_global_traffic() {
    assert_eq!(counts(on_paper("memory").kernel("constants"), ["global_requests", "other_requests"]), [0, 4]);
}

#[test]
fn a_warp_that_a_shuffle_rejoins_makes_one_request() {
    let store = on_paper("memory").line("rejoined", line_of("paper", "rejoined"));
    assert_eq!(counts(store, GLOBAL), [4, 128, 16, 0]);
}

#[test]
fn constant_bits_and_uniform_results_are_as_on_paper() {
    let run = on_paper("values");
    for (opcode, bits, changing, ones, is_uniform) in [
        ("lop3", 32, 0xf_u64, 0x500_u64, false),
        ("shl.b32", 32, 0x100, 0, true),
        ("not.b32", 32, 0, 0xffff_fff8, true),
        ("1073741824", 64, 0xf << 30, 0x500 << 30, false),
    ] {
        let (row, constant) = (run.instruction("known_bits", opcode), bits - u64::from(changing.count_ones()));
        let seen = ["bits", "constant_bits", "always_one", "always_zero", "uniform"].map(|key| &row["values"][0][key]);
        let zeros = !(changing | ones) & u64::MAX >> (64 - bits);
        assert_eq!(json!(seen), json!([bits, constant, format!("{ones:#x}"), format!("{zeros:#x}"), is_uniform]));
        let dynamic = counts(row, ["results", "results_uniform", "results_bits", "results_constant_bits"]);
        assert_eq!(dynamic, [4, 4 * u64::from(is_uniform), 4 * bits, 4 * constant], "{opcode}");
    }
}

#[test]
fn static_shares_count_each_instruction_once() {
    let run = on_paper("values");
    let rows = || run.rows("instructions").filter(|row| row["kernel"] == "staircase" && row["values"].is_array());
    let share = |weight: fn(&Value) -> u64| {
        let sum = |key: &str| rows().map(|row| weight(row) * row["values"][0][key].as_u64().unwrap()).sum::<u64>();
        sum("constant_bits") as f64 / sum("bits") as f64
    };
    let (once, weighted) = (share(|_| 1), share(|row| counts(row, ["warp_instructions"])[0]));
    let reported = |key: &str| run.kernel("staircase")["ratios"][key].as_f64().unwrap();
    assert!((reported("static_constant_bits_share") - once).abs() < 1e-9);
    assert!((reported("dynamic_constant_bits_share") - weighted).abs() < 1e-9);
    assert!((once - weighted).abs() > 0.1, "{once} and {weighted}");
}

/// The passes beyond the first that each part of a warp needs, straight from the definition.
fn extra_passes(warp: &[i32], width: i32) -> u64 {
    let extra = |part: &[i32]| {
        let bytes = part.iter().filter(|&&index| index >= 0).flat_map(|index| index * width..(index + 1) * width);
        let words: BTreeSet<i32> = bytes.map(|byte| byte / 4).collect();
        let load = |bank| words.iter().filter(|&word| word % 32 == bank).count() as u64;
        (0..32).map(load).max().unwrap().saturating_sub(1)
    };
    warp.chunks(128 / width.max(4) as usize).map(extra).sum()
}

#[test]
fn random_accesses_agree_with_a_slow_twin() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut warp = || {
        let (absent, stride, spread, start) =
            (random.u8(..10), random.i32(0..64), 1 << random.u8(..9), random.i32(0..256));
        let index = |lane| if random.u8(..8) < absent / 2 * 2 { -1 } else { (start + lane * stride % spread) % 256 };
        (0..32).map(index).collect::<Vec<_>>()
    };
    let warps: Vec<_> = (0..400).map(|_| warp()).collect();
    let folder = Folder::new();
    fs::write(folder.path("indices"), warps.concat().iter().map(|index| format!("{index} ")).collect::<String>())
        .unwrap();
    // sm_75 lacks the warp reductions that the handlers use where they can.
    let program = build_with("gather", &["-arch=sm_75", "-lineinfo"]);
    for options in ["--study memory", "--study memory --nvcc-option=-arch=compute_75"] {
        let mut command = command(&folder, options, &program);
        let run = Run::of(&folder, command.stdin(File::open(folder.path("indices")).unwrap()));
        let types = ["unsigned char", "unsigned short", "unsigned int", "unsigned long", "uint4"];
        for (name, width) in types.into_iter().zip([1, 2, 4, 8, 16]) {
            let mut matrix = BTreeMap::new();
            for warp in warps.iter().filter(|warp| warp.iter().any(|&index| index >= 0)) {
                let active = || warp.iter().filter(|&&index| index >= 0);
                let sectors: BTreeSet<_> = active().map(|index| index * width / 32).collect();
                *matrix.entry((active().count(), sectors.len())).or_insert(0) += 1;
            }
            let row = run.line(&format!("gather<{name}>"), line_of("gather", "gather"));
            let cells: Vec<_> = matrix.iter().map(|((threads, sectors), count)| (threads, sectors, count)).collect();
            assert_eq!(row["cells"]["coalescing"], json!(cells), "{name}");
            let conflicts: u64 = warps.iter().map(|warp| extra_passes(warp, width)).sum();
            assert_eq!(counts(row, SHARED), [matrix.values().sum::<u64>(), conflicts], "{name}");
        }
    }
}
