//! The studies in the terminal, and on the page in Chromium.

use whyslow_profile::gpu::{Gpu, Kernel, KernelTiming};
use whyslow_profile::{Location, Metric, MetricKind, ProfileBuilder, StringId, Unit};

use crate::profiled::{Folder, assert_says};
use crate::tools::{WHYSLOW, repository, succeed};
use crate::{build, command, line_of, on_paper};

/// Leaves each profile under its study's name.
fn profiles(studies: &[&str]) -> Folder {
    let folder = Folder::new();
    for &study in studies {
        match study {
            "time" => timed().save(&folder.path(study)).unwrap(),
            "faults" => {
                let options = "--study faults --where opcode=not --injections 12 -o faults";
                succeed(command(&folder, options, &build("victim")).arg("result"));
            }
            _ => drop(succeed(&mut command(&folder, &format!("--study {study} -o {study}"), &build("paper")))),
        }
    }
    folder
}

/// What a device would leave.
fn timed() -> whyslow_profile::Profile {
    let time = Metric { unit: Unit::Nanoseconds, ..Metric::new("time", MetricKind::Measured) };
    let mut builder = ProfileBuilder::new(vec![time]);
    let function = builder.function("scale<img src=x>", "program", "");
    let location = builder.location(Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false });
    let node = builder.node(None, location);
    builder.add(node, &[3_000_000]);
    let timing = KernelTiming {
        function,
        grid: [10, 1, 1],
        block: [16, 16, 1],
        launches: 2,
        nanoseconds: 3_000_000,
        shortest: 1_000_000,
        longest: 2_000_000,
        registers: 40,
        local_bytes: 8,
        shared_bytes: 512,
        occupancy: 0.75,
    };
    let [study, level, executor] = ["time", "sass", "device"].map(str::to_owned);
    let kernels = vec![Kernel { function, launches: 2, profiled: 2 }];
    builder.gpu(Gpu { study, level, executor, kernels, timings: vec![timing], ..Gpu::default() });
    builder.finish()
}

#[test]
fn the_summary_fits_a_terminal_and_says_what_made_it() {
    for study in ["branches", "memory", "values"] {
        let summary = &on_paper(study).stderr;
        assert_says(summary, &["level: PTX, on the CPU executor: counts are modelled", "Next: whyslow report"]);
        assert!(summary.lines().skip(1).all(|line| line.chars().count() <= 80), "{summary}");
    }
}

#[test]
fn reports_name_the_worst_kernels_lines_and_instructions() {
    let folder = profiles(&["branches", "memory", "values", "time"]);
    let says = |arguments: &str, phrases: &[&str]| {
        assert_says(&folder.tool(WHYSLOW, &format!("report {arguments}")), phrases);
    };
    let place = |tag| format!("paper.cu:{}", line_of("paper", tag));
    says("branches", &["128 124 96.9% 16.5 93.9% staircase", "most divergent lines", "@more bra again"]);
    says(
        "branches --annotate quarter_warps",
        &[&format!("{} if (lane() < 8)", place("quarter")), "4 25.0% st.volatile"],
    );
    says(
        "memory",
        &[
            &format!("4 32.0 128 32.0 87.5% {} in scattered", place("scattered")),
            &format!("4 124 {} in banks_column", place("shared_load")),
            "Global requests by active threads and distinct sectors",
            &format!("uncounted 4 {} an asynchronous copy", place("copy")),
        ],
    );
    says("memory --by line --metric global_sectors --limit 1", &["top lines", "128 16.5 320 2.5 0.0%", "in staircase"]);
    says("values --annotate known_bits", &["= 0000050x", "= 00000x00, uniform", "= fffffff8, uniform"]);
    says("time", &["3.00 ms 2 1.50 ms 1.00 ms 40 8 B 512 B 75% 10 16×16 scale"]);
}

#[test]
fn the_page_shows_each_study() {
    let folder = profiles(&["branches", "memory", "values", "faults", "time"]);
    let mut node = folder.command(repository().join("scripts/web").to_str().unwrap(), "node tests/gpu.js");
    let output = node.env("WHYSLOW", WHYSLOW).env("FOLDER", folder.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
