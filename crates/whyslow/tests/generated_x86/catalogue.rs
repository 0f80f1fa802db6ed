//! One example of every instruction form that this host executes and that computes the same in any process.
//!
//! The forms are found by decoding every opcode, so nothing depends on a list that the JIT's author also had in mind.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use iced_x86::{Code, CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

/// Forms by their extension, so that the thousands in AVX-512 do not crowd out the few hundred that programs run most.
pub struct Catalogue {
    integer: Vec<Instruction>,
    /// Those that use memory without naming it, or name it in an unusual way.
    unusual: Vec<Instruction>,
    extensions: Vec<Vec<Instruction>>,
}

pub static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(Catalogue::new);

impl Catalogue {
    fn new() -> Self {
        let mut forms: BTreeMap<(Code, bool), Instruction> = BTreeMap::new();
        for_each_encoding(|bytes| {
            let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
            if !instruction.is_invalid() {
                forms.entry((instruction.code(), has_memory_operand(&instruction))).or_insert(instruction);
            }
        });
        let mut by_extension: BTreeMap<Option<CpuidFeature>, Vec<Instruction>> = BTreeMap::new();
        for form in forms.into_values().filter(is_wanted) {
            by_extension.entry(extension(&form)).or_default().push(form);
        }
        let is_unusual = |form: &&Instruction| {
            use Mnemonic::*;
            form.is_string_instruction()
                || form.is_stack_instruction()
                || form.is_vsib()
                || matches!(form.mnemonic(), Xlatb | Cmpxchg16b | Cmpxchg8b | Maskmovq | Maskmovdqu | Vmaskmovdqu | Std)
        };
        let unusual = by_extension.values().flatten().filter(is_unusual).copied().collect();
        let integer = by_extension.remove(&None).unwrap();
        Self { integer, unusual, extensions: by_extension.into_values().collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Instruction> {
        self.integer.iter().chain(self.extensions.iter().flatten())
    }

    pub fn choose(&self, rng: &mut Rng) -> Instruction {
        let forms = match rng.u8(..10) {
            0..6 => &self.integer,
            6 => &self.unusual,
            _ => rng.choice(&self.extensions).unwrap(),
        };
        *rng.choice(forms).unwrap()
    }
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn for_each_encoding(mut visit: impl FnMut(&[u8])) {
    // Each opcode extension with a register and with `[rax + rbx]`, whose index a gather reads as a vector.
    let operands = (0..8).flat_map(|extension| [0xc2 | extension << 3, 0x04 | extension << 3]);
    let mut visit_opcodes = |prefix: &[u8], operands: &[u8]| {
        let mut bytes = [0x18; 20];
        bytes[..prefix.len()].copy_from_slice(prefix);
        for opcode in 0..=255 {
            for &operand in operands {
                bytes[prefix.len()..][..2].copy_from_slice(&[opcode, operand]);
                visit(&bytes);
            }
        }
    };
    let (usual, with_x87): (Vec<u8>, Vec<u8>) = (operands.clone().collect(), operands.chain(0xc0..=0xff).collect());
    for width in [0, 1] {
        for prefix in [0x3e, 0x66, 0xf3, 0xf2] {
            for map in [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]] {
                visit_opcodes(&[&[prefix, 0x40 | width << 3], map].concat(), &with_x87);
            }
        }
        // The extra source is unused, or register 1. EVEX forms have no mask, or mask 1.
        for fields in (0..4).flat_map(|prefix| [0x78, 0x70].map(|source| width << 7 | source | prefix)) {
            for map in 1..=3 {
                for length in [0, 4] {
                    visit_opcodes(&[0xc4, 0xe0 | map, fields | length], &usual);
                }
                for last in [0x08, 0x28, 0x48, 0x09, 0x29, 0x49] {
                    visit_opcodes(&[0x62, 0xf0 | map, fields | 4, last], &usual);
                }
            }
        }
    }
}

/// `None` for the integer instructions of the first x86-64 processors.
fn extension(form: &Instruction) -> Option<CpuidFeature> {
    use CpuidFeature::*;
    match form.cpuid_features().last()? {
        _ if form.cpuid_features().iter().any(|it| matches!(it, FPU | FPU287 | FPU387)) => Some(FPU),
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | MULTIBYTENOP | PAUSE => None,
        &other => Some(other),
    }
}

fn host_has(feature: CpuidFeature) -> bool {
    macro_rules! detect {
        ($($feature:ident $name:tt)*) => {
            match feature {
                $(CpuidFeature::$feature => std::arch::is_x86_feature_detected!($name),)*
                _ => false,
            }
        };
    }
    detect! {
        FPU "fxsr" MMX "mmx" CLFSH "sse2" SSE "sse" SSE2 "sse2" SSE3 "sse3" SSSE3 "ssse3" SSE4_1 "sse4.1" SSE4_2 "sse4.2"
        SSE4A "sse4a" CMPXCHG16B "cmpxchg16b" POPCNT "popcnt" LZCNT "lzcnt" MOVBE "movbe" BMI1 "bmi1" BMI2 "bmi2" ADX "adx"
        AES "aes" PCLMULQDQ "pclmulqdq" SHA "sha" GFNI "gfni" VAES "vaes" VPCLMULQDQ "vpclmulqdq" AVX "avx" AVX2 "avx2"
        FMA "fma" F16C "f16c" AVX_VNNI "avxvnni" AVX512F "avx512f" AVX512VL "avx512vl" AVX512BW "avx512bw"
        AVX512DQ "avx512dq" AVX512CD "avx512cd" AVX512_IFMA "avx512ifma" AVX512_VBMI "avx512vbmi"
        AVX512_VBMI2 "avx512vbmi2" AVX512_VNNI "avx512vnni" AVX512_BITALG "avx512bitalg" AVX512_BF16 "avx512bf16"
        AVX512_VPOPCNTDQ "avx512vpopcntdq"
    }
}

fn is_wanted(form: &Instruction) -> bool {
    use Mnemonic::*;
    let is_present = match extension(form) {
        None | Some(CpuidFeature::FPU) => true,
        _ => form.cpuid_features().iter().all(|&feature| host_has(feature)),
    };
    let asks_the_system = matches!(form.mnemonic(), Cpuid | Sgdt | Sidt | Sldt | Smsw | Str | Lar | Lsl | Verr | Verw);
    let uses_segments = matches!(form.mnemonic(), Lfs | Lgs | Lss)
        || (0..form.op_count()).any(|operand| form.op_register(operand).is_segment_register());
    // These hold the address of the last x87 instruction, or could turn on traps. Sequences make their own use of some.
    let moves_control_state = matches!(
        form.mnemonic(),
        Fnstenv | Fnsave | Fldenv | Frstor | Fldcw | Ldmxcsr | Vldmxcsr | Pushf | Pushfq | Popf | Popfq
    );
    is_present
        && form.flow_control() == FlowControl::Next
        && !(form.is_privileged() || asks_the_system || uses_segments || moves_control_state)
        // Newer processors give meanings to these.
        && form.mnemonic() != Reservednop
}
