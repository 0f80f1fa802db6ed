//! x86-64 programs from the host's compilers, checked against GNU binutils and against their own symbol tables.
#![cfg(target_arch = "x86_64")]

mod build;

use std::fs;
use std::path::Path;

use build::{Build, frames, without_folders};
use whyslow_symbols::Image;

/// The address and label of everything that objdump lists in the PLT sections.
fn listed_stubs(build: &Build) -> Vec<(u64, String)> {
    let listing = build.tool("objdump", "-d -j .plt -j .plt.sec -j .plt.got program");
    let labels = listing.lines().filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <"));
    labels.map(|(address, target)| (u64::from_str_radix(address, 16).unwrap(), format!("{target}@plt"))).collect()
}

#[test]
fn plt_entries_have_the_names_that_objdump_gives() {
    let with_ibt = "-fcf-protection -Wl,-z,ibtplt";
    for flags in ["-pie", "-no-pie", "-s", "-Wl,-z,now", with_ibt, "-fuse-ld=gold", "-shared -fPIC"] {
        let build = Build::native("cold.c", flags);
        let (image, stubs) = (build.image(), listed_stubs(&build));
        assert!(stubs.len() >= 4, "{flags}: {stubs:?}");
        for (address, name) in stubs {
            let stub = image.function_at(address + 5);
            assert_eq!((stub.entry, &stub.name, stub.is_stub), (address, &name, true), "{flags}");
            assert_eq!(image.find(&name), [address], "{flags}");
        }
    }
}

#[test]
fn a_static_program_calls_indirect_functions_through_named_stubs() {
    for flags in ["-static", "-static-pie", "-static -Wl,-z,ibtplt"] {
        let build = Build::native("cold.c", flags);
        let listing = build.tool("objdump", "--disassemble=measure --no-show-raw-insn program");
        let target = listing.split("call").nth(1).unwrap().split_whitespace().next().unwrap();
        let target = u64::from_str_radix(target, 16).unwrap();
        let stub = build.image().function_at(target);
        assert_eq!((stub.entry, stub.name.as_str(), stub.is_stub), (target, "strlen@plt", true), "{flags}");
    }
}

#[test]
fn frames_agree_with_binutils() {
    let build = Build::native("inlined.c", "-gdwarf-4 -gz");
    let expected = without_folders(build.binutils_frames(&build.addresses()));
    assert!(expected.iter().any(|frames| frames.len() == 3));
    assert_eq!(frames(&build.image(), &build.addresses()), expected);
}

#[test]
fn a_cold_part_belongs_to_its_function() {
    let build = Build::native("cold.c", "");
    let cold = build.symbol("measure.cold");
    let part = build.image().function_at(cold.start);
    assert_eq!((part.range, part.entry, part.name.as_str()), (cold, build.symbol("measure").start, "measure"));
}

#[test]
fn unwind_tables_give_a_stripped_program_its_functions() {
    let build = Build::native("inlined.c", "-static");
    let listing = build.tool("readelf", "--debug-dump=frames program");
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let described = listing.lines().filter_map(|line| line.split_once(" pc=")?.1.split_once(".."));
    let expected: Vec<_> = described.map(|(start, end)| hex(start)..hex(end)).collect();
    assert!(expected.len() > 500);
    build.tool("strip", "program");
    let image = build.image();
    for range in expected.iter().filter(|range| !image.function_at(range.start).is_stub) {
        let function = image.function_at(range.end - 1);
        assert_eq!((&function.range, function.name), (range, format!("program+{:#x}", range.start)));
    }
}

#[test]
fn unwind_tables_are_found_without_section_headers() {
    let build = Build::native("inlined.c", "");
    let (main, mut bytes) = (build.symbol("main"), fs::read(build.path("program")).unwrap());
    // The offset of the section headers, and then their number and name table.
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    fs::write(build.path("program"), bytes).unwrap();
    assert_eq!(build.image().function_at(main.start + 1).range, main);
}

#[test]
fn calls_reveal_functions_without_unwind_tables() {
    let build = Build::native("inlined.c", "-fno-asynchronous-unwind-tables");
    let starts = ["main", "report", "scaled"].map(|name| build.symbol(name).start);
    build.tool("strip", "program");
    assert_eq!(starts.map(|start| build.image().function_at(start + 1).entry), starts);
}

#[test]
fn a_debug_file_names_the_pieces_and_moves_no_boundary() {
    let build = Build::native("cold.c", "-static -Wl,--build-id");
    let (functions, whole) = (build.functions(), Image::open(build.path("program")).unwrap());
    build.tool("objcopy", "--only-keep-debug program program.debug");
    build.tool("objcopy", "--strip-all --add-gnu-debuglink=program.debug program stripped");
    let named = Image::open(build.path("stripped")).unwrap();
    for (range, _) in &functions {
        assert_eq!(named.function_at(range.start).name, whole.function_at(range.start).name);
    }
    assert_eq!(named.find("measure"), whole.find("measure"));
    fs::remove_file(build.path("program.debug")).unwrap();
    let nameless = Image::open(build.path("stripped")).unwrap();
    assert_eq!(nameless.find("measure"), []);
    for address in functions.iter().flat_map(|(range, _)| [range.start, range.end - 1]) {
        assert_eq!(named.function_at(address).range, nameless.function_at(address).range);
    }
}

#[test]
fn a_stripped_go_program_keeps_its_names() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/work.go");
    let build = Build::empty();
    build.tool("go", &format!("build -o program {}", source.display()));
    let functions = build.functions();
    build.tool("strip", "program");
    let image = build.image();
    assert_eq!(image.find("main.work").len(), 1);
    // The symbol table tells the two calling conventions apart, and spells out type arguments.
    for (range, name) in functions.iter().filter(|(_, name)| !name.contains(['[', '·'])) {
        let function = image.function_at(range.end - 1);
        assert_eq!((function.entry, function.name.as_str()), (range.start, name.trim_end_matches(".abi0")));
    }
}

#[test]
fn frugal_names_are_those_of_the_full_table() {
    let check = |build: &Build, functions: &[(std::ops::Range<u64>, String)]| {
        let image = build.image();
        // A cold part keeps the alias that it was compiled under.
        let functions: Vec<_> = functions.iter().filter(|(_, name)| !name.ends_with(".cold")).collect();
        let addresses = functions.iter().flat_map(|(range, _)| [range.start, range.end - 1]);
        let named: Vec<_> = addresses.filter_map(|address| Some((address, image.name_frugally(address)?))).collect();
        assert!(named.len() * 100 > 2 * functions.len() * 95, "{} of {}", named.len(), 2 * functions.len());
        for (address, name) in named {
            assert_eq!(name, image.function_at(address).name);
        }
    };
    let build = Build::native("cold.c", "-static -Wl,--eh-frame-hdr");
    let functions = build.functions();
    check(&build, &functions);
    assert_eq!(build.image().name_frugally(build.symbol("measure.cold").start).unwrap(), "measure");
    build.tool("objcopy", "--only-keep-debug program program.debug");
    build.tool("objcopy", "--strip-all --add-gnu-debuglink=program.debug program");
    assert_eq!(build.image().name_frugally(build.image().find("measure")[0]).unwrap(), "measure");
    fs::remove_file(build.path("program.debug")).unwrap();
    check(&build, &functions);

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/work.go");
    build.tool("go", &format!("build -o program {}", source.display()));
    let functions = build.functions();
    build.tool("strip", "program");
    check(&build, &functions);
}
