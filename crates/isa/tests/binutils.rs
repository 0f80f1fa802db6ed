//! Checks the decoder and disassembler against GNU binutils, on every compressed encoding and a sweep of the rest.

use std::fs;
use std::path::Path;
use std::process::Command;

use whyslow_isa::Xlen;
use whyslow_isa::riscv::{self, FloatOp, Insn, IntOp, Kind, Precision};

const BOTH: [Xlen; 2] = [Xlen::Rv32, Xlen::Rv64];

fn run(tool: &str, args: &[&str], folder: &Path) -> String {
    let output = Command::new(format!("riscv64-unknown-elf-{tool}")).args(args).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{tool}: {:.2000}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Assembles `lines` and gives each instruction's bits and objdump's text for it.
fn assemble(xlen: Xlen, extensions: &str, lines: &[String]) -> Vec<(u32, String)> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.s"), lines.join("\n") + "\n").unwrap();
    run("as", &[&format!("-march=rv{}{extensions}", xlen.bits()), "-mno-relax", "-o", "a.o", "a.s"], folder.path());
    let listing: Vec<_> = run("objdump", &["-dz", "a.o"], folder.path())
        .lines()
        .filter_map(|line| {
            let (bits, text) = line.split_once(":\t")?.1.split_once('\t')?;
            Some((u32::from_str_radix(bits.trim(), 16).unwrap(), text.to_owned()))
        })
        .collect();
    assert_eq!(listing.len(), lines.len());
    listing
}

fn compressed_encodings() -> Vec<u32> {
    (0..=u16::MAX).filter(|&half| riscv::length(half) == 2).map(u32::from).collect()
}

/// Every opcode, funct3 and funct7 with random registers, and every rs2 where that selects the operation.
fn standard_encodings() -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut encodings = vec![0x0000_0073, 0x0010_0073, 0x3020_0073, 0x1050_0073, 0x0000_100f, 0x8330_000f];
    encodings.extend((0..256).map(|sets| sets << 20 | 0x0f));
    for opcode in (3..128).step_by(4).filter(|opcode| opcode & 0x1f != 0x1f) {
        for (funct3, funct7) in (0..8).flat_map(|funct3| (0..128).map(move |funct7| (funct3, funct7))) {
            let mut selectors = vec![rng.u32(..32)];
            match (opcode, funct3) {
                (0x13 | 0x1b, 1 | 5) => selectors.extend(0..32),
                (0x53, _) => selectors.extend(0..5),
                (0x2f | 0x33 | 0x3b, _) => selectors.push(0),
                _ => {}
            }
            for rs2 in selectors {
                // Pseudo-instructions mostly involve x0 and x1.
                let [rd, rs1] = [(); 2].map(|()| rng.u32(..44).checked_sub(12).unwrap_or_else(|| rng.u32(..2)));
                encodings.push(funct7 << 25 | rs2 << 20 | rs1 << 15 | funct3 << 12 | rd << 7 | opcode);
            }
        }
    }
    encodings
}

/// Legal encodings that binutils 2.40 can neither read nor write.
fn beyond_binutils(insn: &Insn) -> bool {
    let sets = insn.bits >> 20;
    match insn.kind {
        Kind::Reg(IntOp::CzeroEqz | IntOp::CzeroNez) => true,
        Kind::Fence => insn.bits & 0xf_ff80 != 0 || sets & 0xf == 0 || sets & 0xf0 == 0 || sets > 0xff && sets != 0x833,
        Kind::FenceI => insn.bits != 0x100f,
        Kind::Float(FloatOp::Convert | FloatOp::FromInt { bytes: 4, .. }, Precision::Double) => insn.rm != 0,
        _ => false,
    }
}

/// Encodings that objdump prints although the specification reserves them or they need supervisor mode.
fn objdump_is_lenient(bits: u32, text: &str, xlen: Xlen) -> bool {
    let wide_shift =
        text.rsplit_once(",0x").is_some_and(|(_, amount)| u32::from_str_radix(amount, 16).is_ok_and(|n| n >= 32));
    let zero_stack_adjustment = bits == 0x6101;
    (xlen == Xlen::Rv32 && wide_shift)
        || zero_stack_adjustment
        || text.ends_with(",unknown")
        || text == "unimp"
        || riscv::extension_of(bits, xlen) == Some("S")
}

#[test]
fn accepts_what_objdump_accepts() {
    let encodings = [compressed_encodings(), standard_encodings()].concat();
    let lines: Vec<_> =
        encodings.iter().map(|&bits| format!(".insn {}, {bits:#x}", riscv::length(bits as u16))).collect();
    for xlen in BOTH {
        for (bits, text) in assemble(xlen, "gc_zba_zbb_zbs", &lines) {
            let agrees = match (riscv::decode(bits, xlen), text.starts_with('.')) {
                (Some(insn), true) => beyond_binutils(&insn),
                (None, false) => objdump_is_lenient(bits, &text, xlen),
                _ => true,
            };
            assert!(agrees, "{xlen:?} {bits:#x}: objdump says {text}, we say {:?}", riscv::decode(bits, xlen));
        }
    }
}

