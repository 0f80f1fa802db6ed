//! Builds small programs with the cross compiler and checks the answers against GNU binutils.

mod build;

use std::fs;
use std::path::Path;
use std::process::Command;

use build::{Build, frames, without_folders};
use object::{Object, ObjectSection, ObjectSegment};
use whyslow_symbols::{Image, SourceFrame};

#[test]
fn frames_agree_with_binutils_in_every_encoding() {
    let reference = Build::riscv("inlined.c", "-gdwarf-4");
    let addresses = reference.addresses();
    let expected = reference.binutils_frames(&addresses);
    assert!(expected.iter().any(|frames| frames.len() == 3), "square is inlined into sum_of_squares into scaled");
    assert_eq!(reference.image().frames(addresses[0]), expected[0]);
    let expected = without_folders(expected);
    for flags in ["-gdwarf-4", "-gdwarf-5", "-g -gz=zlib", "-g -gz=zlib-gnu", "-g -Wl,--compress-debug-sections=zstd"] {
        assert_eq!(frames(&Build::riscv("inlined.c", flags).image(), &addresses), expected, "{flags}");
    }
}

/// Uses the host's Rust compiler, because GCC 12 for RISC-V gives every function in a `.dwo` file the length zero.
#[test]
fn dwo_and_dwp_files_give_inlined_frames() {
    for split in ["unpacked", "packed"] {
        let build = Build::empty();
        let status = Command::new("rustc")
            .args(["-g", "-O", &format!("-Csplit-debuginfo={split}"), "tests/programs/split.rs", "-o"])
            .arg(build.path("program"))
            .status();
        assert!(status.unwrap().success());
        let image = build.image();
        let outer = image.function_at(image.find("split::outer")[0]);
        assert_eq!(outer.name, "split::outer");
        let has_inlined_call = |frames: &Vec<SourceFrame>| {
            let places = frames.iter().take(2).map(|frame| (frame.function.as_deref(), frame.line));
            places.eq([(Some("split::outer"), 8), (Some("split::triple"), 3)])
        };
        assert!(frames(&image, &Vec::from_iter(outer.range)).iter().any(has_inlined_call), "{split}");
    }
}

#[test]
fn lines_survive_the_loss_of_a_dwo_file() {
    let build = Build::riscv("inlined.c", "-g -gsplit-dwarf");
    fs::remove_file(build.path("program-inlined.dwo")).unwrap();
    let line_only = SourceFrame { function: None, file: Some("inlined.c".into()), line: 18 };
    assert_eq!(frames(&build.image(), &[build.symbol("main").start]), [[line_only]]);
}

