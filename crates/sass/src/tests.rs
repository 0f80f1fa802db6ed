//! The data file and the readers, against NVIDIA's own tools. crates/whyslow/tests/cuda/sass.rs checks whole rewritten kernels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::assembler::aim;
use crate::handler::fields;
use crate::tools::run;
use crate::word::Word;
use crate::{AccessKind, Architecture, Condition, Cubin, Handler, Kernel, Register, Space, Tools, listing};

fn script(name: &str, arguments: &[&str]) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let output = Command::new(root.join("scripts").join(name)).args(arguments).current_dir(root).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

static TOOLS: LazyLock<Tools> = LazyLock::new(|| {
    let folder = script("fetch-cuda", &[]).join("bin");
    Tools { ptxas: folder.join("ptxas"), nvdisasm: folder.join("nvdisasm") }
});

fn cubin(source: &str) -> Cubin {
    let built = script("build-cuda", &[source, "-cubin", "-arch=sm_90", "-O2", "-lineinfo"]);
    Cubin::parse(std::fs::read(built).unwrap()).unwrap()
}

const AWKWARD: &str = "crates/whyslow/tests/programs/sass/awkward.cu";

fn sm_90() -> &'static Architecture {
    Architecture::get(90).unwrap()
}

fn disassemble(words: impl Iterator<Item = Word>) -> Vec<String> {
    let bytes: Vec<u8> = words.flat_map(|word| word.bits.to_le_bytes()).collect();
    let text = String::from_utf8(run(&TOOLS.nvdisasm, &["-b", "SM90", "-ndf"], &bytes).unwrap()).unwrap();
    let statements = text.lines().filter_map(|line| line.split_once("*/")?.1.split_once(';'));
    statements.map(|(text, _)| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn nvdisasm_reads_each_emitted_instruction_as_intended() {
    let word = |name, registers: &str| {
        Word::new(
            sm_90(),
            name,
            &registers.split_whitespace().map(|it| Register::parse(it).unwrap()).collect::<Vec<_>>(),
        )
    };
    let (condition, fields) = (|text| Condition::parse(text).unwrap(), &sm_90().fields);
    let cases = [
        (aim(word("jump", ""), "BRA", 0, 0x12340), "BRA 0x12340"),
        (aim(word("jump", ""), "BRA", 0x10, 0), "BRA 0x0"),
        (aim(word("part", "B13"), "BSSY", 0x20, 0x450), "BSSY B13, 0x450"),
        (word("nothing", ""), "NOP"),
        (word("meet", "B13"), "BSYNC B13"),
        (word("copy", "R200 R7"), "MOV R200, R7"),
        (word("copy_uniform", "R9 UR61"), "MOV R9, UR61"),
        (word("constant", "R9").with_immediate(0xfedc_ba98), "MOV R9, 0xfedcba98"),
        (word("add_uniform", "R9 R10 UR61"), "IADD3 R9, R10, UR61, RZ"),
        (word("one_unless", "R9").with_condition(condition("!P5")), "SEL R9, RZ, 0x1, !P5"),
        (word("test", "P6 R9"), "ISETP.NE.U32.AND P6, PT, R9, RZ, PT"),
        (word("save_predicates", "R9").with_immediate(0x41), "P2R R9, PR, RZ, 0x41"),
        (word("restore_predicates", "R9").with_immediate(0x41), "R2P PR, R9, 0x41"),
        (word("spill", "R9").with(fields.displacement, 8u64.wrapping_neg()), "STL [R1+-0x8], R9"),
        (word("refill", "R9").with(fields.displacement, 8u64.wrapping_neg()), "LDL R9, [R1+-0x8]"),
        (word("to_uniform", "UR5 R9"), "R2UR UR5, R9"),
        (word("uniform_one_unless", "UR5").with_condition(condition("UP3")), "USEL UR5, URZ, 0x1, UP3"),
        (word("uniform_test", "UP3 UR5"), "UISETP.NE.U32.AND UP3, UPT, UR5, URZ, UPT"),
        (word("multiprocessor", "UR5"), "S2UR UR5, SR_VIRTUALSMID"),
        (word("uniform_mask", "UR5 UR6").with_immediate(31), "ULOP3.LUT UR5, UR6, 0x1f, URZ, 0xc0, !UPT"),
        (word("uniform_scale", "UR5 UR6").with_immediate(4096), "UIMAD UR5, UR6, 0x1000, URZ"),
    ];
    assert_eq!(disassemble(cases.iter().map(|case| case.0)), cases.map(|case| case.1));
}

#[test]
fn renaming_changes_every_register_and_nothing_else() {
    let (mut forms, mut unread) = (BTreeMap::new(), BTreeMap::new());
    for cubin in [AWKWARD, "examples/gpu/thrust_sort.cu"].map(cubin) {
        let symbols: Vec<_> = cubin.functions().filter_map(|name| cubin.function(name)).collect();
        for instruction in listing::read(&cubin, &symbols, &TOOLS).unwrap().into_iter().flatten() {
            let is_known = sm_90().layouts(&instruction.opcode).next().is_some();
            let is_plain = instruction.targets.is_empty() && !instruction.text.contains("[UR");
            let files: Vec<_> = instruction.named.iter().map(|register| register.file).collect();
            if is_known && is_plain {
                if fields(&instruction).is_none() {
                    unread.insert(instruction.opcode.clone(), instruction.text.clone());
                }
                forms.insert((instruction.opcode.clone(), instruction.word.bits as u16 & 0xfff, files), instruction);
            }
        }
    }
    assert!(unread.is_empty(), "{unread:#?}");
    assert!(forms.len() > 200, "{}", forms.len());
    // Pairs and vectors stay aligned.
    let other = |it: Register| Register {
        number: if it.file.is_predicate() { (it.number + 1) % 7 } else { (it.number % 48 + 8) % 48 },
        ..it
    };
    let forms: Vec<_> =
        forms.into_values().filter(|it| it.named.iter().all(|it| it.file != crate::File::Barrier)).collect();
    let rename = |instruction: &crate::Instruction| {
        let renamed = fields(instruction).unwrap().into_iter().map(|(field, old)| (field, other(old).number.into()));
        renamed.fold(instruction.word, |word, (field, new)| word.with(field, new))
    };
    let (before, after) = (disassemble(forms.iter().map(|it| it.word)), disassemble(forms.iter().map(rename)));
    assert_eq!(after.len(), forms.len());
    for (before, after) in before.iter().zip(after) {
        let words = before.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let expected = words.scan(false, |is_modifier, word| {
            let name = word.trim_end_matches(|letter: char| !letter.is_ascii_alphanumeric());
            let register = Register::parse(name).filter(|_| !std::mem::replace(is_modifier, word.ends_with('.')));
            *is_modifier = word.ends_with('.');
            Some(register.map_or(word.to_owned(), |it| word.replacen(name, &other(it).to_string(), 1)))
        });
        assert_eq!(after, expected.collect::<String>(), "{before}");
    }
}

#[test]
fn lines_are_those_that_nvdisasm_gives() {
    let cubin = cubin("examples/gpu/reduction.cu");
    let name = cubin.functions().last().unwrap();
    let kernel = Kernel::read(&cubin, name, &TOOLS).unwrap();
    let options = ["-c", "-gi", "-fun", &cubin.function(name).unwrap().to_string()];
    let text = String::from_utf8(run(&TOOLS.nvdisasm, &options, cubin.bytes()).unwrap()).unwrap();
    let (mut expected, mut lines, mut is_fresh) = (Vec::new(), Vec::new(), true);
    for line in text.lines().map(str::trim) {
        if let Some((file, rest)) = line.strip_prefix("//## File \"").and_then(|rest| rest.split_once("\", line ")) {
            if std::mem::take(&mut is_fresh) {
                lines.clear();
            }
            lines.insert(0, (file.to_owned(), rest.split(' ').next().unwrap().parse::<u32>().unwrap()));
        } else if line.starts_with("/*") {
            expected.push(lines.clone());
            is_fresh = true;
        }
    }
    let ours = kernel
        .places
        .iter()
        .map(|place| place.positions.iter().map(|it| (it.file.clone(), it.line)).collect::<Vec<_>>());
    assert_eq!(ours.collect::<Vec<_>>(), expected[..kernel.places.len()]);
    let inlined: Vec<_> = kernel.places.iter().flat_map(|place| &place.positions[1..]).collect();
    assert!(!inlined.is_empty() && inlined.iter().all(|it| it.function.starts_with("_Z")), "{inlined:?}");
}

#[test]
fn accesses_are_read_from_the_text() {
    let cubin = cubin("crates/whyslow/tests/programs/gpu/paper.cu");
    let last = |name| {
        let kernel = Kernel::read(&cubin, name, &TOOLS).unwrap();
        let access = kernel.instructions.iter().filter_map(|it| it.access().unwrap()).next_back().unwrap();
        (access.kind, access.space, access.width, access.registers.iter().any(|&(_, is_pair)| is_pair))
    };
    assert_eq!(last("vectors"), (AccessKind::Store, Space::Global, 16, true));
    assert_eq!(last("banks_doubles"), (AccessKind::Load, Space::Shared, 8, false));
    assert_eq!(last("constants"), (AccessKind::Load, Space::Generic, 4, true));
}

#[test]
fn only_a_handler_whose_threads_can_part_is_taken_to() {
    let head = format!(
        ".reg .b32 %v, %all; .reg .pred %p; {} activemask.b32 %all; setp.lt.u32 %p, %v, 9;",
        Handler::input(3, "%v")
    );
    let count = "again: red.global.add.u32 [%at], %v; add.u32 %v, %v, 1; setp.lt.u32 %p, %v, 9;";
    let bodies = [
        "@%p red.global.add.u32 [%at], %v;".to_owned(),
        format!("{count} vote.sync.any.pred %p, %p, %all; @%p bra again;"),
        format!("{count} @%p bra again;"),
    ]
    .map(|tail| format!("{head} .reg .b64 %at; cvt.u64.u32 %at, %v; {tail}"));
    let handlers = Handler::compile(&bodies.each_ref().map(String::as_str), "8.0", sm_90(), &TOOLS).unwrap();
    assert_eq!(handlers.iter().map(|it| it.diverges).collect::<Vec<_>>(), [false, false, true]);
    assert!(handlers.iter().all(|it| it.reads(3) && !it.reads(0) && !it.has_output()));
}

#[test]
fn blocks_leave_the_registers_that_the_hardware_allows() {
    assert_eq!(
        [1, 256, 257, 384, 640, 1024].map(|threads| sm_90().most_registers(threads)),
        [255, 255, 168, 168, 96, 64]
    );
    assert!(Architecture::get(80).unwrap_err().contains("sm_80"));
}

#[test]
fn no_damage_to_a_cubin_causes_a_panic() {
    let whole = cubin("examples/gpu/histogram.cu").bytes;
    let mut accepted = 0;
    for (index, byte) in (0..whole.len()).flat_map(|index| [(index, 0xff), (index, whole[index] ^ 1)]) {
        let mut bytes = whole.clone();
        bytes[index] = byte;
        let Ok(mut cubin) = Cubin::parse(bytes) else { continue };
        accepted += 1;
        let sections: Vec<_> =
            cubin.functions().filter_map(|name| Some(cubin.symbols[cubin.function(name)?].section)).collect();
        let lines = crate::lines::Lines::read(&cubin, &sections);
        _ = (cubin.variables().count(), cubin.bind(|_| Some(1 << 40)));
        for &section in &sections {
            lines.at(section, 0..64);
            cubin.move_listed(sm_90(), section, |offset| offset.wrapping_add(16));
            _ = cubin.clone().grow(section, &[0; 1024]);
        }
    }
    assert!(accepted > whole.len() && accepted < 2 * whole.len());
}