/// Decodes, disassembles and has the assembler encode the text again. Gives each instruction with its new bits.
fn round_trip(xlen: Xlen, extensions: &str, encodings: &[u32]) -> Vec<(Insn, u32)> {
    const PC: u64 = 0x1000_0000;
    let insns: Vec<_> =
        encodings.iter().filter_map(|&bits| riscv::decode(bits, xlen)).filter(|insn| !beyond_binutils(insn)).collect();
    let source = |insn: &Insn| {
        let text = riscv::disassemble(insn, PC);
        let relative = text.replace("0x", &format!(". - {PC} + 0x"));
        match insn.kind {
            // The assembler leaves compressing calls to the linker.
            Kind::Jal if insn.len == 2 => format!("c.{relative}"),
            Kind::Jal | Kind::Branch(_) => relative,
            _ => text,
        }
    };
    let listing = assemble(xlen, extensions, &insns.iter().map(source).collect::<Vec<_>>());
    insns.into_iter().zip(listing).map(|(insn, (bits, _))| (insn, bits)).collect()
}

#[test]
fn standard_instructions_reassemble_to_the_same_bits() {
    for xlen in BOTH {
        let pairs = round_trip(xlen, "g_zba_zbb_zbs", &standard_encodings());
        assert!(pairs.len() > 8_000);
        for (insn, bits) in pairs {
            assert_eq!(insn.bits, bits, "{xlen:?} {}", riscv::disassemble(&insn, 0));
        }
    }
}

/// The assembler never chooses an encoding that has no effect, and has two choices for some additions.
fn assembler_may_differ(insn: &Insn) -> bool {
    match insn.kind {
        Kind::Imm(IntOp::Add) if insn.rd == 2 && insn.rs1 == 2 && (-32..32).contains(&insn.imm) => true,
        Kind::Imm(IntOp::Add | IntOp::Sll | IntOp::Srl | IntOp::Sra) if insn.imm == 0 && insn.rd == insn.rs1 => true,
        Kind::Imm(_) | Kind::Reg(_) | Kind::Lui => insn.rd == 0,
        _ => false,
    }
}

#[test]
fn compressed_instructions_reassemble_to_the_same_bits() {
    for xlen in BOTH {
        let pairs = round_trip(xlen, "gc", &compressed_encodings());
        assert!(pairs.len() > 40_000);
        for (insn, bits) in pairs.into_iter().filter(|(insn, _)| !assembler_may_differ(insn)) {
            assert_eq!(insn.bits, bits, "{xlen:?} {}", riscv::disassemble(&insn, 0));
        }
    }
}

/// The encodings are those of the Zicond specification: funct7 7, and funct3 5 or 7.
#[test]
fn conditional_zero() {
    let lines = [".insn r OP, 5, 7, a0, a1, a2".into(), ".insn r OP, 7, 7, t0, s1, t6".into()];
    for xlen in BOTH {
        let text = |&(bits, _): &(u32, String)| riscv::disassemble(&riscv::decode(bits, xlen).unwrap(), 0);
        let texts: Vec<_> = assemble(xlen, "g", &lines).iter().map(text).collect();
        assert_eq!(texts, ["czero.eqz a0, a1, a2", "czero.nez t0, s1, t6"]);
    }
}

#[test]
fn names_unsupported_extensions() {
    let cases = [
        ("vsetvli a0, a1, e8, m1", "V"),
        ("vle32.v v1, (a0)", "V"),
        ("vse8.v v1, (a0)", "V"),
        ("vfadd.vv v1, v2, v3", "V"),
        ("flh fa0, 0(a0)", "Zfh"),
        ("fmadd.h fa0, fa1, fa2, fa3", "Zfh"),
        ("fcvt.s.h fa0, fa1", "Zfh"),
        ("fcvt.h.d fa0, fa1", "Zfh"),
        ("fsq fa0, 0(a0)", "Q"),
        ("fdiv.q fa0, fa1, fa2", "Q"),
        ("clmulh a0, a1, a2", "Zbc"),
        ("packh a0, a1, a2", "Zbkb"),
        ("brev8 a0, a1", "Zbkb"),
        ("xperm8 a0, a1, a2", "Zbkx"),
        ("aes64es a0, a1, a2", "Zkne"),
        ("aes64dsm a0, a1, a2", "Zknd"),
        ("sha512sig1 a0, a1", "Zknh"),
        ("sm4ed a0, a1, a2, 2", "Zksed"),
        ("sm3p0 a0, a1", "Zksh"),
        ("cbo.flush (a0)", "Zicbom"),
        ("cbo.zero (a0)", "Zicboz"),
        ("wrs.nto", "Zawrs"),
        ("sret", "S"),
        ("sfence.vma a0, a1", "S"),
        ("sinval.vma a0, a1", "Svinval"),
        ("hlv.w a0, (a1)", "H"),
        (".insn r CUSTOM_0, 0, 0, a0, a1, a2", "custom"),
    ];
    let extensions = "gqvh_zicbom_zicboz_zawrs_zfh_zbc_zkn_zks_svinval";
    let listing = assemble(Xlen::Rv64, extensions, &cases.map(|(line, _)| line.into()));
    for ((line, extension), (bits, _)) in cases.into_iter().zip(listing) {
        assert_eq!(riscv::extension_of(bits, Xlen::Rv64), Some(extension), "{line}");
    }
    let (load_double, _) = assemble(Xlen::Rv64, "g", &["ld a0, 0(a1)".into()])[0];
    assert_eq!(riscv::extension_of(load_double, Xlen::Rv32), Some("RV64"));
    assert_eq!(riscv::extension_of(load_double, Xlen::Rv64), None);
    assert_eq!(riscv::extension_of(0, Xlen::Rv64), None);
}
