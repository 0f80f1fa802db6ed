//! The stand-in runtime, as programs see it through NVIDIA's headers.

use std::process::Command;

use crate::tools::{build_cuda, repository, text_of};
use crate::{build, launches, library, on_cpu, one_add};

#[test]
fn every_example_verifies_its_result_with_either_runtime() {
    let sources = repository().join("examples/gpu").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let sources: Vec<_> = sources.filter(|path| path.extension().is_some_and(|extension| extension == "cu")).collect();
    assert!(sources.len() >= 10);
    for source in sources {
        // Leaving the machine code out of the second shortens its build.
        let builds = [&["-arch=sm_90", "-lineinfo"][..], &["-arch=compute_90", "-lineinfo", "-cudart", "shared"]];
        let [linked_in, shared] =
            builds.map(|options| on_cpu(build_cuda(source.to_str().unwrap(), options), &[]).correct().instructions());
        assert!(linked_in > 0 && linked_in == shared, "{source:?}: {linked_in} and {shared}");
    }
}

#[test]
fn an_example_refuses_a_size_that_is_no_number() {
    let bfs = build_cuda("examples/gpu/bfs.cu", &["-arch=sm_90", "-lineinfo"]);
    on_cpu(bfs, &["many"]).refused(&["must be a number above 0", "ended with status 2"]);
}

#[test]
fn thrust_cub_and_cooperative_groups_agree_with_the_standard_library() {
    on_cpu(build("libraries.cu", &[]), &[]).correct();
}

#[test]
fn calls_behave_as_documented() {
    let outcome = on_cpu(build("api.cu", &[]), &[]).correct();
    assert_eq!(outcome.stdout, "before\nlaunched\nkernel 7\ncorrect\n");
    outcome.says(&["was rejected", "launch bounds allow only 128 threads"]);
}

#[test]
fn errors_are_named_as_the_real_runtime_names_them() {
    let mut program = Command::new(build("api.cu", &[]));
    let real = text_of(program.arg("errors"));
    let ours = text_of(program.env("LD_PRELOAD", library("cuda_shim")));
    let known: Vec<_> = ours.lines().zip(real.lines()).filter(|(ours, _)| !ours.contains("unrecognized")).collect();
    assert!(known.len() > 20);
    for (ours, real) in known {
        assert_eq!(ours, real);
    }
}

#[test]
fn kernels_and_the_host_share_variables() {
    on_cpu(launches(), &["variables"]).correct();
}

#[test]
fn every_launch_is_counted_once() {
    let one = one_add();
    for (scene, warps) in [("threads", 100), ("reset", 2), ("fork", 1), ("exit", 2)] {
        assert_eq!(on_cpu(launches(), &[scene]).correct().instructions(), warps * one, "{scene}");
    }
    assert!(on_cpu(launches(), &["forms"]).correct().instructions() > 38 * one);
}

#[test]
fn a_failed_kernel_is_located_and_its_error_sticks() {
    on_cpu(launches(), &["fault"]).correct().says(&["store", "thread (0,0,0)", "launches.cu:"]);
}
