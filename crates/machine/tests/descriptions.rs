//! Loading descriptions: what is accepted, and what each defect is told.

use whyslow_isa::Isa;
use whyslow_machine::{Machine, Replacement};

const SMALL: &str = "\
isa = \"rv64\"
clock = \"1.1GHz\"

[predictor]
mispredict_penalty = 3

[l1d]
size = \"16K\" # Small.
ways = 4
";

fn parse(text: &str, overrides: &[&str]) -> Result<Machine, String> {
    let overrides: Vec<String> = overrides.iter().map(|&text| text.into()).collect();
    Machine::parse("dir/small.toml", text, &overrides).map_err(|error| error.to_string())
}

fn complaint(overrides: &[&str]) -> String {
    parse(SMALL, overrides).unwrap_err()
}

#[test]
fn each_instruction_set_has_exactly_one_default() {
    let shipped: Vec<Machine> = Machine::shipped_names().map(|name| Machine::load(name, &[]).unwrap()).collect();
    for isa in [Isa::Rv32, Isa::Rv64, Isa::X86_64] {
        let defaults = shipped.iter().filter(|machine| machine.is_default && machine.isa == isa);
        assert_eq!(defaults.map(|machine| &machine.name).collect::<Vec<_>>(), [Machine::default_for(isa).unwrap()]);
    }
}

