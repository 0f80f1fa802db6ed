//! What this computer says of itself. One that is not x86-64 has no features.

#[cfg(target_arch = "x86_64")]
pub(super) fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    // Intel answers a leaf that it lacks with its highest one.
    if leaf > __cpuid(leaf & 0x8000_0000).eax {
        return [0; 4];
    }
    let answer = __cpuid_count(leaf, subleaf);
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

/// The components of register state that the kernel keeps.
#[cfg(target_arch = "x86_64")]
pub(super) fn xcr0() -> u64 {
    // SAFETY: `xgetbv` exists wherever the kernel has enabled `xsave`.
    if is_x86_feature_detected!("xsave") { unsafe { std::arch::x86_64::_xgetbv(0) } } else { 0 }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn cpuid(_leaf: u32, _subleaf: u32) -> [u32; 4] {
    [0; 4]
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn xcr0() -> u64 {
    0
}
