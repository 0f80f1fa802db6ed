//! Programs of random segments. A segment mixes every kind of instruction with branches, loops and calls, and ends by
//! logging every register.
//!
//! No register has a fixed job. One that must keep a value (a counter, a pointer, a return address) is picked at random
//! and held back from the instructions inside that construct, which is also why every program ends.

use std::fmt::Write;

use fastrand::Rng;
use whyslow_isa::riscv::{self, CsrOp, FloatOp, Insn, IntOp, Kind, Precision};
use whyslow_isa::{Class, Xlen};

use crate::program::{ARENA, Program, Target, every_kind, rounding_modes};
use crate::values;

const MAX_DEPTH: u32 = 3;
/// A way out of a block is translated only once it has been taken, so everything runs several times.
const ROUNDS: usize = 4;

macro_rules! emit {
    ($generator:ident, $($format:tt)*) => {{
        let line = format!($($format)*);
        writeln!($generator.code, "    {line}").unwrap();
    }};
}

/// With `machine_mode` it also traps, takes interrupts and reads counters, which QEMU's user mode cannot follow.
pub fn generate(target: Target, seed: u64, segments: usize, machine_mode: bool) -> Program {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        xlen: target.xlen(),
        machine_mode,
        kinds: every_kind(target.xlen()),
        program: Program::new(target, ROUNDS),
        code: String::new(),
        labels: 0,
        held: 0,
        favourites: Vec::new(),
        precision: Precision::Double,
        leaves: Vec::new(),
    };
    if machine_mode {
        generator.program.text += "enable_traps\n";
    }
    (0..segments).for_each(|_| generator.segment());
    generator.program
}

struct Generator {
    rng: Rng,
    xlen: Xlen,
    machine_mode: bool,
    kinds: Vec<Insn>,
    program: Program,
    /// The segment or subroutine being written.
    code: String,
    labels: u32,
    /// A bit for each integer register that must not be written now.
    held: u32,
    /// The few registers this segment mostly uses, so that operands often coincide and depend on each other.
    favourites: Vec<u8>,
    /// The precision this segment mostly uses, since mixing them mostly gives NaNs.
    precision: Precision,
    /// Subroutines that return through `ra`, and the registers each leaves alone.
    leaves: Vec<(String, u32)>,
}

impl Generator {
    fn segment(&mut self) {
        let compressible = self.rng.u8(..4) == 0;
        let count = self.rng.usize(2..10);
        self.favourites = (0..count).map(|_| self.rng.u8(if compressible { 8..16 } else { 0..32 })).collect();
        self.precision = self.pick(&[Precision::Single, Precision::Double]);
        // Half the segments keep the stack pointer steady across calls, as compiled code does.
        self.held = u32::from(self.rng.bool()) << 2;
        let name = self.label("segment");
        // Some are entered by falling through from another function.
        if self.rng.bool() {
            emit!(self, "function {name}");
        }
        emit!(self, "fsrmi {}; fsflagsi 0", self.rng.u8(..10).saturating_sub(5));
        let length = if self.rng.u8(..30) == 0 { 100 } else { self.rng.usize(1..12) };
        (0..length).for_each(|_| self.item(0));

        let pointer = self.pointer_other_than(&[1, 2]);
        let log = self.program.record(512, format!("the registers (fcsr, x1…x31, f0…f31) after\n{}", self.code));
        emit!(self, "lla x{pointer}, {log}; store ra, 8(x{pointer}); store sp, 16(x{pointer})");
        emit!(self, "mv sp, x{pointer}; call dump");
        self.program.text += &std::mem::take(&mut self.code);
    }

    fn items(&mut self, depth: u32) {
        (0..self.rng.usize(..6)).for_each(|_| self.item(depth + 1));
    }

