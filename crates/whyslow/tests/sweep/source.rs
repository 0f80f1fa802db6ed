//! Programs given as source.

use std::fs;

use crate::profiled::{Folder, Run, assert_says};
use crate::{EMPTY, assert_fails, folder_with, whyslow};

const MAIN: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include "step size.h"
unsigned work(unsigned rounds);
int main(int argc, char **argv) {
    printf("%d %s %u\n", STEP, argv[argc - 1], work(atoi(argv[1])) > 0);
    return 3;
}
"#;
/// As an editor on Windows saves it.
const WORK: &str = "\u{feff}template <class T> T mix(T x) {\r\n    return x / (x % 7 + 1) + 12345 * x;\r\n}\r\n\
                    extern \"C\" unsigned work(unsigned n) {\r\n    unsigned x = n;\r\n    while (n--) x = mix(x);\r\n\
                    return x;\r\n}\r\n";

fn run(folder: &Folder, arguments: &str) -> Run {
    folder.read_run(whyslow(folder, &format!("run --detail fast {arguments}")).output().unwrap())
}

fn project() -> Folder {
    folder_with(&[("main.c", MAIN), ("work.cpp", WORK), ("step size.h", "#define STEP 2\n")])
}

#[test]
fn c_and_cpp_are_profiled_by_line_on_every_kind_of_machine() {
    let folder = project();
    for machine in ["rocket", "rocket --bare-metal", "ibex", "ibex --cflags -march=rv32ima_zbb", "zen3", "skylake"] {
        let run = run(&folder, &format!("-m {machine} main.c work.cpp -- 100000 -o"));
        run.assert_ends(3, &["main 100000 -o on", "work.cpp:2 return x / (x % 7 + 1)", "-O2 -g"]);
        assert_eq!(run.stdout, "2 -o 1\n");
        assert_eq!(run.rows("lines").next().unwrap()["line"], 2, "{machine}");
    }
}

#[test]
fn the_compiler_uses_what_the_description_has() {
    let probe = ["__riscv_flen", "__riscv_atomic", "__riscv_zbb", "__AVX2__", "__POPCNT__", "MINE"];
    let lines: String = probe.map(|name| format!("#ifdef {name}\nputs(\"{name}\");\n#endif\n")).concat();
    let folder = folder_with(&[("probe.c", &format!("#include <stdio.h>\nint main(void) {{\n{lines}}}\n"))]);
    for (options, expected) in [
        ("-m ibex", ""),
        ("-m ibex --set ops.float_add32.latency=3", "__riscv_flen"),
        ("-m rocket --set isa=rv32", "__riscv_flen __riscv_atomic"),
        ("-m ibex --set compiler.flags=[\"-march=rv32imc_zbb\",\"-DMINE\"]", "__riscv_zbb MINE"),
        ("-m vliw4 --set isa=rv64", "__riscv_flen __riscv_atomic"),
        ("-m ibex --cflags -flto", ""),
        ("-m ibex --set compiler.flags=-DMINE --cflags -UMINE", ""),
        ("-m zen3 --set features.avx=false", "__POPCNT__"),
        ("-m zen3 --set features.avx=false --set features.popcnt=false", ""),
    ] {
        let run = run(&folder, &format!("probe.c {options}"));
        assert_eq!(run.stdout.split_whitespace().collect::<Vec<_>>().join(" "), expected, "{options}");
    }
}

#[test]
fn a_program_is_compiled_again_only_when_something_that_went_into_it_changes() {
    let wrapper =
        "#!/bin/sh\ncase \"$*\" in *--dependency-file*) echo >>linked;; esac\nexec riscv64-unknown-elf-gcc \"$@\"\n";
    let folder = project();
    let write = |name: &str, text: &str| fs::write(folder.path(name), text).unwrap();
    let tools = folder_with(&[("cc", wrapper)]);
    let archive = |value: u32| {
        write("work.c", &format!("unsigned work(unsigned n) {{ return {value}; }}\n"));
        folder.tool("riscv64-unknown-elf-gcc", "-march=rv32imc -mabi=ilp32 -c work.c");
        folder.tool("riscv64-unknown-elf-ar", "rcs libwork.a work.o");
    };
    let check = |flags: &str, printed: &str, links: usize| {
        let cc = tools.path("cc");
        let options = format!("-m ibex --cc {} --cflags=-L. --cflags=-lwork {flags} main.c -- 1", cc.display());
        assert_eq!(run(&folder, &options).stdout, printed);
        assert_eq!(fs::read(folder.path("linked")).unwrap().len(), links);
    };
    archive(1);
    check("", "2 1 1\n", 1);
    write("main.c", MAIN);
    check("--set ops.mul.latency=9", "2 1 1\n", 1);
    write("step size.h", "#define STEP 3\n");
    check("", "3 1 1\n", 2);
    write("main.c", &MAIN.replace("%d ", "%d! "));
    check("", "3! 1 1\n", 3);
    archive(0);
    check("", "3! 1 0\n", 4);
    check("--cflags -Os", "3! 1 0\n", 5);
    check("", "3! 1 0\n", 5);
    fs::write(tools.path("cc"), format!("{wrapper}# newer\n")).unwrap();
    check("", "3! 1 0\n", 6);
    let homes = fs::read_dir(folder.path("cache/whyslow/programs")).unwrap().map(|item| item.unwrap().path());
    homes.filter(|home| home.is_dir()).for_each(|home| fs::write(home.join("main"), "damaged").unwrap());
    check("", "3! 1 0\n", 7);
    fs::remove_dir_all(folder.path("cache")).unwrap();
    write("cache", "not a folder");
    check("", "3! 1 0\n", 8);
}

