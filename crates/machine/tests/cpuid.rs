//! What programs are told of a machine, as another library's parser reads it.
#![cfg(target_arch = "x86_64")]

use iced_x86::CpuidFeature;
use raw_cpuid::{CpuId, CpuIdReader, CpuIdResult};
use whyslow_machine::{Cpuid, Machine, host_has};

fn load(name: &str, overrides: &[&str]) -> Result<Cpuid, String> {
    let overrides: Vec<String> = overrides.iter().map(|&text| text.into()).collect();
    Machine::load(name, &overrides).map(|machine| Cpuid::new(&machine)).map_err(|error| error.to_string())
}

fn parsed(cpuid: Cpuid) -> CpuId<impl CpuIdReader> {
    CpuId::with_cpuid_fn(move |leaf, subleaf| {
        let [eax, ebx, ecx, edx] = cpuid.query(leaf, subleaf);
        CpuIdResult { eax, ebx, ecx, edx }
    })
}

#[test]
fn identity_caches_and_topology_come_from_the_description() {
    for (name, vendor, signature, outer) in [
        ("zen3", "AuthenticAMD", (25, 33), [(2, 512, 8), (3, 32 << 10, 16)]),
        ("skylake", "GenuineIntel", (6, 85), [(2, 1024, 16), (3, 22 << 10, 11)]),
    ] {
        let cpu = parsed(load(name, &["l1d.size=48K", "l1d.ways=12", "cpu.brand=My core"]).unwrap());
        let basics = cpu.get_feature_info().unwrap();
        assert_eq!(cpu.get_vendor_info().unwrap().as_str(), vendor);
        assert_eq!(cpu.get_processor_brand_string().unwrap().as_str(), "My core");
        assert_eq!((basics.family_id(), basics.model_id()), signature);
        assert_eq!((basics.initial_local_apic_id(), basics.cflush_cache_line_size()), (0, 8));
        assert!(basics.has_sse2() && !basics.has_htt() && !basics.has_hypervisor() && !basics.has_monitor_mwait());
        let caches = cpu.get_cache_parameters().unwrap().map(|cache| {
            let bytes = cache.sets() * cache.associativity() * cache.coherency_line_size();
            (cache.level(), bytes >> 10, cache.associativity())
        });
        assert_eq!(caches.collect::<Vec<_>>(), [[(1, 48, 12), (1, 32, 8)], outer].concat());
        assert_eq!(usize::from(cpu.get_l2_l3_cache_and_tlb_info().unwrap().l2cache_size()), outer[0].1);
        assert_eq!(
            cpu.get_extended_topology_info().unwrap().map(|level| level.processors()).collect::<Vec<_>>(),
            [1, 1]
        );
    }
    let amd = parsed(load("zen3", &[]).unwrap());
    assert_eq!(amd.get_l1_cache_and_tlb_info().unwrap().dcache_size(), 32);
    assert_eq!(amd.get_l2_l3_cache_and_tlb_info().unwrap().l3cache_size(), 64, "in halves of a megabyte");
}

#[test]
fn the_host_has_what_the_standard_library_finds() {
    macro_rules! agree {
        ($($name:tt $feature:ident),*) => {
            $(assert_eq!(host_has(CpuidFeature::$feature), is_x86_feature_detected!($name), $name);)*
        };
    }
    agree!(
        "sse3" SSE3, "ssse3" SSSE3, "sse4.1" SSE4_1, "sse4.2" SSE4_2, "sse4a" SSE4A, "popcnt" POPCNT, "lzcnt" LZCNT,
        "cmpxchg16b" CMPXCHG16B, "movbe" MOVBE, "bmi1" BMI1, "bmi2" BMI2, "adx" ADX, "tbm" TBM, "aes" AES, "sha" SHA,
        "pclmulqdq" PCLMULQDQ, "vaes" VAES, "vpclmulqdq" VPCLMULQDQ, "gfni" GFNI, "avx" AVX, "avx2" AVX2, "fma" FMA,
        "f16c" F16C, "avx512f" AVX512F, "avx512bw" AVX512BW, "avx512cd" AVX512CD, "avx512dq" AVX512DQ,
        "avx512vl" AVX512VL, "avx512vbmi" AVX512_VBMI, "avx512vnni" AVX512_VNNI, "avx512fp16" AVX512_FP16,
        "avxvnni" AVX_VNNI, "xsavec" XSAVEC, "xsaveopt" XSAVEOPT, "rdrand" RDRAND, "rdseed" RDSEED, "rtm" RTM
    );
}

#[test]
fn features_are_those_described_that_the_host_has() {
    let has_avx512 = |cpuid: Cpuid| parsed(cpuid).get_extended_feature_info().unwrap().has_avx512bw();
    assert!(!has_avx512(load("zen3", &[]).unwrap()));
    let wider = load("zen3", &["features.avx512=true", "features.avx512vbmi=true"]).unwrap();
    let can_run = host_has(CpuidFeature::AVX512BW);
    assert!(wider.describes(CpuidFeature::AVX512BW) && wider.describes(CpuidFeature::AVX512_VBMI));
    assert_eq!((wider.withheld().contains(&"avx512bw"), wider.cpuinfo().contains(" avx512bw ")), (!can_run, can_run));
    assert_eq!(has_avx512(wider), can_run);

    let narrower = load("skylake", &["features.avx=false"]).unwrap();
    assert!([CpuidFeature::AVX2, CpuidFeature::FMA, CpuidFeature::AVX512VL].iter().all(|&on| !narrower.describes(on)));
    assert!(narrower.describes(CpuidFeature::BMI2));
    assert_eq!((narrower.xcr0(), narrower.query(0xd, 0)), (3, [3, 576, 576, 0]));
}

#[test]
fn a_feature_that_cannot_be_had_is_told_why() {
    for (assignment, expected) in [
        ("features.rtm=true", "cannot run it repeatably"),
        ("features.sse2=false", "every x86-64 program relies on it"),
        ("features.avx512_vnni=true", "unless `features.avx512` is true as well"),
        ("features.sha=true", "the nearest valid key is `features.sha_ni`"),
        ("features.avx512=yes", "must be true or false"),
        ("cpu.brand=é", "at most 47 ASCII characters"),
    ] {
        let message = load("zen3", &[assignment]).unwrap_err();
        assert!(message.starts_with(&format!("--set {assignment}: ")) && message.contains(expected), "{message}");
    }
    for (name, assignment) in [("rocket", "features.avx=true"), ("zen3", "isa=rv64")] {
        assert!(load(name, &[assignment]).unwrap_err().contains("unless `isa` is \"x86-64\""), "{name}");
    }
    assert!(load("zen3", &["isa=X86_64"]).is_ok());
}

#[test]
fn a_lower_level_takes_away_what_builds_on_it() {
    let old = load("zen3", &["cpu.level=2"]).unwrap();
    assert!(old.describes(CpuidFeature::SSE4_2) && old.describes(CpuidFeature::AES));
    assert!(!old.describes(CpuidFeature::AVX) && !old.describes(CpuidFeature::VAES));
    assert!(!parsed(old).get_feature_info().unwrap().has_oxsave());
}
