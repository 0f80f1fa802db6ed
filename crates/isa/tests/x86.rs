//! Lowering and disassembly of x86-64: chosen instructions in full, and rules that hold for whatever decodes.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use whyslow_isa::x86::{disassemble, lower};
use whyslow_isa::{Class, Control, Fusion, Op, Reg};

const ADDRESS: u64 = 0x40_1000;

/// One instruction for each line, by way of LLVM's assembler.
fn assemble(lines: &[&str]) -> Vec<Instruction> {
    let mut assembler = Command::new("llvm-mc")
        .args(["-triple=x86_64", "-x86-asm-syntax=intel", "-show-encoding"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("llvm-mc, which scripts/test installs");
    assembler.stdin.take().unwrap().write_all(lines.join("\n").as_bytes()).unwrap();
    let listing = String::from_utf8(assembler.wait_with_output().unwrap().stdout).unwrap();
    let encodings = listing.split("encoding: [").skip(1).flat_map(|rest| rest.split(']').next().unwrap().split(','));
    let bytes: Vec<u8> = encodings.map(|byte| u8::from_str_radix(byte.trim_start_matches("0x"), 16).unwrap()).collect();
    let instructions: Vec<_> = Decoder::with_ip(64, &bytes, ADDRESS, DecoderOptions::NONE).into_iter().collect();
    assert_eq!(instructions.len(), lines.len());
    instructions
}

fn lowered(instruction: &Instruction) -> Vec<Op> {
    let mut ops = Vec::new();
    lower(instruction, &mut InstructionInfoFactory::new(), &mut ops);
    ops
}

fn name(reg: Reg) -> String {
    match reg {
        Reg::CARRY => "cf".into(),
        Reg::FLAGS => "zf".into(),
        Reg::X87 => "st".into(),
        Reg(0..16) => format!("{:?}", Register::RAX + u32::from(reg.0)).to_lowercase(),
        Reg(16..24) => format!("k{}", reg.0 - 16),
        Reg(32..) => format!("v{}", reg.0 - 32),
        _ => "t".into(),
    }
}

/// As `class outputs<inputs`, with a `+` if it can fuse with the next.
fn show(op: &Op) -> String {
    let (outputs, inputs): (Vec<_>, Vec<_>) = (op.outputs().map(name).collect(), op.inputs().map(name).collect());
    let fuses = if op.fusion == Fusion::None { "" } else { " +" };
    format!("{} {}<{}{fuses}", op.class.name(), outputs.join(","), inputs.join(","))
}

fn check(table: &str) {
    let (lines, expected): (Vec<&str>, Vec<&str>) =
        table.trim().lines().map(|row| row.split_once('|').unwrap()).unzip();
    let mut wrong = Vec::new();
    for ((line, expected), instruction) in lines.iter().zip(expected).zip(assemble(&lines)) {
        let found = lowered(&instruction).iter().map(show).collect::<Vec<_>>().join("; ");
        if found != expected.trim() {
            wrong.push(format!("{}: {found}", line.trim()));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn memory_operands_become_loads_and_stores() {
    check(
        "mov rax, [rbx+rcx*8]            | load rax<rbx,rcx
         mov rax, [rax]                  | load rax<rax
         movzx eax, byte ptr [rip+8]     | load_narrow rax<
         mov al, [rbx]                   | load_narrow t<rbx +; alu rax<rax,t
         mov [rbx+rcx], rax              | store <rbx,rax,rcx
         mov [rbx], rbx                  | store <rbx,rbx
         add rax, [rbx]                  | load t<rbx +; alu rax,cf,zf<rax,t +
         add [rbx], rax                  | load t<rbx +; alu t,cf,zf<rax,t; store <rbx,t
         cmp dword ptr [rbx], 1          | load t<rbx +; alu cf,zf<t
         sete byte ptr [rbx]             | select t<zf; store <rbx,t
         lock xadd [rbx], rax            | atomic rax,cf,zf<rbx,rax
         xchg [rbx], eax                 | atomic rax<rbx,rax
         prefetcht0 [rbx+64]             | prefetch <rbx
         nop dword ptr [rax+rax]         | nop <",
    );
}

#[test]
fn only_true_dependences_remain() {
    check(
        "xor eax, eax                    | zero rax,cf,zf<
         xor al, al                      | alu rax,cf,zf<rax
         vpxor xmm0, xmm1, xmm1          | zero v0<
         pcmpeqd xmm0, xmm0              | vector_alu v0<
         inc rax                         | alu rax,zf<rax +
         adc rax, rbx                    | select rax,cf,zf<rax,rbx,cf
         adcx rax, rbx                   | select rax,cf<rax,rbx,cf
         adox rax, rbx                   | select rax,zf<rax,rbx,zf
         cmovbe rax, rbx                 | select rax<rax,rbx,cf,zf
         mov eax, ebx                    | move rax<rbx
         mov eax, eax                    | alu rax<rax
         mov ax, bx                      | alu rax<rax,rbx
         mov eax, 1                      | alu rax<
         xchg rax, rbx                   | move t<rbx; move rbx<rax; move rax<t
         mul rbx                         | mul rax,cf,zf<rax,rbx; alu rdx<rax
         mulx rax, rbx, rcx              | mul rbx<rcx,rdx; alu rax<rbx
         div ecx                         | div32 rax,cf,zf<rax,rcx,rdx; alu rdx<rax
         lea rax, [rbx+8]                | alu rax<rbx
         lea rax, [rbx+rcx*4]            | scaled_lea rax<rcx,rbx
         lea rax, [rbx+rcx+8]            | complex_lea rax<rcx,rbx
         sqrtsd xmm0, xmm1               | float_sqrt64 v0<v0,v1
         vzeroupper                      | nop <",
    );
}

#[test]
fn pushes_and_pops_form_no_chain() {
    check(
        "push rbx                        | store <rsp,rbx
         pop rbx                         | load rbx<rsp
         pop rsp                         | load rsp<rsp
         push qword ptr [rax]            | load t<rax; store <rsp,t
         call rax                        | store <rsp; indirect_jump <rax
         call qword ptr [rax]            | load t<rax +; store <rsp; indirect_jump <t
         ret                             | load t<rsp +; indirect_jump <t
         leave                           | alu rsp<rbp; load rbp<rbp
         sub rsp, 8                      | alu rsp,cf,zf<rsp +",
    );
}

#[test]
fn vectors_strings_and_x87() {
    check(
        "movaps xmm0, xmm1               | vector_move v0<v1
         movsd xmm0, qword ptr [rax]     | float_load v0<rax
         movsd xmm0, xmm1                | vector_logic v0<v0,v1
         vbroadcastss ymm0, dword ptr [rax] | float_load v0<rax
         vfmadd231pd ymm0, ymm1, [rax]   | float_load t<rax +; float_fma64 v0<t,v0,v1
         vaddps zmm0 {k1}, zmm1, zmm2    | float_add32 v0<v0,v1,v2,k1
         vaddps zmm0 {k1} {z}, zmm1, zmm2 | float_add32 v0<v1,v2,k1
         vmovdqu8 [rax] {k1}, zmm0       | float_store <rax,v0,k1
         vpcmpeqb k1, zmm0, zmm0         | vector_test k1<v0
         kmovd eax, k1                   | float_to_int rax<k1
         movq xmm0, rax                  | int_to_float v0<rax
         cvtsi2sd xmm0, rax              | int_to_float t<rax; float_convert v0<t,v0
         cvttsd2si rax, xmm0             | float_convert t<v0; float_to_int rax<t
         vpgatherdd ymm0, [rax+ymm1*4], ymm2 | gather v0<rax,v0,v1,v2; alu v2<v0
         movsb                           | load_narrow t<rsi; store <rdi,t; alu rsi<rsi; alu rdi<rdi
         rep stosq                       | store <rdi,rax; string rcx<rcx,rdi; alu rdi<rcx,rdi
         fmul qword ptr [rax]            | float_load t<rax +; float_mul64 st<st,t
         fstp qword ptr [rax]            | float_store <rax,st",
    );
}

#[test]
fn disassembly_names_addresses() {
    let text = |bytes: &[u8]| disassemble(&Decoder::with_ip(64, bytes, ADDRESS, DecoderOptions::NONE).decode());
    assert_eq!(text(&[0x75, 0xfe]), "jne 0x401000");
    assert_eq!(text(&[0x48, 0x8b, 0x05, 0x10, 0, 0, 0]), "mov rax, [0x401017]");
    assert_eq!(text(&[0xc6, 0x44, 0x98, 0xf0, 0x2a]), "mov byte ptr [rax+rbx*4-0x10], 0x2a");
}

/// Random bytes behind the prefixes and escapes of every opcode map.
fn every_kind() -> impl Iterator<Item = Instruction> {
    let mut random = fastrand::Rng::with_seed(1);
    let candidates = (0..3_000_000).map(move |_| {
        let mut bytes = [0; 24];
        random.fill(&mut bytes);
        let prefix: &[u8] =
            random.choice([&[][..], &[0x66], &[0xf2], &[0xf3], &[0xf0], &[0x48], &[0x66, 0x48]]).unwrap();
        let escape: &[u8] = random.choice([&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]]).unwrap();
        let unused_source = if random.bool() { 0x78 } else { 0 };
        let start = match random.u8(..3) {
            0 => [prefix, escape].concat(),
            1 => vec![0xc4, 0xe0 | random.u8(1..4), random.u8(..) | unused_source],
            _ => vec![0x62, 0xf0 | random.u8(1..7), random.u8(..) | 4 | unused_source, random.u8(..) | 8],
        };
        bytes[..start.len()].copy_from_slice(&start);
        Decoder::with_ip(64, &bytes, ADDRESS, DecoderOptions::NONE).decode()
    });
    candidates.filter(|instruction| !instruction.is_invalid())
}

#[test]
fn whatever_decodes_is_lowered_by_the_rules() {
    let (mut factory, mut ops) = (InstructionInfoFactory::new(), Vec::new());
    let (mut mnemonics, mut unclassified) = (BTreeSet::new(), BTreeSet::new());
    for instruction in every_kind() {
        ops.clear();
        lower(&instruction, &mut factory, &mut ops);
        let require = |holds: bool, rule: &str| assert!(holds, "{}: {rule}: {ops:#?}", disassemble(&instruction));
        let accesses = |writing: bool| {
            ops.iter()
                .filter_map(|op| op.memory)
                .filter(|memory| if writing { memory.writes } else { memory.reads })
                .count()
        };
        require(usize::from(ops[0].len) == instruction.len() && ops[1..].iter().all(|op| op.len == 0), "length");
        require(ops.iter().rev().skip(1).all(|op| op.control == Control::None), "control goes last");
        require(ops[ops.len() - 1].fusion != Fusion::Micro, "a load fuses within its instruction");
        require(accesses(false) <= 1 && accesses(true) <= 1, "one access each way");
        for (at, op) in ops.iter().enumerate() {
            let is_set = |reg: Reg| ops[..at].iter().flat_map(Op::outputs).any(|output| output == reg);
            require(op.inputs().filter(|reg| Reg::TEMPORARIES.contains(reg)).all(is_set), "a stale temporary");
        }
        if !matches!(ops[0].class, Class::Nop | Class::Prefetch) {
            let info = factory.info(&instruction);
            let only_read = |access| matches!(access, OpAccess::Read | OpAccess::CondRead);
            require(info.used_memory().iter().all(|used| only_read(used.access())) == (accesses(true) == 0), "store");
            for used in
                info.used_registers().iter().filter(|used| used.register().is_gpr() && !only_read(used.access()))
            {
                let reg = Reg(used.register().full_register().number() as u8);
                require(name(reg) == "rsp" || ops.iter().any(|op| op.dest == Some(reg)), "a lost result");
            }
        }
        mnemonics.insert(instruction.mnemonic());
        if ops.iter().any(|op| op.class == Class::Microcode && op.vector_bytes > 0) {
            unclassified.insert(instruction.mnemonic());
        }
    }
    assert!(mnemonics.len() > 1400, "only {} mnemonics", mnemonics.len());
    use Mnemonic::{Loadiwkey, Vp2intersectd, Vp2intersectq, Vpconflictd, Vpconflictq};
    assert_eq!(unclassified, [Vp2intersectd, Vp2intersectq, Vpconflictd, Vpconflictq, Loadiwkey].into());
    assert_eq!(lowered(&Instruction::default())[0].control, Control::Trap);
}
