//! What the kernel says of the machine: its PMUs, its CPUs and its memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::description::{MEMORY_SPEED, SMT};
use super::formula::Values;
use super::pmu::{self, Pmu};

/// Offsets in SMBIOS's structure 17, which describes a socket for memory.
const LENGTH: usize = 0x01;
const SIZE: usize = 0x0c;
const CONFIGURED_SPEED: usize = 0x20;

pub(super) struct Host {
    pub pmus: Vec<Pmu>,
    pub online: Vec<u32>,
    /// By the CPU's number.
    identities: BTreeMap<u32, String>,
    /// What formulas may use besides events.
    pub facts: Values,
}

impl Host {
    /// Reads `proc` and `sys` under `root`.
    pub fn under(root: &Path) -> Self {
        let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
        let online = pmu::numbers(&read("sys/devices/system/cpu/online")).unwrap_or_default();
        let folders = entries(&root.join("sys/bus/event_source/devices"));
        let pmus = folders.iter().filter_map(|folder| Pmu::at(folder, &online)).collect();
        let has_smt = read("sys/devices/system/cpu/smt/active").trim() == "1";
        let mut facts = Values::from([(SMT.to_owned(), f64::from(has_smt))]);
        facts.extend(memory_speed(&root.join("sys/firmware/dmi/entries")).map(|it| (MEMORY_SPEED.to_owned(), it)));
        Self { pmus, online, identities: read("proc/cpuinfo").split("\n\n").filter_map(identity).collect(), facts }
    }

    /// What the files call the CPUs that `pmu` serves: `GenuineIntel-6-8F`, `41-D49-r0p3`.
    pub fn identity(&self, pmu: &Pmu) -> &str {
        pmu.cpus.iter().find_map(|cpu| self.identities.get(cpu)).map_or("unknown", String::as_str)
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The number and identity in one paragraph of `/proc/cpuinfo`.
fn identity(paragraph: &str) -> Option<(u32, String)> {
    let mut fields = BTreeMap::new();
    fields.extend(paragraph.lines().filter_map(|line| line.split_once(':')).map(|it| (it.0.trim(), it.1.trim())));
    let number = |name: &str| {
        let text = fields.get(name)?;
        text.strip_prefix("0x").map_or(text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
    };
    let identity = match fields.get("vendor_id") {
        Some(vendor) => format!("{vendor}-{}-{:02X}", number("cpu family")?, number("model")?),
        None => {
            let revision = format!("r{}p{}", number("CPU variant")?, number("CPU revision")?);
            format!("{:02X}-{:03X}-{revision}", number("CPU implementer")?, number("CPU part")?)
        }
    };
    Some((number("processor")?, identity))
}

/// The transfers a second that the firmware chose for the slowest module.
fn memory_speed(tables: &Path) -> Option<f64> {
    let is_socket = |entry: &PathBuf| entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"17-"));
    let speeds = entries(tables).into_iter().filter(is_socket).filter_map(|entry| {
        let raw = fs::read(entry.join("raw")).ok()?;
        // Strings follow the fields, of which older firmware has fewer.
        let fields = raw.get(..usize::from(*raw.get(LENGTH)?))?;
        let word = |at: usize| Some(u16::from_le_bytes(*fields.get(at..)?.first_chunk()?));
        word(CONFIGURED_SPEED).filter(|&speed| word(SIZE) != Some(0) && speed != 0 && speed != u16::MAX)
    });
    speeds.min().map(|millions| 1e6 * f64::from(millions))
}
