//! The x86-64 features that a description can name, and where `cpuid` reports each.

use std::sync::LazyLock;

use iced_x86::CpuidFeature::{self, *};

use super::host;

/// A register of a leaf and subleaf, by its place in `eax`, `ebx`, `ecx`, `edx`.
pub(super) type Word = (u32, u32, usize);

const BASIC_C: Word = (1, 0, 2);
const BASIC_D: Word = (1, 0, 3);
const MORE_B: Word = (7, 0, 1);
const MORE_C: Word = (7, 0, 2);
const MORE_D: Word = (7, 0, 3);
const NEWEST_A: Word = (7, 1, 0);
const SAVE_A: Word = (0xd, 1, 0);
const AMD_C: Word = (0x8000_0001, 0, 2);
const AMD_D: Word = (0x8000_0001, 0, 3);
const AMD_MORE_B: Word = (0x8000_0008, 0, 1);

/// When a machine has a feature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    /// Unless the description says otherwise, from this level of the x86-64 ABI on. Level 1 cannot be taken away.
    Level(u32),
    OnRequest,
    /// On request. It only tells programs what is fast, so the host need not have it.
    Hint,
    /// Its results would not repeat, or translated code cannot use it.
    Never,
}

use Offer::{Hint, Level, Never, OnRequest};

pub(crate) struct Feature {
    /// As in Linux's `/proc/cpuinfo`.
    pub name: &'static str,
    pub(super) word: Word,
    pub(super) bit: u32,
    pub offer: Offer,
    /// An earlier feature that it builds on.
    pub needs: Option<&'static str>,
    decoded_as: Option<CpuidFeature>,
}

const fn flag(name: &'static str, word: Word, bit: u32, offer: Offer) -> Feature {
    Feature { name, word, bit, offer, needs: None, decoded_as: None }
}

const fn feature(name: &'static str, decoded_as: CpuidFeature, word: Word, bit: u32, offer: Offer) -> Feature {
    Feature { decoded_as: Some(decoded_as), ..flag(name, word, bit, offer) }
}

impl Feature {
    const fn on(self, needs: &'static str) -> Self {
        Self { needs: Some(needs), ..self }
    }
}

