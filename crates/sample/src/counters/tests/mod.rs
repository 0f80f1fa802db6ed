//! What needs no counters: the arithmetic, the files, and machines that exist only as a `/sys` and a `/proc`.

mod arithmetic;
mod files;
mod machines;

use std::fs;

use tempfile::TempDir;

use super::description::Description;
use super::formula::Values;
use super::host::Host;

const INTEL_FORMAT: [(&str, &str); 8] = [
    ("event", "config:0-7"),
    ("umask", "config:8-15"),
    ("edge", "config:18"),
    ("any", "config:21"),
    ("inv", "config:23"),
    ("cmask", "config:24-31"),
    ("offcore_rsp", "config1:0-63"),
    ("frontend", "config1:0-23"),
];

fn shipped(name: &str) -> Description {
    Description::shipped().into_iter().find(|description| description.name == name).unwrap()
}

fn values(pairs: &[(&str, f64)]) -> Values {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}

/// The files that a kernel would show.
struct Machine(TempDir);

impl Machine {
    /// With two CPUs, each described by these lines of `/proc/cpuinfo`.
    fn new(cpuinfo: &str) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        machine.write("proc/cpuinfo", [0, 1].map(|cpu| format!("processor\t: {cpu}\n{cpuinfo}\n\n")).concat());
        machine.write("sys/devices/system/cpu/online", "0-1\n");
        machine
    }

    fn x86(vendor: &str, family: u32, model: u32) -> Self {
        Self::new(&format!("vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: Some CPU"))
    }

    /// Its events are the kernel's software events, which need no hardware.
    fn with_pmu(self, name: &str, files: &[(&str, &str)]) -> Self {
        for (file, text) in [("type", "1")].iter().chain(files) {
            self.write(&format!("sys/bus/event_source/devices/{name}/{file}"), format!("{text}\n"));
        }
        self
    }

    fn with_format(self, name: &str, format: &[(&str, &str)]) -> Self {
        for (field, layout) in format {
            self.write(&format!("sys/bus/event_source/devices/{name}/format/{field}"), format!("{layout}\n"));
        }
        self
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn host(&self) -> Host {
        Host::under(self.0.path())
    }
}
