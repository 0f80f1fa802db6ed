//! The keys that `cpuid` reports.

use toml_edit::Value;

use crate::Origin;
use crate::cpuid::{FEATURES, Feature, Features, Identity, Offer, Vendor};
use crate::settings::Settings;

/// What fits in the three leaves with its terminator.
pub(crate) const MAX_BRAND: usize = 47;
/// It stands for the five parts of AVX-512 that level 4 has.
const AVX512: &str = "features.avx512";

pub(super) const TABLES: [&str; 2] = ["cpu", "features"];

pub(super) fn identity(s: &mut Settings) -> Identity {
    let is_brand = |text: &&str| text.len() <= MAX_BRAND && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let brand = |s: &mut Settings, key: &str| {
        let expected = || format!("at most {MAX_BRAND} ASCII characters in quotes");
        s.get(key, expected, |value| value.as_str().filter(is_brand).map(String::from))
    };
    Identity {
        vendor: s.choice("cpu.vendor", &[("amd", Vendor::Amd), ("intel", Vendor::Intel)]),
        family: s.number("cpu.family", 6..=270),
        model: s.number("cpu.model", 0..=255),
        stepping: s.number_or("cpu.stepping", 0..=15, 0),
        brand: s.optional("cpu.brand", brand).flatten().unwrap_or_else(|| "whyslow".into()),
        features: features(s),
        caches: None,
        neighbours: 0,
    }
}

fn features(s: &mut Settings) -> Features {
    let level = s.number_or("cpu.level", 1..=4, 1);
    let avx512 = asked(s, AVX512);
    Features::such_that(|feature, found| {
        let key = format!("features.{}", feature.name);
        let (key, asked) = match asked(s, &key) {
            None if feature.offer == Offer::Level(4) => (AVX512, avx512),
            own => (key.as_str(), own),
        };
        let missing = feature.needs.filter(|needed| !found.has(needed));
        match (asked, feature.offer, missing) {
            (Some(false), Offer::Level(1), _) => s.reject(key, &[], "true, as every x86-64 program relies on it"),
            (Some(true), Offer::Never, _) => s.reject(key, &[], "false, as whyslow cannot run it repeatably"),
            // In a file it just goes with what it builds on, so that one override can take away AVX.
            (Some(true), _, Some(needed)) if matches!(s.latest_origin(&[key]), Origin::Override(_)) => {
                s.reject(key, &[], &format!("false, unless `{}` is true as well", switch_for(needed)));
            }
            _ => {}
        }
        missing.is_none() && asked.unwrap_or(matches!(feature.offer, Offer::Level(from) if from <= level))
    })
}

fn asked(s: &mut Settings, key: &str) -> Option<bool> {
    s.optional(key, |s, key| s.get(key, || "true or false".into(), Value::as_bool)).flatten()
}

fn switch_for(name: &str) -> String {
    let is_in_group = |feature: &Feature| feature.name == name && feature.offer == Offer::Level(4);
    if FEATURES.iter().any(is_in_group) { AVX512.into() } else { format!("features.{name}") }
}