pub(crate) const FEATURES: &[Feature] = &[
    feature("fpu", FPU, BASIC_D, 0, Level(1)),
    feature("tsc", TSC, BASIC_D, 4, Level(1)),
    feature("cx8", CX8, BASIC_D, 8, Level(1)),
    feature("cmov", CMOV, BASIC_D, 15, Level(1)),
    feature("clflush", CLFSH, BASIC_D, 19, Level(1)),
    feature("mmx", MMX, BASIC_D, 23, Level(1)),
    feature("fxsr", FXSR, BASIC_D, 24, Level(1)),
    feature("sse", SSE, BASIC_D, 25, Level(1)),
    feature("sse2", SSE2, BASIC_D, 26, Level(1)),
    feature("syscall", SYSCALL, AMD_D, 11, Level(1)),
    feature("lm", X64, AMD_D, 29, Level(1)),
    feature("sse3", SSE3, BASIC_C, 0, Level(2)),
    feature("ssse3", SSSE3, BASIC_C, 9, Level(2)).on("sse3"),
    feature("sse4_1", SSE4_1, BASIC_C, 19, Level(2)).on("ssse3"),
    feature("sse4_2", SSE4_2, BASIC_C, 20, Level(2)).on("sse4_1"),
    feature("cx16", CMPXCHG16B, BASIC_C, 13, Level(2)),
    feature("popcnt", POPCNT, BASIC_C, 23, Level(2)),
    flag("lahf_lm", AMD_C, 0, Level(2)),
    feature("xsave", XSAVE, BASIC_C, 26, Level(3)),
    feature("avx", AVX, BASIC_C, 28, Level(3)).on("xsave"),
    feature("avx2", AVX2, MORE_B, 5, Level(3)).on("avx"),
    feature("fma", FMA, BASIC_C, 12, Level(3)).on("avx"),
    feature("f16c", F16C, BASIC_C, 29, Level(3)).on("avx"),
    feature("bmi1", BMI1, MORE_B, 3, Level(3)),
    feature("bmi2", BMI2, MORE_B, 8, Level(3)),
    feature("lzcnt", LZCNT, AMD_C, 5, Level(3)),
    feature("movbe", MOVBE, BASIC_C, 22, Level(3)),
    feature("avx512f", AVX512F, MORE_B, 16, Level(4)).on("avx2"),
    feature("avx512dq", AVX512DQ, MORE_B, 17, Level(4)).on("avx512f"),
    feature("avx512cd", AVX512CD, MORE_B, 28, Level(4)).on("avx512f"),
    feature("avx512bw", AVX512BW, MORE_B, 30, Level(4)).on("avx512f"),
    feature("avx512vl", AVX512VL, MORE_B, 31, Level(4)).on("avx512f"),
    feature("avx512ifma", AVX512_IFMA, MORE_B, 21, OnRequest).on("avx512f"),
    feature("avx512vbmi", AVX512_VBMI, MORE_C, 1, OnRequest).on("avx512bw"),
    feature("avx512_vbmi2", AVX512_VBMI2, MORE_C, 6, OnRequest).on("avx512bw"),
    feature("avx512_vnni", AVX512_VNNI, MORE_C, 11, OnRequest).on("avx512f"),
    feature("avx512_bitalg", AVX512_BITALG, MORE_C, 12, OnRequest).on("avx512bw"),
    feature("avx512_vpopcntdq", AVX512_VPOPCNTDQ, MORE_C, 14, OnRequest).on("avx512f"),
    feature("avx512_vp2intersect", AVX512_VP2INTERSECT, MORE_D, 8, OnRequest).on("avx512f"),
    feature("avx512_fp16", AVX512_FP16, MORE_D, 23, OnRequest).on("avx512bw"),
    feature("avx512_bf16", AVX512_BF16, NEWEST_A, 5, OnRequest).on("avx512bw"),
    feature("avx_vnni", AVX_VNNI, NEWEST_A, 4, OnRequest).on("avx2"),
    feature("avx_ifma", AVX_IFMA, NEWEST_A, 23, OnRequest).on("avx2"),
    feature("aes", AES, BASIC_C, 25, OnRequest),
    feature("pclmulqdq", PCLMULQDQ, BASIC_C, 1, OnRequest),
    feature("vaes", VAES, MORE_C, 9, OnRequest).on("avx"),
    feature("vpclmulqdq", VPCLMULQDQ, MORE_C, 10, OnRequest).on("avx"),
    feature("sha_ni", SHA, MORE_B, 29, OnRequest),
    feature("gfni", GFNI, MORE_C, 8, OnRequest),
    feature("adx", ADX, MORE_B, 19, OnRequest),
    feature("sse4a", SSE4A, AMD_C, 6, OnRequest),
    feature("prefetchw", PREFETCHW, AMD_C, 8, OnRequest),
    feature("clflushopt", CLFLUSHOPT, MORE_B, 23, OnRequest),
    feature("clwb", CLWB, MORE_B, 24, OnRequest),
    feature("movdiri", MOVDIRI, MORE_C, 27, OnRequest),
    feature("serialize", SERIALIZE, MORE_D, 14, OnRequest),
    feature("xsaveopt", XSAVEOPT, SAVE_A, 0, OnRequest).on("xsave"),
    feature("xsavec", XSAVEC, SAVE_A, 1, OnRequest).on("xsave"),
    feature("fsgsbase", FSGSBASE, MORE_B, 0, OnRequest),
    feature("rdrand", RDRAND, BASIC_C, 30, OnRequest),
    feature("rdseed", RDSEED, MORE_B, 18, OnRequest),
    feature("rdtscp", RDTSCP, AMD_D, 27, OnRequest),
    feature("rdpid", RDPID, MORE_C, 22, OnRequest),
    flag("erms", MORE_B, 9, Hint),
    flag("fsrm", MORE_D, 4, Hint),
    feature("hle", HLE, MORE_B, 4, Never),
    feature("rtm", RTM, MORE_B, 11, Never),
    feature("pku", PKU, MORE_C, 4, Never),
    feature("waitpkg", WAITPKG, MORE_C, 5, Never),
    flag("shstk", MORE_C, 7, Never),
    flag("ibt", MORE_D, 20, Never),
    feature("movdir64b", MOVDIR64B, MORE_C, 28, Never),
    feature("amx_bf16", AMX_BF16, MORE_D, 22, Never),
    feature("amx_tile", AMX_TILE, MORE_D, 24, Never),
    feature("amx_int8", AMX_INT8, MORE_D, 25, Never),
    feature("monitor", MONITOR, BASIC_C, 3, Never),
    feature("mwaitx", MONITORX, AMD_C, 29, Never),
    feature("xop", XOP, AMD_C, 11, Never),
    feature("fma4", FMA4, AMD_C, 16, Never),
    feature("tbm", TBM, AMD_C, 21, Never),
    feature("clzero", CLZERO, AMD_MORE_B, 0, Never),
    feature("rdpru", RDPRU, AMD_MORE_B, 4, Never),
];

/// What every x86-64 core runs, if only as a no-operation.
#[rustfmt::skip]
const UNIVERSAL: [CpuidFeature; 15] = [
    INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, FPU287, FPU387, CPUID, MULTIBYTENOP, PAUSE, CET_IBT, CET_SS, MPX,
    CLDEMOTE, PREFETCHITI,
];

/// A bit for each of `FEATURES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features(u128);

const _: () = assert!(FEATURES.len() <= u128::BITS as usize);

impl Features {
    /// Those for which `has` holds. It is also given the ones found so far.
    pub fn such_that(mut has: impl FnMut(&'static Feature, Self) -> bool) -> Self {
        FEATURES.iter().zip(0..).fold(Self(0), |set, (feature, at)| Self(set.0 | u128::from(has(feature, set)) << at))
    }

    /// What this computer and its kernel can run.
    pub(super) fn of_host() -> Self {
        static HOST: LazyLock<Features> = LazyLock::new(|| {
            // Each query traps in a virtual machine, so none is made twice.
            let mut answers = std::collections::BTreeMap::new();
            Features::such_that(|feature, found| {
                let (leaf, subleaf, register) = feature.word;
                let answer = answers.entry((leaf, subleaf)).or_insert_with(|| host::cpuid(leaf, subleaf));
                let state = super::state_of(feature.name);
                answer[register] >> feature.bit & 1 != 0
                    && host::xcr0() & state == state
                    && feature.needs.is_none_or(|needed| found.has(needed))
            })
        });
        *HOST
    }

    pub fn iter(self) -> impl Iterator<Item = &'static Feature> {
        FEATURES.iter().zip(0..).filter(move |(_, at)| self.0 >> at & 1 != 0).map(|(feature, _)| feature)
    }

    pub fn has(self, name: &str) -> bool {
        self.iter().any(|feature| feature.name == name)
    }

    pub(super) fn runs(self, wanted: CpuidFeature) -> bool {
        UNIVERSAL.contains(&wanted) || self.iter().any(|feature| feature.decoded_as == Some(wanted))
    }
}
