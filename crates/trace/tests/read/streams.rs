use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::Ordering;
use std::thread;

use whyslow_trace::read::{self, Options};

use crate::run::{Run, succeed, total};
use crate::writers::{self, lines, tracerv_binary};

fn compress(run: &Run, program: &str, bytes: &[u8]) -> Vec<u8> {
    succeed(Command::new(program).args(["-c", "-1"]).arg(run.save("plain", bytes)))
}

#[test]
fn compressed_streams_may_have_several_members() {
    let run = Run::long();
    for trace in [lines(&run.commits, writers::tracerv).into_bytes(), tracerv_binary(&run.commits)] {
        for program in ["gzip", "zstd", "xz"] {
            let members: Vec<_> = trace.chunks(trace.len() / 3 + 5).map(|part| compress(&run, program, part)).collect();
            run.expect(members.concat(), &run.unmarked());
        }
    }
}

#[test]
fn a_stream_that_is_cut_off_gives_what_came_before() {
    let run = Run::long();
    let commits = run.unmarked();
    for program in ["gzip", "zstd", "xz"] {
        let packed = compress(&run, program, lines(&commits, writers::tracerv).as_bytes());
        let profile = run.read(&packed[..packed.len() * 2 / 3]);
        let count = total(&profile, "instructions") as usize;
        assert!((commits.len() / 2..commits.len()).contains(&count), "{program}: {count}");
        assert!(run.check(&profile, &[&commits[..count]]).contains(&format!("its {program} stream is cut off")));
        run.refuses(&packed[..14], &format!("its {program} stream is cut off"));
    }
}

#[test]
fn each_core_may_have_a_trace_of_its_own() {
    let run = Run::long();
    let commits = run.unmarked();
    let traces = [run.save("C0", tracerv_binary(&commits)), run.save("C1", lines(&commits[..999], writers::columns))];
    let profile = run.try_files(&traces).unwrap();
    assert_eq!(run.check(&profile, &[&commits, &commits[..999]]), "");
    assert_eq!(profile.timeline().unwrap().lanes, traces.map(|path| path.display().to_string()));
}

#[test]
fn a_simulator_that_writes_to_two_pipes_is_never_held_up() {
    let run = Run::new(crate::run::MEMORY, 1, 10_000);
    let commits = run.unmarked();
    let pipes = ["C0", "C1"].map(|name| run.folder.path().join(name));
    succeed(Command::new("mkfifo").args(&pipes));
    let text = lines(&commits, writers::tracerv);
    let profile = thread::scope(|scope| {
        scope.spawn(|| {
            // The first core sleeps until the second is done.
            let files = pipes.each_ref().map(|pipe| File::options().write(true).open(pipe).unwrap());
            files.iter().rev().for_each(|mut file| file.write_all(text.as_bytes()).unwrap());
        });
        run.try_files(&pipes).unwrap()
    });
    assert_eq!(run.check(&profile, &[&commits, &commits]), "");
}

#[test]
fn an_interrupt_ends_a_pipe_that_is_still_open() {
    let run = Run::long();
    let commits = run.unmarked();
    let pipe = run.folder.path().join("pipe");
    succeed(Command::new("mkfifo").arg(&pipe));
    let options = Options { traces: vec![pipe.clone()], ..run.options.clone() };
    let profile = thread::scope(|scope| {
        let reader = scope.spawn(|| read::profile(&options, &mut |_| {}).unwrap());
        let mut file = File::options().write(true).open(&pipe).unwrap();
        file.write_all(lines(&commits, writers::tracerv).as_bytes()).unwrap();
        options.interrupt.store(true, Ordering::Relaxed);
        reader.join().unwrap()
    });
    let count = total(&profile, "instructions") as usize;
    assert!(count > commits.len() / 4, "{count}");
    run.check(&profile, &[&commits[..count]]);
    assert!(profile.run().unwrap().warnings.concat().contains("interrupted"));
}
