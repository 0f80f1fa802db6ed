//! The keys that `cpuid` reports.

use toml_edit::Value;
use whyslow_isa::Isa;

use crate::cpuid::{FEATURES, Feature, Features, Identity, Offer, Vendor};
use crate::settings::Settings;

/// What fits in the three leaves with its terminator.
pub(crate) const MAX_BRAND: usize = 47;
/// It stands for the five parts of AVX-512 that level 4 has.
const AVX512: &str = "features.avx512";

pub(super) fn identity(s: &mut Settings, isa: Isa) -> Identity {
    if isa != Isa::X86_64 {
        let misplaced = ["cpu", "features"].into_iter().find(|table| s.has(table));
        let Some(table) = misplaced else { return Identity::default() };
        s.reject(table, &["isa"], "absent unless `isa` is \"x86-64\"");
    }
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
    }
}

fn features(s: &mut Settings) -> Features {
    let level = s.number_or("cpu.level", 1..=4, 1);
    let avx512 = asked(s, AVX512);
    // Turning a feature off takes with it whatever builds on it.
    let mut turned_off: Vec<&str> = Vec::new();
    Features::such_that(|feature, found| {
        let key = format!("features.{}", feature.name);
        let own = asked(s, &key);
        let asked = own.or(avx512.filter(|_| feature.offer == Offer::Level(4)));
        if asked == Some(false) || feature.needs.is_some_and(|needed| turned_off.contains(&needed)) {
            turned_off.push(feature.name);
            if feature.offer == Offer::Level(1) {
                s.reject(&key, &[], "true, as every x86-64 program relies on it");
            }
            return false;
        }
        if asked.is_some() && feature.offer == Offer::Never {
            s.reject(&key, &[], "false, as whyslow cannot run it repeatably");
        }
        let wanted = asked.is_some() || matches!(feature.offer, Offer::Level(from) if from <= level);
        let missing = feature.needs.filter(|needed| !found.has(needed));
        if let Some(needed) = missing.filter(|_| wanted) {
            let expected = format!("false, unless `{}` is true as well", switch_for(needed));
            s.reject(if own.is_some() { &key } else { AVX512 }, &["cpu.level"], &expected);
        }
        wanted && missing.is_none()
    })
}

fn asked(s: &mut Settings, key: &str) -> Option<bool> {
    s.optional(key, |s, key| s.get(key, || "true or false".into(), Value::as_bool)).flatten()
}

fn switch_for(name: &str) -> String {
    let is_in_group = |feature: &Feature| feature.name == name && feature.offer == Offer::Level(4);
    if FEATURES.iter().any(is_in_group) { AVX512.into() } else { format!("features.{name}") }
}
