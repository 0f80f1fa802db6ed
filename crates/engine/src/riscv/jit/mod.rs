//! Translates RISC-V to x86-64, with the counters, the predictor and the hit path of the caches compiled in.
//!
//! Translated code does only the common case. For anything else it leaves with the guest's state exact at some
//! operation, and the interpreter finishes the block, so the two cannot disagree on rare paths. Guest calls and
//! returns are host calls and returns on the shadow stack, which lets the host predict them.

mod access;
mod allocations;
mod edges;
mod emitter;
mod float;
mod fpu;
mod gates;
mod gather;
mod integer;
mod layout;
mod miss_log;
mod misses;
mod prediction;
mod probes;
mod routines;
mod scratchpads;
mod targets;

use std::{io, mem};

use iced_x86::Code;
use rustc_hash::FxHashMap;
use whyslow_guest::Memory;
use whyslow_machine::Carry;

use self::edges::OpenWay;
use self::emitter::Emitter;
use self::gates::Gates;
use self::probes::ProbeSites;
use self::routines::{Enter, FAULTED, Routines};
use self::targets::{Entry, TargetTable};
use super::Core;
use super::block::BlockId;
use super::interpreter::{Flow, Probed, Stopped};
use crate::x64::{Assembler, Placement, Section, Variables, faults};

const SECTION_BYTES: u32 = 32 << 20;
/// The translations of all a system's cores must fit in the host's low addresses.
const ATTACHED_SECTION_BYTES: u32 = 4 << 20;
/// After so many instructions for each translated block, translating them all again costs little.
const INSTRUCTIONS_PER_REDONE_BLOCK: u64 = 20_000;

/// A way from one block to another that is known at translation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Taken,
    NotTaken,
    /// To the instruction after a call, once the callee is back.
    Returned,
}

/// Why translated code was left.
#[derive(Clone, Copy)]
enum Exit {
    /// A return has set `hart.pc`.
    Lookup,
    /// The interpreter must finish the block. `probed` says whether the data probe of `op` has been made.
    Interpret { block: BlockId, op: u8, probed: bool },
    /// The way is taken for the first time.
    Unlinked { block: BlockId, way: Way },
    /// A block that is always interpreted is next.
    Untranslated(BlockId),
    /// An attached core pauses before this access.
    Held { block: BlockId, op: u8 },
}

/// The host addresses of one block; 0 for what has not been emitted.
#[derive(Clone, Copy, Default)]
struct Translation {
    /// The probe of the first fetched line, which goes on to `body`.
    landing: u32,
    body: u32,
    btb_site: u32,
    /// By [`Way`].
    open: [Option<OpenWay>; 3],
}

/// What is known about the code in the buffer.
struct Cache {
    routines: Routines,
    targets: TargetTable,
    /// By block.
    translations: Vec<Translation>,
    /// The blocks that have a translation, and their addresses in the guest.
    translated: Vec<(BlockId, u64)>,
    probes: ProbeSites,
    gates: Gates,
    exits: Vec<Exit>,
    /// The host instructions that access guest memory.
    faults: FxHashMap<u32, Exit>,
}

pub struct Jit {
    asm: Assembler,
    cache: Cache,
    /// Where translations start in the hot and in the cold section.
    first_free: [u32; 2],
    /// The core's instructions when translation last started afresh.
    redone_at: u64,
    _variables: Variables,
}

