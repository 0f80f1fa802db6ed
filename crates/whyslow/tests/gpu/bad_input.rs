//! Mistakes get their cause and a remedy.

use std::fs;

use crate::profiled::{Folder, assert_says};
use crate::{Run, assert_refused, build, command};

fn refuses_handler(body: &str, phrases: &[&str]) {
    let folder = Folder::new();
    fs::write(folder.path("my.cu"), format!("#include <whyslow.cuh>\n{body}\n")).unwrap();
    assert_refused(&mut command(&folder, "--handler my.cu", &build("subject")), phrases);
    assert!(!folder.has_profile());
}

#[test]
fn a_handler_that_does_not_compile() {
    let phrases = ["my.cu does not compile", "my.cu(2): error", "adress", "--print header"];
    refuses_handler("WHYSLOW_HANDLER(look, \"before\") { site.adress(); }", &phrases);
}

#[test]
fn handlers_that_cannot_be_placed() {
    for (body, phrases) in [
        ("", &["it has no handler", "WHYSLOW_HANDLER"][..]),
        ("WHYSLOW_HANDLER(look, \"before lod\") {}", &["in `look`, `lod` is not a class; use one of memory, load"]),
        ("WHYSLOW_HANDLER(look, \"before\") { site.set_value(0); }", &["must run at `operand` or `result`"]),
        ("WHYSLOW_HANDLER(look, \"entry\") { __syncthreads(); }", &["waits at a barrier", "remove it"]),
    ] {
        refuses_handler(body, phrases);
    }
}

#[test]
fn a_missing_nvcc() {
    let (folder, subject) = (Folder::new(), build("subject"));
    assert_refused(&mut command(&folder, "--study branches --nvcc ./none", &subject), &["cannot run ./none", "--nvcc"]);
    // This is the one place that the environment cannot hide.
    if !fs::exists("/usr/local/cuda/bin/nvcc").unwrap() {
        let mut command = command(&folder, "--study branches", &subject);
        command.env_remove("CUDA_HOME").env_remove("CUDA_PATH").env("PATH", folder.path(""));
        assert_refused(&mut command, &["nvcc, which is not in $CUDA_HOME", "install the CUDA toolkit"]);
    }
}

#[test]
fn choices_that_leave_nothing() {
    let (folder, subject) = (Folder::new(), build("subject"));
    for (options, phrases) in [
        ("--handler none.cu", &["cannot read the handler file none.cu"][..]),
        ("--study memory --kernel sum", &["no kernel matches --kernel sum", "launched chase, sums, widths"]),
        ("--study memory --kernel sums --skip 2", &["--skip 2 passes over every launch, of which there were 2"]),
        ("--study memory --where line=9-3", &["in --where, `9-3` is not a line", "bfs.cu:10-20"]),
        ("--study faults --where opcode=sin", &["no chosen instruction wrote a register"]),
    ] {
        assert_refused(&mut command(&folder, options, &subject), phrases);
    }
    let run = Run::new("--study memory --where line=other.cu:3", &subject);
    assert_says(&run.stderr, &["nothing that ran meets the condition `line=other.cu:3`"]);
}
