//! Ctrl-C, SIGTERM, and a terminal that is closed.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::tools::succeed;
use crate::{Place, can_run, names_in};

/// Each goes on until it is stopped. All but `sweep` and `trace` print when they are under way.
const ENDLESS: [&str; 7] = [
    "run -o OUT IN/endless",
    "system -o OUT IN/endless.toml",
    "qemu -o OUT --elf IN/endless -- QEMU IN/endless",
    "trace -o OUT --elf IN/endless -",
    "gpu -o OUT --on cpu --study branches IN/waits",
    "record -o OUT IN/waits",
    "sweep -o OUT --vary ops.mul.latency=1 IN/endless",
];

/// Killed if a test fails first.
struct Running(Child);

impl Running {
    fn start(place: &Place, wrapper: &[&str], line: &str) -> Self {
        place.script("waits", "./victim /dev/null >/dev/null; echo; exec sleep 600");
        let mut command = place.under(wrapper, line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        if line.starts_with("trace") {
            // More than a pipe holds, so some has been read when this returns.
            let commit = |cycle: u64| format!("{cycle} {:x}\n", 0x8000_000c + cycle % 2 * 4);
            let trace: String = (0..100_000).map(commit).collect();
            child.stdin.as_mut().unwrap().write_all(trace.as_bytes()).unwrap();
        } else if line.starts_with("sweep") {
            let children = format!("/proc/{0}/task/{0}/children", child.id());
            while fs::read(&children).unwrap().is_empty() && child.try_wait().unwrap().is_none() {
                thread::sleep(Duration::from_millis(5));
            }
        } else {
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).expect(line);
        }
        Self(child)
    }

    fn send(&self, signal: &str) {
        succeed(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.0.id())]));
    }

    /// Not by the signal itself, which would skip the saving.
    fn assert_stops_at(mut self, signal: &str, line: &str) {
        self.send(signal);
        assert!(self.0.wait().unwrap().code().is_some(), "SIG{signal} killed {line}");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

#[test]
fn a_signal_leaves_the_profile_and_nothing_else() {
    let place = Place::new();
    for line in ENDLESS.into_iter().filter(|line| can_run(line)) {
        for signal in ["INT", "TERM", "HUP"] {
            Running::start(&place, &[], line).assert_stops_at(signal, line);
            assert_eq!(names_in(&place.temporary()), [""; 0], "{line}");
            // No point of the sweep has ended, so it has only its journal.
            if !line.starts_with("sweep") {
                fs::rename(place.output(), place.path("saved")).expect(line);
                succeed(&mut place.whyslow("report IN/saved"));
            }
        }
    }
}

#[test]
fn nohup_is_respected() {
    let place = Place::new();
    for line in ENDLESS.into_iter().filter(|line| can_run(line)) {
        let mut running = Running::start(&place, &["nohup"], line);
        running.send("HUP");
        thread::sleep(Duration::from_millis(400));
        assert_eq!(running.0.try_wait().unwrap(), None, "{line}");
        running.assert_stops_at("TERM", line);
    }
}