impl Jit {
    /// Whether this host has the instructions that translations use.
    pub fn supported() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
    }

    /// The JIT belongs to this core and to the calling thread. Fails if the host refuses executable memory.
    pub fn new(core: &mut Core) -> io::Result<Self> {
        let is_attached = core.outside.is_some();
        let mut asm = Assembler::new(if is_attached { ATTACHED_SECTION_BYTES } else { SECTION_BYTES }, Placement::Low)?;
        let mut variables = Variables::new()?;
        let routines = Routines::emit(&mut asm, &mut variables, core);
        if let Some(map) = core.memory_model.data_map().filter(|_| !is_attached) {
            point_gs_at(map)?;
        }
        let cache = Cache {
            routines,
            targets: TargetTable::new()?,
            translations: Vec::new(),
            translated: Vec::new(),
            probes: ProbeSites::default(),
            gates: Gates::emit(&mut asm, &mut variables, core),
            exits: vec![Exit::Lookup],
            faults: FxHashMap::default(),
        };
        let first_free = [asm.cursor(Section::Hot), asm.cursor(Section::Cold)];
        Ok(Self { asm, cache, first_free, redone_at: 0, _variables: variables })
    }

    /// The host address for shadow stack frames that translated code did not push.
    pub fn foreign_resume(&self) -> usize {
        self.cache.routines.foreign_resume as usize
    }

    /// Throws all translations away. The shadow stacks must then forget their resume addresses.
    pub fn flush(&mut self) {
        self.asm.rewind(Section::Hot, self.first_free[0]);
        self.asm.rewind(Section::Cold, self.first_free[1]);
        for (id, pc) in self.cache.translated.drain(..) {
            self.cache.translations[id.0 as usize] = Translation::default();
            self.cache.targets.forget(pc);
        }
        self.cache.exits.truncate(1);
        self.cache.faults.clear();
        self.cache.probes = ProbeSites::default();
        self.cache.gates.clear();
    }

    /// Runs until the quantum is over or an instruction stops, exactly as [`Core::interpret`] does, or until it
    /// pauses at a mark.
    pub fn run(&mut self, core: &mut Core, memory: &mut Memory) -> Flow {
        self.catch_faults();
        if self.is_worth_redoing(core.instructions()) {
            self.redone_at = core.instructions();
            self.flush();
            core.stacks.forget_resumes();
        }
        self.run_from(core, None, memory)
    }

    /// Code is laid out along the path that it first ran, among code that may never run again. Each time waits four
    /// times as long as the last.
    fn is_worth_redoing(&self, instructions: u64) -> bool {
        instructions > 4 * self.redone_at
            && instructions > INSTRUCTIONS_PER_REDONE_BLOCK * self.cache.translated.len() as u64
    }

    /// Another core may have run on this thread since.
    #[inline]
    fn catch_faults(&self) {
        faults::catch(self.asm.range(), self.cache.routines.recover, self.cache.routines.flags_watched);
    }

    fn run_from(&mut self, core: &mut Core, mut came_by: Option<(BlockId, Way)>, memory: &mut Memory) -> Flow {
        loop {
            if self.asm.is_nearly_full() {
                self.flush();
                core.stacks.forget_resumes();
                came_by = None;
            }
            let id = match core.block_here(memory) {
                Ok(id) => id,
                Err(exception) => return Flow::Stopped(Stopped::Undecodable(exception)),
            };
            if let Some((source, way)) = came_by.take() {
                self.link(core, source, way, id);
            }
            let flow = if core.blocks[id].needs_rust || !fpu::has_rounding_mode(&core.hart) {
                if core.pauses_at_marks && core.blocks[id].mark.is_some() {
                    return Flow::Next;
                }
                core.fire_mark(id, memory);
                core.run_block::<false>(id, 0, Probed::Nothing, memory)
            } else {
                let exit = self.enter(core, id, memory);
                if let Exit::Unlinked { block, way } = exit {
                    came_by = Some((block, way));
                }
                resume(core, exit, memory)
            };
            match flow {
                Flow::Next => {}
                Flow::QuantumOver => {
                    if self.cache.routines.misses.data_is_branchless {
                        self.cache.probes.review(core, &mut self.asm);
                    }
                    return flow;
                }
                Flow::Stopped(_) => return flow,
            }
        }
    }

    fn enter(&mut self, core: &mut Core, id: BlockId, memory: &mut Memory) -> Exit {
        let code = self.landing(core, id);
        let block = &core.blocks[id];
        if block.entry == Carry::default() {
            self.cache.targets.insert(Entry { pc: block.pc, function: block.function.0, code });
        }
        self.enter_at(core, code, memory)
    }

    #[inline]
    fn enter_at(&mut self, core: &mut Core, code: u32, memory: &mut Memory) -> Exit {
        fpu::lend(&core.hart);
        // SAFETY: `enter` is the routine of that type, and `code` was translated for this core, whose current tally
        // is one of the block's function. Translated code touches only the core, what it owns, and guest memory.
        let exit = unsafe {
            let enter: Enter = mem::transmute(self.cache.routines.enter as usize);
            enter(core, code.into(), memory.base(), memory)
        };
        fpu::reclaim(&mut core.hart);
        if exit & FAULTED == 0 {
            return self.cache.exits[exit as usize];
        }
        *self.cache.faults.get(&(exit as u32)).expect("translated code faults only where it accesses guest memory")
    }

    fn translation(&mut self, id: BlockId) -> &mut Translation {
        let (translations, index) = (&mut self.cache.translations, id.0 as usize);
        if translations.len() <= index {
            translations.resize(index + 1, Translation::default());
        }
        &mut translations[index]
    }

    /// The code that runs a block from its start, emitted if need be.
    fn landing(&mut self, core: &mut Core, id: BlockId) -> u32 {
        if self.translation(id).landing == 0 {
            self.go_on_with(core, id, None);
        }
        self.translation(id).landing
    }

    /// Emits code that goes on with a block, when the line of `last_fetched` is the one that was probed last.
    fn go_on_with(&mut self, core: &mut Core, id: BlockId, last_fetched: Option<u64>) {
        let block = &core.blocks[id];
        let shift = core.memory_model.line_shift();
        let probe = block.lines.first().filter(|line| last_fetched.is_none_or(|last| (last ^ line.0) >> shift != 0));
        let mut translation = *self.translation(id);
        if translation.landing == 0 && (probe.is_some() || last_fetched.is_none()) {
            translation.landing = self.asm.here();
        }
        if translation.body == 0 && block.can_jump() {
            translation.btb_site = core.predictor.btb_site(block.last_pc()) as u32;
        }
        let mut emitter = Emitter::new(&mut self.asm, &mut self.cache, core, id);
        if probe.is_some() && !block.needs_rust {
            emitter.probe_fetch(0);
        }
        let is_new = translation.body == 0;
        if is_new {
            translation.body = emitter.asm.here();
            emitter.cache.translated.push((id, block.pc));
        }
        emitter.cache.translations[id.0 as usize] = translation;
        match (is_new, block.needs_rust) {
            (true, false) => emitter.body(),
            (true, true) => emitter.leave(Exit::Untranslated(id)),
            (false, _) => _ = emitter.asm.jump(Code::Jmp_rel32_64, translation.body),
        }
    }

    /// Translates the way from `source` to `target`, which the interpreter has just taken.
    fn link(&mut self, core: &mut Core, source: BlockId, way: Way, target: BlockId) {
        let (from, to) = (&core.blocks[source], &core.blocks[target]);
        if way == Way::Returned && from.function != to.function {
            return;
        }
        let landing = self.translation(target).landing;
        let mut emitter = Emitter::new(&mut self.asm, &mut self.cache, core, source);
        if way == Way::Returned && landing != 0 {
            return emitter.aim(way, landing);
        }
        emitter.close(way);
        if way == Way::Returned {
            return self.go_on_with(core, target, None);
        }
        emitter.go_to_end();
        let last_fetched = from.end - 1;
        match emitter.direct_edge(way == Way::Taken, to) {
            Some(call) => {
                let callee = self.landing(core, target);
                self.asm.aim(call, callee);
            }
            None => self.go_on_with(core, target, Some(last_fetched)),
        }
    }
}

