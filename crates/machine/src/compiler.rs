//! What a description tells a compiler.

use toml_edit::Value;

use crate::cpuid::{FEATURES, Offer, Vendor};
use crate::settings::Settings;
use crate::{Cpuid, Machine};

/// A description is data, so it may steer the code that a compiler makes, but not have it run or write anything.
const STEERING: [&str; 7] = ["-m", "-f", "-O", "-D", "-U", "-std=", "--param="];
const REACHING_OUT: [&str; 12] = [
    "-fplugin",
    "-fuse-ld",
    "-fmodule",
    "-fdump",
    "-fopt-info",
    "-fprofile",
    "-fauto-profile",
    "-fdeps",
    "-fdiagnostics",
    "-fcompare-debug",
    "-foffload",
    "-fltrans",
];

/// How to compile for a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Compiler {
    /// The description's own.
    pub flags: Vec<String>,
    /// The letters of a RISC-V core, such as `imc`. It has atomics and floating point if the description times them.
    pub extensions: String,
}

impl Compiler {
    pub(crate) fn read(s: &mut Settings) -> Self {
        let classes = s.names_in("ops");
        let times = |wanted: fn(&str) -> bool| classes.iter().any(|class| wanted(class));
        let letters = [
            ('i', true),
            ('m', true),
            ('a', times(|class| class == "atomic")),
            ('f', times(|class| class.starts_with("float_"))),
            ('d', times(|class| class.starts_with("float_") && class.ends_with("64"))),
            ('c', true),
        ];
        let expected = || {
            let starts = STEERING.join(", ");
            format!("GCC flags that begin with {starts} and name no file or plugin; give others with --cflags")
        };
        let flags = s.optional("compiler.flags", |s, key| s.get(key, expected, flags)).flatten().unwrap_or_default();
        Self { flags, extensions: letters.into_iter().filter_map(|(letter, has)| has.then_some(letter)).collect() }
    }
}

/// A list, or one string with spaces between them.
fn flags(value: &Value) -> Option<Vec<String>> {
    let flags: Vec<String> = match value.as_array() {
        Some(list) => list.iter().map(|flag| flag.as_str().map(String::from)).collect::<Option<_>>()?,
        None => value.as_str()?.split_whitespace().map(String::from).collect(),
    };
    let only_steers = |flag: &String| {
        let begins = |starts: &[&str]| starts.iter().any(|start| flag.starts_with(start));
        // A bare `-D` would take the next word, and only a macro's value has a use for a slash.
        let is_whole = !["-D", "-U"].contains(&&**flag) && (flag.starts_with("-D") || !flag.contains('/'));
        begins(&STEERING) && !begins(&REACHING_OUT) && is_whole
    };
    flags.iter().all(only_steers).then_some(flags)
}

impl Machine {
    /// GCC's flags for an x86-64 machine: its tuning, and those of its features that this computer can run.
    pub fn x86_compiler_flags(&self) -> Vec<String> {
        let identity = &self.identity;
        let tuning = match (identity.vendor, identity.family, identity.model) {
            (Vendor::Amd, 23, _) => "znver2",
            (Vendor::Amd, 25.., _) => "znver3",
            (Vendor::Intel, 6, 85) => "skylake-avx512",
            _ => "generic",
        };
        let withheld = Cpuid::new(self).withheld();
        let has = |name: &str| identity.features.has(name) && !withheld.contains(&name);
        let is_within = |offer: Offer, level: u32| matches!(offer, Offer::Level(from) if from <= level);
        let is_whole = |level: &u32| FEATURES.iter().all(|it| !is_within(it.offer, *level) || has(it.name));
        let level = (2..=4).take_while(is_whole).last().unwrap_or(1);
        let base = if level == 1 { "-march=x86-64".to_owned() } else { format!("-march=x86-64-v{level}") };
        let others = FEATURES.iter().filter(|it| has(it.name) && !is_within(it.offer, level));
        let on = others.filter_map(|it| switch(it.name)).map(|name| format!("-m{name}"));
        // To GCC, later features imply this one.
        let off = (!has("popcnt")).then(|| "-mno-popcnt".to_owned());
        [base, format!("-mtune={tuning}")].into_iter().chain(on).chain(off).collect()
    }
}

/// GCC's name for a feature, if GCC 12 has one.
fn switch(feature: &str) -> Option<String> {
    Some(match feature {
        "rdtscp" | "avx_ifma" | "erms" | "fsrm" => return None,
        "sse4_1" | "sse4_2" => feature.replace('_', "."),
        "lahf_lm" => "sahf".into(),
        "bmi1" => "bmi".into(),
        "pclmulqdq" => "pclmul".into(),
        "sha_ni" => "sha".into(),
        "prefetchw" => "prfchw".into(),
        "rdrand" => "rdrnd".into(),
        _ => feature.replace('_', ""),
    })
}