#[test]
fn a_source_that_is_saved_while_it_compiles_is_compiled_again() {
    let wrapper = "#!/bin/sh\nriscv64-unknown-elf-gcc \"$@\" || exit\n\
                   case \"$*\" in *-MD*) sleep 0.05; echo 'int main(void) { return 7; }' >a.c;; esac\n";
    let folder = folder_with(&[("cc", wrapper), ("a.c", EMPTY)]);
    assert_eq!([(); 2].map(|()| run(&folder, "-m ibex --cc ./cc a.c").status), [0, 7]);
}

#[test]
fn programs_keep_their_names_and_arguments() {
    let folder = folder_with(&[("script.c", "#!/bin/sh\necho \"$@\"\n")]);
    fs::copy("/bin/echo", folder.path("program.c")).unwrap();
    for program in ["./script.c", "./program.c", "-- ./program.c", "echo"] {
        assert_eq!(run(&folder, &format!("{program} a.c -m x -- b")).stdout, "a.c -m x -- b\n");
    }
}

#[test]
fn what_cannot_be_compiled_is_refused_with_its_remedy() {
    let folder = folder_with(&[
        ("a.c", EMPTY),
        ("a.cpp", "#include <vector>\n"),
        ("broken.c", "int main(void) {\n    return x;\n}\n"),
        ("unlinked.c", "int f(void);\nint main(void) { return f(); }\n"),
        ("big.c", "char big[1 << 20];\nint main(int n, char **v) { return big[n]++; }\n"),
    ]);
    for (options, phrases) in [
        ("-m ibex broken.c", &["broken.c does not compile", "broken.c:2:12: error: 'x' undeclared"][..]),
        ("-m ibex unlinked.c", &["does not link", "undefined reference to `f'"]),
        ("-m ibex a.cpp", &["no C++ library"]),
        ("-m ibex --set board.ram=[{base=0x80000000,size=\"64K\"}] big.c", &["enlarge board.ram"]),
        ("-m dsp --cflags -flto a.c", &["-flto", "not for rv32imc_zbb"]),
        ("missing.c", &["cannot read the source missing.c"]),
        ("a.c 100", &["100 is not a C or C++ source; write --"]),
        ("-o a.c a.c", &["that is the program itself"]),
        ("--cflags -DX=' a.c", &["close the quotation mark"]),
        ("--cflags -O3 /bin/true", &["are for sources"]),
        ("--cc gcc a.c", &["does not compile"]),
        ("--cc ./none a.c", &["cannot run the compiler ./none"]),
        ("-m ibex --cflags -E a.c", &["does not link"]),
        ("--set compiler.flags=-fplugin=x.so a.c", &["`compiler.flags`", "--cflags"]),
    ] {
        assert_fails(&mut whyslow(&folder, &format!("run {options}")), 125, phrases);
    }
    for (options, package) in [
        ("a.c", "gcc-riscv64-linux-gnu libc6-dev-riscv64-cross"),
        ("a.cpp", "g++-riscv64-linux-gnu"),
        ("-m ibex a.c", "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf"),
        ("-m zen3 a.cpp", "g++"),
    ] {
        let mut command = whyslow(&folder, &format!("run {options}"));
        assert_fails(command.env("PATH", folder.path("")), 125, &[&format!("apt install {package})")]);
    }
    assert!(!folder.has_profile());
}

#[test]
fn warnings_are_shown() {
    let folder = folder_with(&[("a.c", "#warning mind this\nint main(void) { return 0; }\n")]);
    assert_says(&run(&folder, "-m ibex a.c").stderr, &["a.c:1:2: warning: #warning mind this"]);
}

#[test]
fn a_file_that_the_assembler_includes_is_watched() {
    let main = "int value(void);\nint main(void) { return value(); }\n";
    let value = ".include \"value.inc\"\n.globl value\nvalue: li a0, VALUE\nret\n";
    let folder = folder_with(&[("a.c", main), ("value.S", value)]);
    for status in [3, 4] {
        fs::write(folder.path("value.inc"), format!(".equ VALUE, {status}\n")).unwrap();
        run(&folder, "-m ibex a.c value.S").assert_ends(status, &[]);
    }
}

#[test]
fn the_heap_leaves_the_stack_its_room() {
    let main = "extern char __stack[], __heap_end[];\nint main(void) { return (__stack - __heap_end) >> 20; }\n";
    run(&folder_with(&[("a.c", main)]), "-m ibex a.c").assert_ends(8, &[]);
}

#[test]
fn arguments_that_picolibc_drops_get_a_warning() {
    let folder = folder_with(&[("a.c", "int main(int count, char **words) { return count - 1; }\n")]);
    for (arguments, kept, is_cut) in [
        (["x"; 62].join(" "), 62, false),
        (["x"; 63].join(" "), 62, true),
        ("x".repeat(1023), 1, false),
        ("x".repeat(1024), 0, true),
    ] {
        let run = run(&folder, &format!("-m ibex a.c -- {arguments}"));
        assert_eq!((run.status, run.stderr.contains("the arguments ")), (kept, is_cut), "{}", run.stderr);
    }
}