/// Takes over from translated code, up to the start of the next block.
fn resume(core: &mut Core, exit: Exit, memory: &mut Memory) -> Flow {
    let (pc, carry) = match exit {
        Exit::Interpret { block, op, probed } => {
            return core.run_block::<false>(
                block,
                op.into(),
                if probed { Probed::Current } else { Probed::Earlier },
                memory,
            );
        }
        Exit::Unlinked { block, way: Way::Taken | Way::NotTaken } => {
            let op = core.blocks[block].straight_ops();
            return core.run_block::<false>(block, op, Probed::Earlier, memory);
        }
        Exit::Unlinked { block, way: Way::Returned } => (core.blocks[block].end, Carry::default()),
        Exit::Untranslated(block) => (core.blocks[block].pc, core.blocks[block].entry.clone()),
        Exit::Held { block, op } => return Flow::Stopped(Stopped::At { block, op: op.into() }),
        Exit::Lookup => (core.hart.pc, Carry::default()),
    };
    (core.hart.pc, core.carry) = (pc, carry);
    Flow::Next
}

fn point_gs_at(address: *const u8) -> io::Result<()> {
    const ARCH_SET_GS: libc::c_int = 0x1001;
    // SAFETY: neither Rust nor the C library uses `gs` on x86-64 Linux.
    let result = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, address) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
