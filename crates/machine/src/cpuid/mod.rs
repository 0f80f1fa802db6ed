//! What an x86-64 program learns of the machine it runs on.
//!
//! Everything comes from the description, so that a program takes the same paths on any host. The host only takes
//! away features that it cannot run, and decides where `xsave` puts the AVX-512 registers.

mod features;
mod host;
mod likeness;
mod valgrind;

use iced_x86::CpuidFeature;

pub(crate) use features::{FEATURES, Feature, Features, Offer};

use crate::{Cache, Machine};

const EXTENDED: u32 = 0x8000_0000;
const LAST_LEAF: u32 = 0xd;
const LAST_EXTENDED_LEAF: u32 = 0x8000_001e;
/// The x87 and SSE registers and the header of an `xsave` area.
const LEGACY_AREA: u32 = 576;
const ADDRESS_BITS: u32 = 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Vendor {
    #[default]
    Amd,
    Intel,
}

/// The described processor's name and features.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    pub vendor: Vendor,
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
    /// At most 47 ASCII characters.
    pub brand: String,
    pub features: Features,
    /// What it tells of its caches, if not the truth.
    pub caches: Option<[Option<Cache>; 4]>,
    /// The other cores that it says share the last cache. The C library copies differently if there are any.
    pub neighbours: u32,
}

/// The answers of the `cpuid` instruction on a described machine with one core.
#[derive(Clone, Debug)]
pub struct Cpuid {
    identity: Identity,
    offered: Features,
    clock_hz: u64,
    /// The data cache, the instruction cache and the outer levels.
    caches: [Option<Cache>; 4],
    /// The size and offset of each component of an `xsave` area, by its bit in XCR0.
    components: [(u32, u32); 8],
}

/// Whether this computer can run the instructions of `feature`.
pub fn host_has(feature: CpuidFeature) -> bool {
    Features::of_host().runs(feature)
}

/// The bits of XCR0 that a feature brings.
fn state_of(feature: &str) -> u64 {
    match feature {
        "xsave" => 0b11,
        "avx" => 0b100,
        "avx512f" => 0b1110_0000,
        _ => 0,
    }
}

impl Cpuid {
    pub fn new(machine: &Machine) -> Self {
        Self::on_host(machine, Features::of_host())
    }

    fn on_host(machine: &Machine, host: Features) -> Self {
        let identity = machine.identity.clone();
        let offered = Features::such_that(|feature, found| {
            identity.features.has(feature.name)
                && (feature.offer == Offer::Hint || host.has(feature.name))
                && feature.needs.is_none_or(|needed| found.has(needed))
        });
        let caches = [machine.l1d, machine.l1i, machine.outer.first().copied(), machine.outer.get(1).copied()];
        let caches = identity.caches.unwrap_or(caches);
        let mut cpuid = Self { identity, offered, clock_hz: machine.clock_hz, caches, components: [(0, 0); 8] };
        let xcr0 = cpuid.xcr0();
        for bit in (2..8).filter(|bit| xcr0 >> bit & 1 != 0) {
            let [size, offset, ..] = host::cpuid(0xd, bit);
            cpuid.components[bit as usize] = (size, offset);
        }
        cpuid
    }

    /// `eax`, `ebx`, `ecx` and `edx`. A leaf that the machine lacks is all zeros.
    pub fn query(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let subleaf = if matches!(leaf, 4 | 7 | 0xb | 0xd | 0x8000_001d) { subleaf } else { 0 };
        let mut answer = self.without_features(leaf, subleaf);
        for feature in self.offered.iter() {
            if let (at, under, register) = feature.word
                && (at, under) == (leaf, subleaf)
            {
                answer[register] |= 1 << feature.bit;
            }
        }
        answer
    }

    /// The components of register state that the program may use, as `xgetbv` gives them.
    pub fn xcr0(&self) -> u64 {
        self.offered.iter().fold(0b11, |state, feature| state | state_of(feature.name))
    }

