//! Which class of operation a mnemonic belongs to.

use std::sync::atomic::{AtomicU8, Ordering};

use iced_x86::{EncodingKind, Instruction};

use crate::Class::{self, *};

/// Instructions that are lowered alike.
#[derive(Clone, Copy)]
pub(super) struct Family {
    /// The class of its form between registers.
    pub class: Class,
    /// With a memory operand it is nothing but the load or the store.
    pub transfers: bool,
}

const fn computes(class: Class) -> Family {
    Family { class, transfers: false }
}

const fn transfers(class: Class) -> Family {
    Family { class, transfers: true }
}

/// The first match counts. `*` stands for any text, and the `v` of a VEX or EVEX form is left off.
const FAMILIES: &[(Family, &str)] = &[
    (computes(Nop), "nop reservednop endbr* rdssp* zeroupper fnop wait bnd* cldemote ffree* fincstp fdecstp"),
    (transfers(Move), "mov movnti push pop lods* stos* movsb movsw movsq xlatb"),
    (transfers(Alu), "movzx movsx movsxd"),
    (computes(Alu), "add sub and or xor not neg inc dec cmp test lea cbw cwde cdqe andn bls* blc* bzhi tzmsk t1mskc"),
    (computes(Alu), "xchg xadd cmpxchg clc stc cmc cld std lahf sahf leave bswap movbe scas* cmpsb cmpsw cmpsq"),
    (computes(Shift), "shl sal shr sar rol ror shlx shrx sarx rorx bt btc btr bts bextr cwd cdq cqo"),
    (computes(Microcode), "setssbsy pause psmash ptwrite pconfig pvalidate pushf* popf* p2intersect* pconflict*"),
    (computes(Select), "cmov* set* adc sbb adcx adox"),
    (computes(Mul), "imul mul mulx"),
    (computes(Div), "div idiv"),
    (computes(Count), "popcnt lzcnt tzcnt"),
    (computes(BitScan), "bsf bsr"),
    (computes(BitDeposit), "pdep pext"),
    (computes(DoubleShift), "shld shrd rcl rcr"),
    (computes(Crc), "crc32"),
    (computes(Fence), "lfence sfence mfence serialize"),
    (computes(Csr), "ldmxcsr stmxcsr fldcw fnstcw fstcw fnstsw fstsw rdfsbase rdgsbase"),
    (computes(System), "sys* int int1 int3 ud0 ud1 ud2 hlt cpuid iret* invalid"),
    (computes(Prefetch), "prefetch* gatherpf* scatterpf*"),
    (computes(Gather), "gather* pgather*"),
    (computes(Scatter), "scatter* pscatter*"),
    // SSE and its successors.
    (transfers(VectorMove), "movap* movup* movdqa* movdqu* movntp* movntdq* movntq movnts* lddqu"),
    (transfers(VectorLogic), "movd movq movw movss movsd movsh movq2dq movdq2q *maskmov*"),
    (transfers(Shuffle), "movddup movshdup movsldup movhp* movlp* movhlps movlhps"),
    (transfers(Permute), "*broadcast* bcst* extractf* extracti*"),
    (transfers(Mask), "kmov*"),
    (computes(FloatToInt), "*movmsk*"),
    (computes(VectorTest), "*comis* ptest* testp* kortest* ktest* fpclass* pmov*2m pshufbitqmb"),
    (computes(Mask), "k* pmovm2*"),
    (computes(TextCompare), "pcmpestr* pcmpistr* dpps dppd mpsadbw"),
    (computes(Crypto), "aes* sha* sm3* sm4* gf2p8*"),
    (computes(CarrylessMul), "pclmul*"),
    (computes(VectorLogic), "andp* andnp* orp* xorp* pand* por* pxor* pternlog* *blend* pcmov"),
    (computes(Shuffle), "pshuf* shufp* *unpck* pack* palignr pslldq psrldq permil* pperm pswapd"),
    (computes(Shuffle), "pinsr* pextr* insertps extractps insertq extrq pmovsx* pmovzx*"),
    (computes(Permute), "perm* insert* shuf* align* *compress* *expand* pmov* phadd* phsub*"),
    (computes(VectorShift), "psll* psrl* psra* pro* psha* pshl* pshr* pmultishiftqb"),
    (computes(VectorMulLow), "pmulld pmullq"),
    (computes(VectorMul), "pmul* pmadd* pmac* pmadc* pdp* p4dp* *psadbw phminposuw plzcnt*"),
    (computes(VectorAlu), "padd* psub* pabs* pavg* pmin* pmax* pcmp* pcom* psign* popcnt*"),
    (computes(FloatRound), "round* rndscale*"),
    (computes(FloatConvert), "cvt* reduce* getexp* getmant* scalef* fixupimm* frcz*"),
    (computes(FloatEstimate), "rcp* rsqrt* exp2p*"),
    (computes(FloatMove), "min* max* range* cmpp* cmpss cmpsd cmpsh"),
    (computes(FloatFma64), "fmadd*d fmsub*d fnmadd*d fnmsub*d"),
    (computes(FloatFma32), "*fmadd* fmsub* *fnmadd* fnmsub* fcmadd* fcmulc* fmulc* dpbf16ps"),
    (computes(FloatAdd64), "add*d sub*d hadd*d hsub*d"),
    (computes(FloatAdd32), "add* sub* hadd* hsub* pf*"),
    (computes(FloatMul64), "mul*d"),
    (computes(FloatMul32), "mul*"),
    (computes(FloatDiv64), "div*d"),
    (computes(FloatDiv32), "div*"),
    (computes(FloatSqrt64), "sqrt*d"),
    (computes(FloatSqrt32), "sqrt*"),
    // x87.
    (transfers(VectorMove), "fld fst fstp fxch fldz fld1 fldpi fldl*"),
    (computes(VectorLogic), "fabs fchs fcmov*"),
    (computes(VectorTest), "fcom* fucom* ficom* ftst fxam"),
    (computes(FloatConvert), "fild fist*"),
    (computes(FloatAdd64), "fadd* fsub* fiadd fisub*"),
    (computes(FloatMul64), "fmul* fimul"),
    (computes(FloatDiv64), "fdiv* fidiv*"),
    (computes(FloatSqrt64), "fsqrt"),
    (computes(Transcendental), "fsin* fcos fptan fpatan f2xm1 fyl2x*"),
    (computes(Microcode), "*"),
];

