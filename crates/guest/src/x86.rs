//! The state of one x86-64 thread.

use std::ops::Range;
use std::sync::LazyLock;

/// The registers that user code sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    /// In the order of their encodings: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, then r8 to r15.
    pub gpr: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    pub extended: Box<Extended>,
}

impl Default for Registers {
    fn default() -> Self {
        /// Interrupts enabled, and the bit that is always set.
        const INITIAL_FLAGS: u64 = 0x202;
        Self { gpr: [0; 16], rip: 0, rflags: INITIAL_FLAGS, fs_base: 0, gs_base: 0, extended: Box::default() }
    }
}

/// The x87 and vector registers: a standard-format XSAVE image of [`saved_components`], always safe to XRSTOR.
#[repr(C, align(64))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extended(pub [u8; 4096]);

const X87_CONTROL: Range<usize> = 0..2;
const MXCSR: Range<usize> = 24..28;
const MXCSR_MASK: Range<usize> = 28..32;
const VALID_MXCSR: u32 = 0xffff;
/// Which components the image holds. The others are in their initial state, whatever their bytes say.
const IN_USE: Range<usize> = 512..520;
const HEADER_END: usize = 576;

pub(crate) const X87_AND_SSE: u64 = 0b11;
const AVX: u64 = 0b100;
const AVX_512: u64 = 0b1110_0000;

/// The XSAVE components that a thread has: those of x87, SSE, AVX and AVX-512 that the host enables.
pub fn saved_components() -> u64 {
    LAYOUT.components
}

/// Where the host's XSAVE puts things.
struct Layout {
    components: u64,
    /// The bytes of each component, by its bit.
    parts: Vec<(u64, Range<usize>)>,
}

static LAYOUT: LazyLock<Layout> = LazyLock::new(|| {
    let legacy = Layout { components: X87_AND_SSE, parts: vec![(1, 0..24), (1, 32..160), (2, 160..416)] };
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("xsave") {
        use std::arch::x86_64::{__cpuid_count, _xgetbv};
        // SAFETY: the host has XSAVE and has enabled it.
        let components = unsafe { _xgetbv(0) } & (X87_AND_SSE | AVX | AVX_512);
        let later = (2..8).filter(|index| components >> index & 1 == 1).map(|index| {
            let leaf = __cpuid_count(0xd, index);
            (1 << index, leaf.ebx as usize..(leaf.ebx + leaf.eax) as usize)
        });
        return Layout { components, parts: legacy.parts.into_iter().chain(later).collect() };
    }
    legacy
});

impl Default for Extended {
    fn default() -> Self {
        let mut image = [0; 4096];
        image[X87_CONTROL].copy_from_slice(&0x37f_u16.to_le_bytes());
        image[MXCSR].copy_from_slice(&0x1f80_u32.to_le_bytes());
        image[MXCSR_MASK].copy_from_slice(&VALID_MXCSR.to_le_bytes());
        Self(image)
    }
}

impl Extended {
    /// The length of an image of `components`.
    pub(crate) fn bytes_for(components: u64) -> usize {
        Self::parts(components).map(|part| part.end).fold(HEADER_END, usize::max)
    }

    fn parts(components: u64) -> impl Iterator<Item = Range<usize>> {
        LAYOUT.parts.iter().filter(move |(bit, _)| components & bit != 0).map(|(_, part)| part.clone())
    }

    pub(crate) fn in_use(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0[IN_USE])
    }

    /// The components that a signal frame needs. AVX-512 takes room only once it holds something, so that the frames
    /// of other programs are alike on all hosts.
    pub(crate) fn worth_saving(&self) -> u64 {
        let wide = Self::parts(self.in_use() & AVX_512).any(|part| self.0[part].iter().any(|&byte| byte != 0));
        saved_components() & if wide { u64::MAX } else { !AVX_512 }
    }

    /// A valid image that takes `kept` from this one, which may hold anything, and is explicit about all of `listed`.
    pub(crate) fn cleaned(&self, kept: u64, listed: u64) -> Self {
        let mut clean = Self::default();
        for part in Self::parts(kept & listed) {
            clean.0[part.clone()].copy_from_slice(&self.0[part]);
        }
        let mxcsr = bytemuck::pod_read_unaligned::<u32>(&self.0[MXCSR]) & VALID_MXCSR;
        clean.0[MXCSR].copy_from_slice(&mxcsr.to_le_bytes());
        clean.0[IN_USE].copy_from_slice(&(listed & saved_components()).to_le_bytes());
        clean
    }
}