#[test]
fn sizes_and_frequencies_are_read_as_people_write_them() {
    let machine = parse(SMALL, &[]).unwrap();
    assert_eq!((machine.name.as_str(), machine.clock_hz), ("small", 1_100_000_000));
    for size in ["32K", "32k", "32KB", "32 KiB", "32768", "0x8000", "32_768", "\"32K\"", "0.03125M"] {
        let machine = parse(SMALL, &[&format!("l1d.size = {size}")]).unwrap();
        assert_eq!(machine.l1d.unwrap().size, 32_768, "{size}");
    }
    for clock in ["800MHz", "800M", "0.8 GHz", "8e8", "800000000"] {
        assert_eq!(parse(SMALL, &[&format!("clock={clock}")]).unwrap().clock_hz, 800_000_000, "{clock}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", SMALL.replace('\n', "\r\n"));
    assert_eq!(parse(&windows, &[]).unwrap().l1d, parse(SMALL, &[]).unwrap().l1d);
    assert!(parse(&windows.replace("ways", "wyas"), &[]).unwrap_err().starts_with("dir/small.toml:9:"));
}

#[test]
fn overrides_add_change_and_remove_and_the_text_follows() {
    let overrides =
        ["l1d.size=8K", "l1d.size=32K", "l2.size=1M", "l2.ways=8", "l2.replacement=FIFO", "ops.mul.latency=4"];
    let machine = parse(SMALL, &overrides).unwrap();
    assert_eq!((machine.l1d.unwrap().size, machine.outer[0].replacement), (32 << 10, Replacement::Fifo));
    assert!(machine.text.contains("size = \"32K\" # Small.\n"), "{}", machine.text);
    assert_eq!(format!("{:?}", parse(&machine.text, &[]).unwrap()), format!("{machine:?}"));

    let without = parse(SMALL, &["l1d=absent", "l2=absent"]).unwrap();
    assert!(without.l1d.is_none() && !without.text.contains("l1d"));
}

#[test]
fn a_wrong_key_is_told_its_file_line_and_nearest_key() {
    assert_eq!(
        parse(&SMALL.replace("size", "sizee"), &[]).unwrap_err(),
        "dir/small.toml:8: unknown key `l1d.sizee`; the nearest valid key is `l1d.size`"
    );
    for (wrong, nearest) in [
        ("L1D.SIZE", "l1d.size"),
        ("issue_width", "pipeline.issue_width"),
        ("l2.asize", "l2.size"),
        ("ops.lod.latency", "ops.load.latency"),
        ("predictor.btb", "predictor.btb_entries"),
        ("l1d.line", "memory.line"),
    ] {
        let expected = format!("--set {wrong}=2: unknown key `{wrong}`; the nearest valid key is `{nearest}`");
        assert_eq!(complaint(&[&format!("{wrong}=2")]), expected);
    }
    assert!(complaint(&["l1dd=absent"]).contains("unknown key `l1dd`"));
}

#[test]
fn tlb_keys_must_fit_together() {
    for (overrides, expected) in [
        (&["dtlb.entries=72"][..], "`dtlb.entries` is 72, but must be 8 ways times a power of two, like 128"),
        (&["dtlb.ways=12"], "12 ways times a power of two, like 96"),
        (&["dtlb.replacement=fifo"], "must be one of \"lru\""),
        (&["l2tlb.ways=absent"], "`l2tlb.ways` is missing"),
        (&["dtlb=absent", "itlb=absent"], "absent while there is neither `itlb` nor `dtlb`"),
    ] {
        let overrides: Vec<String> = overrides.iter().map(|&text| text.into()).collect();
        let message = Machine::load("zen3", &overrides).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_bad_value_is_told_what_would_do() {
    for (assignment, expected) in [
        ("l1d.ways=0", "`l1d.ways` is 0, but must be a whole number from 1 to 64"),
        ("l1d.ways=3", "`l1d.size` is \"16K\", but must be 3 ways of 64-byte lines times a power of two, like 24576"),
        ("l1d.size=lots", "must be a size from 16 bytes to 1G"),
        ("l1d.replacement=mru", "must be one of \"lru\", \"plru\", \"fifo\", \"random\""),
        ("memory.line=48", "must be a power of two from 16 to 256"),
        ("l2.size=1M", "`l2.ways` is missing"),
        ("predictor.direction=counters", "`predictor.entries` is missing"),
        ("ops.mul.unit=multiplier", "from the `units` table"),
        ("board.uart=0x80000010", "outside `board.ram`"),
        ("board.ram=[{base=0, size=\"8K\"}, {base=4096, size=\"8K\"}]", "do not overlap"),
        ("l1d.ways='4'", "is '4' in quotes, but must be a whole number"),
        ("l1d=32K", "`l1d` is a table; set its keys one by one"),
        ("l1d.size", "write KEY=VALUE"),
    ] {
        let message = complaint(&[assignment]);
        assert!(message.starts_with(&format!("--set {assignment}: ")) && message.contains(expected), "{message}");
    }
    assert!(parse(&SMALL.replace("ways = 4\n", ""), &[]).unwrap_err().starts_with("dir/small.toml:7: `l1d.ways`"));
    assert!(parse(&SMALL.replace("\"16K\"", "16K"), &[]).unwrap_err().starts_with("dir/small.toml:8: not valid TOML"));
}

#[test]
fn a_machine_is_found_by_name_or_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.toml");
    let load = || Machine::load(path.to_str().unwrap(), &[]).map_err(|error| error.to_string());
    assert!(load().unwrap_err().starts_with("cannot read the machine file"));
    std::fs::write(&path, SMALL).unwrap();
    assert_eq!(load().unwrap().name, "mine");
    let unknown = Machine::load("nonesuch", &[]).unwrap_err().to_string();
    assert!(Machine::shipped_names().all(|name| unknown.contains(name)), "{unknown}");
}

#[test]
fn damaged_descriptions_never_panic() {
    let values = ["0", "-1", "1", "3", "250", "9223372036854775807", "nan", "inf", "\"\"", "\"é\"", "[]", "{}", "[{}]"];
    let mut random = fastrand::Rng::with_seed(1);
    let (mut accepted, mut rejected) = (0, 0);
    for name in Machine::shipped_names() {
        let text = Machine::load(name, &[]).unwrap().text;
        for _ in 0..300 {
            let mut lines: Vec<String> = text.lines().map(String::from).collect();
            let at = random.usize(..lines.len());
            lines[at] = match lines[at].split_once('=') {
                Some((key, _)) if random.u8(..4) > 0 => format!("{key}= {}", random.choice(values).unwrap()),
                _ => lines[at].chars().take(random.usize(..12)).collect(),
            };
            match parse(&lines.join("\n"), &[]) {
                Ok(_) => accepted += 1,
                Err(message) => {
                    assert!(message.starts_with("dir/small.toml:"), "{message}");
                    rejected += 1;
                }
            }
        }
    }
    assert!(accepted > 100 && rejected > 100, "{accepted} accepted, {rejected} rejected");
}

#[test]
fn the_manual_mentions_every_key_that_a_shipped_machine_uses() {
    let manual = [include_str!("../../../docs/machines.md"), include_str!("../../../docs/vliw.md")].concat();
    for name in Machine::shipped_names() {
        let text = Machine::load(name, &[]).unwrap().text;
        let mut table = "";
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            table = line.strip_prefix('[').unwrap_or(table);
            let mut assigned: Vec<&str> = line.split(" = ").filter_map(|part| part.split(' ').next_back()).collect();
            assigned.pop();
            // Users choose the names of units and fused instructions, and the manual lists double precision with single.
            for key in assigned.into_iter().skip(usize::from(["units]", "fused]"].contains(&table))) {
                let key = key.replace("64", "32");
                assert!(manual.contains(&format!("{key}`")) || manual.contains(&format!(" {key} = ")), "{name}: {key}");
            }
        }
    }
}

#[test]
fn a_shipped_plic_gives_way_unless_it_was_asked_for() {
    let ram = "board.ram=[{base=0x08000000,size='128M'}]";
    for assignment in [ram, "board.uart=0x0c000100", "board.clint=0x0c000000"] {
        let machine = Machine::load("ibex", &[assignment.into()]).unwrap();
        assert_eq!(machine.board.plic, None);
        assert_eq!(parse(&machine.text, &[]).unwrap().board, machine.board);
    }
    assert!(Machine::load("ibex", &[ram.into(), "board.plic=0x0c000000".into()]).is_err());
    assert!(Machine::load("ibex", &["board.stubs.a.base=0x0c000000".into()]).is_err());
}