    fn item(&mut self, depth: u32) {
        match self.rng.u8(..if depth < MAX_DEPTH { 40 } else { 32 }) {
            0..=10 => self.integer(),
            11..=19 => self.float(),
            20..=23 => self.accesses(),
            24 => self.atomic(),
            25 => self.float_csr(),
            26 => self.idiom(),
            27 => self.fence(),
            28 if self.machine_mode => self.trap_or_counter(),
            28..=31 => self.integer(),
            32..=34 => self.branch(depth),
            35 | 36 => self.counted_loop(depth),
            37 | 38 => self.call(depth),
            _ => self.jump(depth),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn label(&mut self, prefix: &str) -> String {
        self.labels += 1;
        format!("{prefix}{}", self.labels)
    }

    fn register(&mut self) -> u8 {
        match self.rng.u8(..16) {
            0 => 0,
            1 | 2 => self.rng.u8(..32),
            _ => self.favourites[self.rng.usize(..self.favourites.len())],
        }
    }

    fn is_free(&self, register: u8) -> bool {
        self.held >> register & 1 == 0
    }

    fn destination(&mut self) -> u8 {
        let register = self.register();
        if self.is_free(register) { register } else { self.destination() }
    }

    /// A register that can take an address or a count.
    fn pointer(&mut self) -> u8 {
        self.pointer_other_than(&[])
    }

    fn pointer_other_than(&mut self, taken: &[u8]) -> u8 {
        loop {
            let register = self.destination();
            if register != 0 && !taken.contains(&register) {
                return register;
            }
        }
    }

    fn holding(&mut self, register: u8, body: impl FnOnce(&mut Self)) {
        let before = self.held;
        self.held |= 1 << register;
        body(self);
        self.held = before;
    }

    /// An instruction of a wanted kind with random registers.
    fn choose(&mut self, wanted: impl Fn(&Insn) -> bool) -> Insn {
        let examples: Vec<Insn> = self.kinds.iter().copied().filter(wanted).collect();
        let example = self.pick(&examples);
        // The examples write register 0, which shows as a destination only if it is a floating-point one.
        let rd = if example.op().dest.is_some() { self.register() } else { self.destination() };
        let rs1 = if self.rng.u8(..4) == 0 { rd } else { self.register() };
        Insn { rd, rs1, rs2: self.register(), rs3: self.register(), ..example }
    }

    fn insn(&mut self, insn: Insn) {
        emit!(self, "{}", riscv::disassemble(&insn, 0));
    }

    fn constant(&mut self, value: u64) -> String {
        let label = self.label(".Lconstant");
        writeln!(self.program.data, "{label}: .dword {value:#x}").unwrap();
        label
    }

    /// Often gives `register` a fresh value, from immediates or from memory.
    fn refresh(&mut self, register: u8) {
        let value = self.xlen.register(values::integer(&mut self.rng));
        match self.rng.u8(..4) {
            _ if register == 0 || !self.is_free(register) => {}
            0 => emit!(self, "li x{register}, {}", value as i64),
            1 => emit!(self, "load x{register}, {} # {value:#x}", self.constant(value)),
            _ => {}
        }
    }

    fn immediate(&mut self) -> i32 {
        match self.rng.u8(..3) {
            0 => self.pick(&[0, 0, 1, -1, 127, 128, -128, -129, 255, 2047, -2048]),
            1 => self.rng.i32(-32..32),
            _ => self.rng.i32(-2048..2048),
        }
    }

    fn integer(&mut self) {
        use IntOp::*;
        let mut insn = self
            .choose(|insn| matches!(insn.kind, Kind::Reg(_) | Kind::Imm(_) | Kind::Unary(_) | Kind::Lui | Kind::Auipc));
        insn.imm = match insn.kind {
            Kind::Imm(Add | Addw | Slt | Sltu | Xor | Or | And) => self.immediate(),
            Kind::Imm(op) => {
                let any = self.rng.i32(..);
                self.pick(&[0, 1, 31, 32, 63, any, any]) & if op.is_word() { 31 } else { self.xlen.bits() as i32 - 1 }
            }
            Kind::Lui | Kind::Auipc => values::integer(&mut self.rng) as i32 & !0xfff,
            _ => 0,
        };
        insn.op().sources.into_iter().flatten().for_each(|source| self.refresh(source.0));
        self.insn(insn);
    }

    fn float(&mut self) {
        let (usual, any) = (self.precision, self.rng.u8(..8) == 0);
        let mut insn = self.choose(|insn| matches!(insn.kind, Kind::Float(_, precision) if any || precision == usual));
        let Kind::Float(op, precision) = insn.kind else { unreachable!() };
        let modes = rounding_modes(insn.kind);
        // Compilers nearly always choose the last, dynamic mode.
        insn.rm = if self.rng.bool() { modes[modes.len() - 1] } else { self.pick(modes) };
        if matches!(op, FloatOp::FromInt { .. } | FloatOp::MoveFromInt) {
            self.refresh(insn.rs1);
        } else if self.rng.u8(..3) != 0 {
            let operands = values::float_operands(&mut self.rng, op, precision);
            for (register, value) in [insn.rs1, insn.rs2, insn.rs3].into_iter().zip(operands).take(op.arity()) {
                let load = if value >> 32 == 0xffff_ffff && self.rng.bool() { "flw" } else { "fld" };
                emit!(self, "{load} f{register}, {}, x{} # {value:#x}", self.constant(value), self.pointer());
            }
        }
        self.insn(insn);
    }

    fn float_csr(&mut self) {
        let insn = Insn { imm: self.pick(&[1, 1, 2, 3]), ..self.choose(|insn| matches!(insn.kind, Kind::Csr { .. })) };
        self.insn(insn);
        // A reserved rounding mode makes later instructions trap.
        let may_reserve = insn.imm != 1 && insn.rs1 != 0 && !matches!(insn.kind, Kind::Csr { op: CsrOp::Clear, .. });
        if may_reserve && !self.machine_mode {
            emit!(self, "fsrmi x{}, {}", self.destination(), self.rng.u8(..5));
        }
    }

    /// Points a register into the arena, well clear of its ends, at a place that may depend on data.
    fn arena_pointer(&mut self, alignment: usize) -> u8 {
        let base = self.pointer();
        let span = self.pick(&[64, 8192, ARENA / 2 - 8192]);
        let offset = 4096 + self.rng.usize(..span) / alignment * alignment;
        if self.rng.bool() {
            let index = self.pointer_other_than(&[base]);
            let dropped = self.xlen.bits() - 11;
            emit!(self, "slli x{index}, x{}, {dropped}; srli x{index}, x{index}, {}", self.register(), dropped - 6);
            emit!(self, "lla x{base}, arena + {offset}; add x{base}, x{base}, x{index}");
        } else {
            emit!(self, "lla x{base}, arena + {offset}");
        }
        base
    }

    /// A run of loads and stores through one base, which moves now and then and which the last may overwrite.
    fn accesses(&mut self) {
        let alignment = self.pick(&[1, 8, 8]);
        let base = self.arena_pointer(alignment);
        let access = |generator: &mut Self| {
            let insn = generator.choose(|insn| insn.op().memory.is_some() && insn.op().class != Class::Atomic);
            let imm =
                if generator.rng.bool() { generator.immediate() } else { 8 * generator.rng.i32(..).rem_euclid(10) };
            generator.insn(Insn { rs1: base, imm, ..insn });
        };
        self.holding(base, |generator| {
            for _ in 0..generator.rng.usize(..6) {
                match generator.rng.u8(..6) {
                    0 => generator.integer(),
                    1 => emit!(generator, "addi x{base}, x{base}, {}", generator.rng.i32(-128..128)),
                    _ => access(generator),
                }
            }
        });
        access(self);
    }

    fn atomic(&mut self) {
        let insn = self.choose(|insn| insn.op().class == Class::Atomic);
        self.refresh(insn.rs2);
        let base = self.arena_pointer(8);
        let insn = Insn { rs1: base, bits: self.rng.u32(..4) << 25, ..insn };
        let Kind::LoadReserved { bytes } = insn.kind else { return self.insn(insn) };
        self.holding(base, |generator| {
            let rd = generator.destination();
            generator.insn(Insn { rd, ..insn });
            generator.integer();
        });
        if self.rng.u8(..4) == 0 {
            emit!(self, "addi x{base}, x{base}, 128");
        }
        self.insn(Insn { kind: Kind::StoreConditional { bytes }, ..insn });
    }

    /// Pairs that compilers emit and that a translator may fuse.
    fn idiom(&mut self) {
        let (source, first) = (self.register(), self.destination());
        let second = if self.rng.bool() { first } else { self.destination() };
        let amount = self.xlen.bits() - self.pick(&[8, 16, self.xlen.bits() / 2]);
        self.refresh(source);
        match self.rng.u8(..4) {
            0 => {
                let (shift, back) = (self.pick(&["srli", "srai"]), amount - self.pick(&[0, 0, 1, 2, 3]));
                emit!(self, "slli x{first}, x{source}, {amount}; {shift} x{second}, x{first}, {back}");
            }
            1 => emit!(
                self,
                "slli x{first}, x{source}, {}; add x{second}, x{first}, x{}",
                self.rng.u8(1..5),
                self.register()
            ),
            2 => {
                emit!(self, "lui x{first}, {}; addi x{second}, x{first}, {}", self.rng.u32(..1 << 20), self.immediate())
            }
            _ => {
                let (other, pair) = (self.register(), self.pick(&[("div", "rem"), ("divu", "remu"), ("mulhu", "mul")]));
                emit!(self, "{} x{first}, x{source}, x{other}; {} x{second}, x{source}, x{other}", pair.0, pair.1);
            }
        }
    }

    fn fence(&mut self) {
        if self.rng.u8(..20) == 0 {
            // `fence.i` drops every translation, so it runs only in the first round.
            let round = self.pointer();
            emit!(self, "load x{round}, rounds_left; addi x{round}, x{round}, -ROUNDS; bnez x{round}, 1f; fence.i; 1:");
        } else {
            emit!(self, "{}", self.pick(&["fence", "fence r, rw", "nop"]));
        }
    }

    fn trap_or_counter(&mut self) {
        let (rd, base) = (self.destination(), self.pointer());
        emit!(self, ".option push; .option norvc");
        match self.rng.u8(..8) {
            0 => emit!(self, "{}", self.pick(&["ecall", "ebreak", ".insn 4, 0x57", "csrw cycle, zero"])),
            1 | 2 => {
                let insn = self.choose(|insn| insn.op().memory.is_some());
                emit!(self, "li x{base}, {:#x}", self.pick(&[0x1000, 0x7fff_0000, 0xffff_0000u32]));
                self.insn(Insn { rs1: base, ..insn });
            }
            3 => emit!(self, "lla x{base}, arena + 4098; amoadd.w x{rd}, x{}, (x{base})", self.register()),
            _ => emit!(self, "csrr x{rd}, {}", self.pick(&["mcycle", "minstret", "cycle", "mscratch"])),
        }
        emit!(self, ".option pop");
    }

    fn branch(&mut self, depth: u32) {
        let (a, b, skip) = (self.register(), self.register(), self.label(".Lskip"));
        self.refresh(a);
        self.refresh(b);
        emit!(self, "{} x{a}, x{b}, {skip}", self.pick(&["beq", "bne", "blt", "bge", "bltu", "bgeu"]));
        self.items(depth);
        emit!(self, "{skip}:");
    }

    fn counted_loop(&mut self, depth: u32) {
        let (counter, top, end) = (self.pointer(), self.label(".Lloop"), self.label(".Lend"));
        let most = if depth == 0 { self.pick(&[4, 20, 200]) } else { 6 };
        emit!(self, "li x{counter}, {}", self.rng.u32(1..most));
        emit!(self, "{top}: addi x{counter}, x{counter}, -1");
        self.holding(counter, |generator| generator.items(depth));
        if self.rng.u8(..4) == 0 {
            emit!(self, "blez x{counter}, {end}; j {top}; {end}:");
        } else {
            emit!(self, "{} x{counter}, {top}", self.pick(&["bnez", "bgtz"]));
        }
    }

    /// Writes a subroutine that returns through `link`, sometimes by way of a tail call or after recursing.
    fn subroutine(&mut self, link: u8, depth: u32) -> String {
        let name = self.label("subroutine");
        let caller = std::mem::take(&mut self.code);
        emit!(self, "function {name}");
        self.holding(link, |generator| {
            generator.items(depth);
            match generator.rng.u8(..8) {
                0 => emit!(generator, "j {}", generator.subroutine(link, depth + 1)),
                1 => {
                    let (callee, pointer) = (generator.subroutine(link, depth + 1), generator.pointer());
                    emit!(generator, "lla x{pointer}, {callee}; jr x{pointer}");
                }
                2 => generator.recursion(link),
                _ => emit!(generator, "jr x{link}"),
            }
        });
        self.program.subroutines += &std::mem::replace(&mut self.code, caller);
        name
    }

    /// Ends a subroutine with a function that calls itself, keeping its return addresses on a stack of its own.
    fn recursion(&mut self, link: u8) {
        let (name, stack, levels) = (self.label("recursive"), self.label(".Lstack"), self.rng.u8(1..12));
        writeln!(self.program.data, ".zero {}\n{stack}:", 8 * levels).unwrap();
        let pointer = if self.is_free(2) { 2 } else { self.pointer() };
        let counter = self.pointer_other_than(&[pointer]);
        emit!(self, "lla x{pointer}, {stack}; li x{counter}, {levels}");
        emit!(self, "function {name}");
        emit!(self, "addi x{pointer}, x{pointer}, -8; store x{link}, 0(x{pointer}); addi x{counter}, x{counter}, -1");
        emit!(self, "beqz x{counter}, 1f; jal x{link}, {name}");
        emit!(self, "1: load x{link}, 0(x{pointer}); addi x{pointer}, x{pointer}, 8; jr x{link}");
    }

    fn call(&mut self, depth: u32) {
        let usual = self.pick(&[1, 1, 1, 5, 0]);
        let link = if usual != 0 && self.is_free(usual) { usual } else { self.pointer() };
        let mut callees = [self.subroutine(link, depth), self.subroutine(link, depth)];
        if link == 1 {
            // Calling an old subroutine gives it a second calling context.
            let safe = self.leaves.iter().filter(|(_, kept)| self.held & !kept == 0).map(|(name, _)| name.clone());
            callees[1] = self.rng.choice(safe.collect::<Vec<_>>()).unwrap_or(callees[1].clone());
            if depth == MAX_DEPTH - 1 {
                self.leaves.push((callees[0].clone(), self.held));
            }
        }
        match self.rng.u8(..3) {
            0 => emit!(self, "jal x{link}, {}", callees[self.rng.usize(..2)]),
            1 => emit!(self, "1: auipc x{link}, %pcrel_hi({}); jalr x{link}, %pcrel_lo(1b)(x{link})", callees[0]),
            _ => self.jump_through_table(link, &callees),
        }
    }

    fn jump(&mut self, depth: u32) {
        let (cases, end) = ([self.label(".Lcase"), self.label(".Lcase")], self.label(".Lend"));
        let link = if self.rng.u8(..4) == 0 { self.destination() } else { 0 };
        self.jump_through_table(link, &cases);
        for case in cases {
            emit!(self, "{case}:");
            self.items(depth);
            emit!(self, "j {end}");
        }
        emit!(self, "{end}:");
    }

    /// Goes to one of two targets, as data decides. The jump adds an offset and must drop the lowest bit.
    fn jump_through_table(&mut self, link: u8, [first, second]: &[String; 2]) {
        let (table, offset) = (self.label(".Ltable"), if self.rng.bool() { 0 } else { self.immediate() });
        writeln!(
            self.program.data,
            "{table}: .dc.a {first} - {offset}\n.balign 8\n.dc.a {second} - {offset} + 1\n.balign 8"
        )
        .unwrap();
        let index = self.pointer();
        let target = self.pointer_other_than(&[index]);
        emit!(
            self,
            "andi x{index}, x{}, 1; lla x{target}, {table}; sh3add x{target}, x{index}, x{target}",
            self.register()
        );
        emit!(self, "load x{target}, 0(x{target}); jalr x{link}, {offset}(x{target})");
    }
}