    /// The described features that this computer lacks, and that the program is therefore not told of.
    pub fn withheld(&self) -> Vec<&'static str> {
        self.identity.features.iter().map(|feature| feature.name).filter(|name| !self.offered.has(name)).collect()
    }

    /// Whether the described machine has `feature`, whatever this computer has.
    pub fn describes(&self, feature: CpuidFeature) -> bool {
        self.identity.features.runs(feature)
    }

    /// The text of `/proc/cpuinfo`.
    pub fn cpuinfo(&self) -> String {
        let Identity { family, model, stepping, brand, .. } = &self.identity;
        let linux_name = |feature: &Feature| match feature.name {
            "sse3" => "pni",
            "lzcnt" => "abm",
            "prefetchw" => "3dnowprefetch",
            name => name,
        };
        let flags = self.offered.iter().map(linux_name).collect::<Vec<_>>().join(" ");
        let (vendor, megahertz, line) = (self.vendor(), self.clock_hz as f64 / 1e6, self.line());
        let kilobytes = self.caches.iter().flatten().last().map_or(0, |cache| cache.size >> 10);
        format!(
            "processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
             model name\t: {brand}\nstepping\t: {stepping}\ncpu MHz\t\t: {megahertz:.3}\ncache size\t: {kilobytes} KB\n\
             physical id\t: 0\nsiblings\t: 1\ncore id\t\t: 0\ncpu cores\t: 1\napicid\t\t: 0\ninitial apicid\t: 0\n\
             fpu\t\t: yes\nfpu_exception\t: yes\ncpuid level\t: {LAST_LEAF}\nwp\t\t: yes\n\
             flags\t\t: {flags} constant_tsc nonstop_tsc\nbugs\t\t:\nbogomips\t: {:.2}\nclflush size\t: {line}\n\
             cache_alignment\t: {line}\naddress sizes\t: {ADDRESS_BITS} bits physical, {ADDRESS_BITS} bits virtual\n\
             power management:\n\n",
            megahertz * 2.0
        )
    }

    fn without_features(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        const KERNEL_SAVES_STATE: u32 = 1 << 27;
        const HAS_NEIGHBOURS: u32 = 1 << 28;
        const CACHES_ARE_IN_LEAF_4: u32 = 0xff01;
        const TOPOLOGY_LEAVES: u32 = 1 << 22;
        const INVARIANT_TSC: u32 = 1 << 8;
        let is_amd = self.identity.vendor == Vendor::Amd;
        let [vendor_b, vendor_d, vendor_c, _] = words(self.vendor(), 0);
        let [l1d, l1i, l2, l3] = self.caches;
        let cores = 1 + self.identity.neighbours;
        match (leaf, subleaf) {
            (0, _) => [LAST_LEAF, vendor_b, vendor_c, vendor_d],
            (1, _) => {
                let saves = if self.offered.has("xsave") { KERNEL_SAVES_STATE } else { 0 };
                [self.signature(), cores << 16 | (self.line() / 8) << 8, saves, HAS_NEIGHBOURS * u32::from(cores > 1)]
            }
            (2, _) if !is_amd => [CACHES_ARE_IN_LEAF_4, 0, 0, 0],
            (4, _) if !is_amd => self.cache_leaf(subleaf),
            (7, 0) => [1, 0, 0, 0],
            // One thread in the core, then the cores in the package.
            (0xb, 0) => [0, 1, 1 << 8, 0],
            (0xb, 1) => [cores.ilog2(), cores, 2 << 8 | 1, 0],
            (0xb, _) => [0, 0, subleaf & 0xff, 0],
            (0xd, _) if self.offered.has("xsave") => self.state_leaf(subleaf),
            (EXTENDED, _) if is_amd => [LAST_EXTENDED_LEAF, vendor_b, vendor_c, vendor_d],
            (EXTENDED, _) => [0x8000_0008, 0, 0, 0],
            (0x8000_0001, _) if is_amd => [self.signature(), 0, TOPOLOGY_LEAVES, 0],
            (0x8000_0002..=0x8000_0004, _) => words(&self.identity.brand, (leaf - 0x8000_0002) as usize * 16),
            (0x8000_0005, _) if is_amd => [0, 0, first_level_summary(l1d), first_level_summary(l1i)],
            (0x8000_0006, _) => [0, 0, outer_summary(l2, 10, 16), outer_summary(l3.filter(|_| is_amd), 19, 18)],
            (0x8000_0007, _) => [0, 0, 0, INVARIANT_TSC],
            (0x8000_0008, _) => [ADDRESS_BITS << 8 | ADDRESS_BITS, 0, 0, 0],
            (0x8000_001d, _) if is_amd => self.cache_leaf(subleaf),
            _ => [0; 4],
        }
    }

    fn vendor(&self) -> &'static str {
        match self.identity.vendor {
            Vendor::Amd => "AuthenticAMD",
            Vendor::Intel => "GenuineIntel",
        }
    }

    fn signature(&self) -> u32 {
        let Identity { family, model, stepping, .. } = self.identity;
        family.saturating_sub(15) << 20 | (model >> 4) << 16 | family.min(15) << 8 | (model & 15) << 4 | stepping
    }

    fn line(&self) -> u32 {
        self.caches.iter().flatten().next().map_or(64, |cache| cache.line)
    }

    /// The geometry of the machine's `index`th cache, in the form that both vendors share.
    fn cache_leaf(&self, index: u32) -> [u32; 4] {
        const SELF_INITIALISING: u32 = 1 << 8;
        const INCLUSIVE: u32 = 1 << 1;
        const KINDS_AND_LEVELS: [(u32, u32); 4] = [(1, 1), (2, 1), (3, 2), (3, 3)];
        let mut present = self.caches.iter().zip(KINDS_AND_LEVELS).filter_map(|(cache, role)| Some(((*cache)?, role)));
        present.nth(index as usize).map_or([0; 4], |(cache, (kind, level))| {
            let sets = (cache.size / u64::from(cache.ways * cache.line)) as u32;
            let sharers = if level == 3 { self.identity.neighbours } else { 0 };
            [
                sharers << 14 | SELF_INITIALISING | level << 5 | kind,
                (cache.ways - 1) << 22 | (cache.line - 1),
                sets - 1,
                INCLUSIVE * u32::from(sharers > 0),
            ]
        })
    }

    fn state_leaf(&self, subleaf: u32) -> [u32; 4] {
        let standard = self.components.iter().map(|(size, offset)| size + offset).fold(LEGACY_AREA, u32::max);
        let compact = LEGACY_AREA + self.components.iter().map(|(size, _)| size).sum::<u32>();
        match subleaf {
            0 => [self.xcr0() as u32, standard, standard, 0],
            1 => [0, compact, 0, 0],
            _ => self.components.get(subleaf as usize).map_or([0; 4], |&(size, offset)| [size, offset, 0, 0]),
        }
    }
}

