//! The shipped machine that is most like this computer, under this computer's name.

use super::{EXTENDED, FEATURES, Features, Offer, Vendor, host};
use crate::schema::MAX_BRAND;
use crate::{Error, Machine};

impl Machine {
    /// The nearest shipped x86-64 machine, with the name, features and caches that this computer reports.
    pub fn like_host() -> Result<Self, Error> {
        let (vendor, family, model, stepping) = signature();
        let shipped: Vec<Self> = Self::shipped_names().map(|name| Self::load(name, &[])).collect::<Result<_, _>>()?;
        let distance = |machine: &&Self| {
            let identity = &machine.identity;
            (identity.vendor != vendor, identity.family.abs_diff(family), identity.model.abs_diff(model))
        };
        let isa = whyslow_isa::Isa::X86_64;
        let nearest = shipped.iter().filter(|machine| machine.isa == isa).min_by_key(distance);
        let name = &nearest.ok_or(Error::NoDefault(isa))?.name;

        let mut overrides = vec![
            format!("cpu.vendor={}", if vendor == Vendor::Amd { "amd" } else { "intel" }),
            format!("cpu.family={family}"),
            format!("cpu.model={model}"),
            format!("cpu.stepping={stepping}"),
            format!("cpu.brand={:?}", brand()),
            "cpu.level=1".into(),
            "features=absent".into(),
        ];
        let present = Features::of_host();
        let optional = FEATURES.iter().filter(|feature| !matches!(feature.offer, Offer::Level(1) | Offer::Never));
        let present = optional.filter(|feature| present.has(feature.name));
        overrides.extend(present.map(|feature| format!("features.{}=true", feature.name)));
        overrides.extend(caches(vendor));
        Self::load(name, &overrides)
    }
}

fn text(words: impl IntoIterator<Item = u32>) -> String {
    words.into_iter().flat_map(u32::to_le_bytes).filter(|byte| matches!(byte, b' '..=b'~')).map(char::from).collect()
}

/// The vendor, family, model and stepping. Other makers' processors describe themselves as one of these two does.
fn signature() -> (Vendor, u32, u32, u32) {
    let [_, b, c, d] = host::cpuid(0, 0);
    let is_amd = matches!(text([b, d, c]).as_str(), "AuthenticAMD" | "HygonGenuine");
    let field = |shift: u32, bits: u32| host::cpuid(1, 0)[0] >> shift & ((1 << bits) - 1);
    let family = (field(8, 4) + field(20, 8)).max(6);
    (if is_amd { Vendor::Amd } else { Vendor::Intel }, family, field(16, 4) << 4 | field(4, 4), field(0, 4))
}

fn brand() -> String {
    text((2..=4).flat_map(|leaf| host::cpuid(EXTENDED + leaf, 0))).trim().chars().take(MAX_BRAND).collect()
}

/// The overrides for each cache that the processor lists.
fn caches(vendor: Vendor) -> Vec<String> {
    let leaf = if vendor == Vendor::Amd { 0x8000_001d } else { 4 };
    let answers = (0..8).map(|index| host::cpuid(leaf, index)).take_while(|answer| answer[0] & 31 != 0);
    let overrides = |[role, shape, sets, _]: [u32; 4]| {
        let name = match (role >> 5 & 7, role & 31) {
            (1, 1) => "l1d",
            (1, 2) => "l1i",
            (2, _) => "l2",
            (3, _) => "l3",
            _ => return None,
        };
        let ways = u64::from(shape >> 22) + 1;
        let lines = ways * u64::from((shape >> 12 & 0x3ff) + 1) * (u64::from(sets) + 1);
        // A cache in slices has any number of sets, so ways make up the difference from a power of two.
        let sets = (lines / ways).next_power_of_two().max(lines.div_ceil(16).next_power_of_two());
        let ways = (lines + sets / 2) / sets;
        Some([format!("{name}.size={}K", (ways * sets * 64) >> 10), format!("{name}.ways={ways}")])
    };
    answers.filter_map(overrides).flatten().collect()
}
