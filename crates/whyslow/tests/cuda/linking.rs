//! The ways in which a program can hold its runtime and its GPU code.

use std::path::Path;

use crate::profiled::{Folder, source};
use crate::tools::{build_cuda, succeed};
use crate::{PROGRAMS, Study, build, launches, on_cpu, one_add};

#[test]
fn ptx_is_found_however_it_is_stored() {
    // The default is zstd. The executor must choose sm_90 among these, and take sm_100 when there is nothing else.
    let several = ["-gencode=arch=compute_75,code=compute_75", "-gencode=arch=compute_100f,code=compute_100f"];
    let lz4 =
        build("library.cu", &[&several[..], &["--compress-mode=speed", "-default-stream", "per-thread"]].concat());
    let plain =
        build_cuda(&format!("{PROGRAMS}/library.cu"), &["-arch=compute_100", "--no-compress", "-Xcompiler=-no-pie"]);
    let counts = [lz4, plain].map(|program| on_cpu(program, &[]).correct().instructions());
    assert!(counts[0] > 0 && counts[0] == counts[1]);
}

#[test]
fn separately_compiled_files_are_linked() {
    let part = source("cuda/linked_part.cu");
    // The key of the cached build covers only one source, so the other's content goes into an option.
    let content = format!(
        "-DPART={}",
        std::fs::read(&part).unwrap().iter().fold(0u32, |sum, &byte| sum.rotate_left(5) ^ u32::from(byte))
    );
    let program = build("linked_main.cu", &["-rdc=true", part.to_str().unwrap(), &content]);
    let outcome = on_cpu(program, &[]).correct();
    assert_eq!(outcome.stdout, "part\nmain\ncorrect\n");
    let lines = outcome.folder.tool(crate::WHYSLOW, "report --by line");
    assert!(lines.contains("linked_part.cu") && lines.contains("linked_main.cu"), "{lines}");
}

#[test]
fn a_library_with_its_own_runtime_works_linked_or_opened() {
    let library = build("library.cu", &["-DLIBRARY", "-shared", "-Xcompiler=-fPIC,-fno-gnu-unique"]);
    let folder = Folder::build("gcc", "cuda/host.c", "-ldl");
    succeed(folder.command("gcc", "-o linked -Wl,--no-as-needed").arg(source("cuda/host.c")).arg(&library));
    let linked = on_cpu(folder.path("linked"), &[]).correct().instructions();
    let opened_twice = on_cpu(folder.path("program"), &[library.to_str().unwrap()]).correct().instructions();
    assert!(linked > 0 && opened_twice == 2 * linked);

    succeed(folder.command("strip", "-o stripped.so").arg(&library));
    let outcome = on_cpu(folder.path("program"), &[folder.path("stripped.so").to_str().unwrap()]);
    assert_ne!(outcome.status, 0);
    outcome.says(&["stripped.so", "-cudart shared"]);
}

#[test]
fn a_script_s_children_add_up() {
    let script = r#""$0" fork & "$0" reset; wait"#;
    assert_eq!(on_cpu("sh", &["-c", script, launches().to_str().unwrap()]).correct().instructions(), 3 * one_add());
}

#[test]
fn a_stripped_program_works_with_the_shared_runtime_installed_or_not() {
    let folder = Folder::new();
    succeed(folder.command("strip", "-o stripped").arg(launches()));
    assert!(!folder.command("./stripped", "fork").output().unwrap().status.success());
    for libraries in [Path::new(""), &crate::cuda_toolkit().join("lib")] {
        let mut study = Study::new("--study branches --on cpu", folder.path("stripped"), &["fork"]);
        study.command.env("LD_LIBRARY_PATH", libraries);
        assert!(!study.run().correct().stderr.contains("version information"));
    }
}
