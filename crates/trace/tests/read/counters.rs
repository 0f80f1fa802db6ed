use whyslow_profile::{Profile, Track};

use crate::run::{Run, total};
use crate::writers::{self, TRACERV_HEADER, WRITERS, lines};

pub const TABLE: &str = r#"version,1
Clock Domain Name, core, Base Multiplier, 1, Base Divisor, 2
label,local_cycle,misses,occupancy,narrow
"description","Clock cycles elapsed in the local domain.","Misses, ""demand"" only","Entries",""
type,Accumulate,Accumulate,Identity,Accumulate
event width,1,1,4,1
accumulator width,64,64,64,8
2000,1000,0,3,0
2200,1100,1500,9,250
2400,1200,1540,2,10
"#;

pub const LISTING: &str = "Cycle 1000\n============================\nPerfCounter misses: 0\n
Cycle 1100\n============================\nPerfCounter misses: 1500\n
Cycle 1200\n============================\nPerfCounter misses: 1540\n\n";

fn with_counters(run: &mut Run, content: &str) -> Result<Profile, String> {
    run.options.counters = vec![run.save("counters", content)];
    run.try_read(lines(&run.commits, writers::tracerv))
}

#[track_caller]
fn tracks(run: &mut Run, content: &str) -> Vec<Track> {
    with_counters(run, content).unwrap().timeline().unwrap().tracks.clone()
}

#[test]
fn totals_are_subtracted_and_levels_are_not() {
    let mut run = Run::short();
    let found = tracks(&mut run, TABLE);
    let summary: Vec<_> = found.iter().map(|track| (&track.name[..], track.accumulates, &track.points[..])).collect();
    assert_eq!(
        summary,
        [
            ("misses", true, &[(1000, 0), (1100, 1500), (1200, 40)][..]),
            ("occupancy", false, &[(1000, 3), (1100, 9), (1200, 2)]),
            ("narrow", true, &[(1000, 0), (1100, 250), (1200, 16)]),
        ]
    );
    assert_eq!(found[0].description, "Misses, \"demand\" only");
    assert_eq!(total(&with_counters(&mut run, TABLE).unwrap(), "misses"), 1540);
    for listing in [LISTING.to_owned(), TRACERV_HEADER.to_owned() + &LISTING.replace('\n', "\r\n")] {
        assert_eq!(tracks(&mut run, &listing)[0].points, found[0].points);
    }
}

#[test]
fn a_table_reads_alike_however_it_is_saved() {
    let mut run = Run::short();
    let expected = tracks(&mut run, TABLE);
    let separated = |separator| TABLE.replace(',', separator).replace(&format!("Misses{separator}"), "Misses,");
    let mut rows: Vec<_> = TABLE.lines().collect();
    rows.swap(3, 6);
    for variant in [
        separated(";").replace("1500", "1.500"),
        separated("\t"),
        format!("\u{feff}{}", TABLE.replace('\n', ",,\r\n")),
        format!("Run of Tuesday,,\n,,\n{TABLE}\n\n"),
        TABLE.replace("label", "Label").replace("Identity", "IDENTITY").replace(",1500", ",\"1,500\""),
        TABLE.lines().map(|line| format!(",{line}\n")).collect(),
        rows.join("\n"),
    ] {
        assert_eq!(tracks(&mut run, &variant), expected, "{variant}");
    }
}

#[test]
fn printf_mode_dates_each_event() {
    let mut run = Run::short();
    let print = |(cycle, total): (u64, u64)| {
        format!("CYCLE:{cycle:13} [AutoCounter] misses: {total:20}\nCYCLE:{cycle:13} other\n")
    };
    let found = tracks(&mut run, &[(1010, 0), (1011, 1), (1050, 4)].map(print).concat());
    let events: Vec<_> = found[0].points.iter().copied().filter(|point| point.1 > 0).collect();
    assert_eq!(events, [(1010, 1), (1011, 3), (1050, 1)]);
}

#[test]
fn a_sample_that_is_cut_off_is_skipped() {
    let mut run = Run::short();
    for cut in [&TABLE[..TABLE.len() - 8], &LISTING[..LISTING.len() - 3]] {
        let profile = with_counters(&mut run, cut).unwrap();
        assert_eq!(profile.timeline().unwrap().tracks[0].points, [(1000, 0), (1100, 1500)]);
        assert!(profile.run().unwrap().warnings.concat().contains("skipped 1 line"));
    }
}

#[test]
fn what_cannot_be_trusted_is_refused() {
    let mut run = Run::short();
    for (content, message) in [
        (TABLE.replace("1500", "1.5E+03"), "line 9: `1.5E+03` for misses is not a whole number"),
        (TABLE.replace("1000,0,", "1000,1600,"), "line 9: misses falls from 1600 to 1500"),
        (TABLE.replace("2000,1000", "2000,1150"), "line 9: the cycle goes back"),
        (TABLE.replace("Identity", "Average"), "line 5: the type `Average`"),
        (TABLE.replace("version,1", "version,2"), "version 2 is not known"),
        ("a,b\n1,2\n".to_owned(), "not an AutoCounter file"),
    ] {
        let error = with_counters(&mut run, &content).map(drop).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    run.options.counters = vec![run.save("counters", TABLE)];
    run.refuses(WRITERS[10].write(&run.commits), "no cycles to line counters up with");
}