impl Family {
    pub fn of(instruction: &Instruction) -> Self {
        /// For each mnemonic, one more than its row in `FAMILIES`, once it has been looked up.
        static ROWS: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; _];
        let known = &ROWS[instruction.mnemonic() as usize];
        if known.load(Ordering::Relaxed) == 0 {
            known.store(row_of(instruction) as u8 + 1, Ordering::Relaxed);
        }
        let family = FAMILIES[usize::from(known.load(Ordering::Relaxed)) - 1].0;
        // `movsd` and `cmpsd` each name a string instruction and an SSE one.
        match family.class {
            VectorLogic if instruction.is_string_instruction() => transfers(Move),
            FloatMove if instruction.is_string_instruction() => computes(Alu),
            _ => family,
        }
    }
}

fn row_of(instruction: &Instruction) -> usize {
    let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
    let name = name.strip_prefix('v').filter(|_| instruction.encoding() != EncodingKind::Legacy).unwrap_or(&name);
    let has_name = |(_, patterns): &(Family, &str)| patterns.split(' ').any(|pattern| matches(pattern, name));
    FAMILIES.iter().position(has_name).unwrap_or(FAMILIES.len() - 1)
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(head).is_some_and(|rest| (0..=rest.len()).any(|skipped| matches(tail, &rest[skipped..])))
}