/// Sixteen bytes of `text` from `start`, padded with zeros.
fn words(text: &str, start: usize) -> [u32; 4] {
    let byte = |at: usize| text.as_bytes().get(start + at).copied().unwrap_or(0);
    std::array::from_fn(|word| u32::from_le_bytes(std::array::from_fn(|at| byte(word * 4 + at))))
}

fn first_level_summary(cache: Option<Cache>) -> u32 {
    cache
        .map_or(0, |cache| ((cache.size >> 10).min(255) as u32) << 24 | cache.ways << 16 | 1 << 8 | cache.line.min(128))
}

/// The size is in units of `1 << unit` bytes from bit `shift` up, and the ways are the nearest that have a code.
fn outer_summary(cache: Option<Cache>, unit: u32, shift: u32) -> u32 {
    const WAY_CODES: [(u32, u32); 8] = [(64, 13), (48, 12), (32, 11), (16, 8), (8, 6), (4, 4), (2, 2), (1, 1)];
    cache.map_or(0, |cache| {
        let ways = WAY_CODES.iter().find(|(ways, _)| cache.ways >= *ways).map_or(0, |&(_, code)| code);
        let size = (cache.size >> unit).clamp(1, u64::from(u32::MAX >> shift)) as u32;
        size << shift | ways << 12 | 1 << 8 | cache.line.min(128)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(cpuid: &Cpuid) -> Vec<[u32; 4]> {
        let leaves = (0..0x30).chain(0x4000_0000..0x4000_0010).chain(EXTENDED..EXTENDED + 0x30);
        leaves.flat_map(|leaf| [0, 1, 2, 3, 4, 5, 9, 63, u32::MAX].map(|subleaf| cpuid.query(leaf, subleaf))).collect()
    }

    #[test]
    fn a_richer_host_changes_no_answer() {
        let zen3 = Machine::load("zen3", &[]).unwrap();
        let exact = Cpuid::on_host(&zen3, zen3.identity.features);
        let richer = Cpuid::on_host(&zen3, Features::such_that(|_, _| true));
        assert_eq!((answers(&exact), exact.cpuinfo()), (answers(&richer), richer.cpuinfo()));
        assert!(exact.withheld().is_empty());
    }

    #[test]
    fn a_poorer_host_is_reported_unless_it_only_lacks_a_hint() {
        let skylake = Machine::load("skylake", &[]).unwrap();
        let cpuid =
            Cpuid::on_host(&skylake, Features::such_that(|feature, _| !["avx512f", "erms"].contains(&feature.name)));
        assert_eq!(cpuid.withheld(), ["avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl"]);
        assert_eq!(cpuid.xcr0(), 7);
    }
}