#[test]
fn separate_debug_files_are_found_and_verified() {
    let build = Build::riscv("inlined.c", "-g -Wl,--build-id=0xabcdef01");
    let (addresses, main) = (build.addresses(), build.symbol("main").start);
    let expected = frames(&build.image(), &addresses);
    build.tool("objcopy", "--only-keep-debug program program.debug");
    fs::create_dir_all(build.path("root/bin")).unwrap();
    build.tool("objcopy", "--strip-all --add-gnu-debuglink=program.debug program root/bin/program");
    let stranger = Build::riscv("inlined.c", "-g -O1");
    for place in [
        "root/bin/program.debug",
        "root/bin/.debug/program.debug",
        "root/usr/lib/debug/bin/program.debug",
        "root/usr/lib/debug/.build-id/ab/cdef01.debug",
        "root/lib/debug/.build-id/ab/cdef01.debug",
    ] {
        let (target, open) = (build.path(place), || Image::open(build.path("root/bin/program")).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(stranger.path("program"), &target).unwrap();
        assert_eq!(open().frames(main), [], "another build at {place}");
        fs::copy(build.path("program.debug"), &target).unwrap();
        assert_eq!(frames(&open(), &addresses), expected, "{place}");
        assert_eq!(open().function_at(main).name, "main");
        assert_eq!(open().build_id(), Some(&[0xab, 0xcd, 0xef, 0x01][..]));
        fs::remove_file(target).unwrap();
    }
}

#[test]
fn a_symbol_table_alone_names_functions() {
    let build = Build::riscv("inlined.c", "-static");
    let (image, report) = (build.image(), build.symbol("report"));
    assert_eq!(image.frames(report.start), []);
    let function = image.function_at(report.end - 1);
    assert_eq!((function.range, function.name.as_str()), (report.clone(), "report"));
    assert_eq!(image.find("__report_alias"), [report.start]);
    assert_eq!(image.find("scaled"), [build.symbol("scaled.constprop").start]);
    assert_eq!(image.find("square"), []);
    for usual_name in ["malloc", "free", "printf", "puts", "memcmp", "strchr", "_start"] {
        assert_eq!(image.function_at(image.find(usual_name)[0]).name, usual_name);
    }
}

#[test]
fn plt_entries_have_the_names_that_objdump_gives() {
    for flags in ["-pie", "-no-pie", "-s"] {
        let build = Build::riscv("inlined.c", flags);
        let (image, listing) = (build.image(), build.tool("objdump", "-d -j .plt program"));
        let stubs: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <")).collect();
        assert!(stubs.len() >= 4, "{listing}");
        for (address, target) in stubs {
            let address = u64::from_str_radix(address, 16).unwrap();
            let stub = image.function_at(address + 4);
            assert_eq!((stub.range, &stub.name, stub.is_stub), (address..address + 16, &format!("{target}@plt"), true));
            assert_eq!(image.find(&stub.name), [address]);
        }
        let plt = build.read(|file| file.section_by_name(".plt").unwrap().address());
        let header = image.function_at(plt);
        assert_eq!((header.range, header.is_stub), (plt..plt + 32, true));
    }
}

#[test]
fn cpp_names_are_demangled_and_found_in_any_form() {
    let build = Build::riscv("shapes.cpp", "-g");
    let image = build.image();
    let (of_box, of_int) = (build.symbol("_ZN6shapes7measureER").start, build.symbol("_ZN6shapes7measureEi").start);
    assert_eq!(image.function_at(of_box).name, "shapes::measure(shapes::Box const&)");
    assert_eq!(image.frames(of_box), build.binutils_frames(&[of_box])[0]);
    assert_eq!(image.frames(of_box)[1].function.as_deref(), Some("shapes::Box::area() const"));
    assert_eq!(image.find("_ZN6shapes7measureEi"), [of_int]);
    assert_eq!(image.find("shapes::measure(int)"), [of_int]);
    assert_eq!(image.find("shapes::measure"), [of_box, of_int]);
    assert!(image.function_names().contains(&"shapes::measure".into()));
}

#[test]
fn assembly_labels_count_outside_sized_functions() {
    let build = Build::riscv("labels.S", "-nostdlib -static -Wa,-L");
    let image = build.image();
    let (start, label, sized) = (build.symbol("_start").start, build.symbol("plain").start, build.symbol("sized"));
    for (range, name) in [(start..label, "_start"), (label..sized.start, "plain_label"), (sized, "sized")] {
        let function = image.function_at(range.end - 1);
        assert_eq!((function.range, function.name.as_str()), (range, name));
    }
    assert_eq!(image.find("inside_sized"), [build.symbol("inside_sized").start]);
}

#[test]
fn stripped_code_is_cut_where_its_symbols_were() {
    let build = Build::riscv("inlined.c", "-static");
    let functions: Vec<_> = build.functions().into_iter().map(|(range, _)| range).collect();
    let main = build.symbol("main").start;
    build.tool("strip", "program");
    let image = build.image();
    assert_eq!(image.function_at(main + 4).name, format!("program+{main:#x}"));
    let found = functions.iter().filter(|range| image.function_at(range.start).range.start == range.start).count();
    let split = functions.iter().filter(|range| image.function_at(range.start).range.end < range.end).count();
    assert!(found * 100 >= functions.len() * 90, "found {found} of {}", functions.len());
    assert!(split * 100 <= functions.len(), "split {split} of {}", functions.len());
}

#[test]
fn file_offsets_lead_to_link_addresses() {
    let build = Build::riscv("inlined.c", "-no-pie");
    let image = build.image();
    build.read(|file| {
        let text = file.section_by_name(".text").unwrap();
        assert_eq!(image.address_of_offset(text.file_range().unwrap().0), Some(text.address()));
        assert_eq!(image.address_of_offset(0), Some(file.segments().next().unwrap().address()));
    });
    assert_eq!(image.address_of_offset(1 << 40), None);
}

#[test]
fn functions_partition_the_address_space_even_in_damaged_files() {
    damage(&Build::riscv("inlined.c", "-g"));
    damage(&Build::native("inlined.c", "-g"));
}

fn damage(build: &Build) {
    let (intact, addresses) = (fs::read(build.path("program")).unwrap(), build.addresses());
    let mut random = fastrand::Rng::with_seed(1);
    let mut opened = 0;
    for damage in 0..500 {
        let mut bytes = intact.clone();
        for _ in 0..damage % 50 {
            bytes[random.usize(..intact.len())] = random.u8(..);
        }
        fs::write(build.path("damaged"), bytes).unwrap();
        let Ok(image) = Image::open(build.path("damaged")) else { continue };
        opened += 1;
        let mut next = 0;
        while next != u64::MAX {
            let function = image.function_at(next);
            assert_eq!(function.range.start, next);
            assert_eq!(image.function_at(random.u64(function.range.clone())), function);
            next = function.range.end;
        }
        frames(&image, &addresses);
    }
    assert!(opened > 100);
}

#[test]
fn errors_name_the_file() {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
    for path in [manifest.clone(), manifest.with_extension("missing")] {
        assert!(Image::open(&path).err().unwrap().to_string().contains(path.to_str().unwrap()));
    }
}
