//! Which part of the multiprocessor runs each opcode of sm_90.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Logic,
    Multiplier,
    Half,
    Double,
    Matrix,
    /// Writes a pair of registers at dispatch.
    Dispatch,
    Uniform,
    UniformMove,
    ToUniform,
    Control,
    /// The time is not fixed, so scoreboards guard the operands and results.
    Queued(Queue),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Global,
    Shared,
    Texture,
    Function,
    Matrix,
    /// Matrix products of four warps, which have a scoreboard of their own.
    WarpGroup,
    Special,
    Other,
}

const UNITS: [(Unit, &str); 18] = [
    (
        Unit::Logic,
        "BMSK F2FP F2IP FMNMX FSEL FSET FSETP I2FP I2I I2IP IABS IADD3 IMNMX ISETP LEA LOP3 MOV P2R PLOP3 PRMT R2P SEL \
         SGXT SHF VABSDIFF VABSDIFF4 VIADDMNMX VIMNMX VIMNMX3 VOTE",
    ),
    (Unit::Multiplier, "FADD FFMA FMUL FSWZADD IDP IMAD VIADD"),
    (Unit::Half, "HADD2 HFMA2 HMNMX2 HMUL2 HSET2 HSETP2 VHMNMX"),
    (Unit::Double, "DADD DFMA DMUL DSETP"),
    (Unit::Matrix, "BMMA HMMA IMMA"),
    (Unit::Queued(Queue::WarpGroup), "BGMMA HGMMA IGMMA QGMMA"),
    (Unit::Dispatch, "CS2R LEPC"),
    (
        Unit::Uniform,
        "UBMSK UBREV UCLEA UF2FP UFLO UIADD3 UIMAD UISETP ULEA ULOP3 UP2UR UPLOP3 UPOPC UPRMT UR2UP USEL USGXT USHF",
    ),
    (Unit::UniformMove, "ULDC UMOV VOTEU"),
    (Unit::ToUniform, "R2UR"),
    (
        Unit::Control,
        "ACQBULK BPT BRA BREAK BRX BRXU BSSY BSYNC CALL CGAERRBAR DEPBAR ELECT ENDCOLLECTIVE ERRBAR EXIT NANOSLEEP NOP \
         PMTRIG PREEXIT RET UCGABAR_ARV UCGABAR_WAIT WARPGROUP WARPSYNC YIELD",
    ),
    (Unit::Queued(Queue::Global), "ATOM ATOMG CCTL LD LDG LDGDEPBAR LDGSTS LDL MEMBAR QSPC RED REDG ST STG STL"),
    (Unit::Queued(Queue::Shared), "ARRIVES ATOMS LDS LDSM MOVM REDAS SHFL STAS STS STSM SYNCS"),
    (Unit::Queued(Queue::Texture), "SUATOM SULD SURED SUST TEX TLD TLD4 TMML TXD TXQ"),
    (Unit::Queued(Queue::Function), "BREV F2F F2I FCHK FLO FRND I2F MUFU POPC"),
    (Unit::Queued(Queue::Matrix), "DMMA"),
    (Unit::Queued(Queue::Special), "S2UR"),
    (
        Unit::Queued(Queue::Other),
        "B2R BAR BMOV FENCE LDC MATCH REDUX S2R UBLKCP UBLKPF UBLKRED USETMAXREG USETSHMSZ UTMACCTL UTMACMDFLUSH \
         UTMALDG UTMAPF UTMAREDG UTMASTG",
    ),
];

pub fn unit_of(opcode: &str) -> Option<Unit> {
    static BY_NAME: LazyLock<HashMap<&str, Unit>> = LazyLock::new(|| {
        UNITS.iter().flat_map(|&(unit, names)| names.split_whitespace().map(move |name| (name, unit))).collect()
    });
    BY_NAME.get(opcode).copied()
}
