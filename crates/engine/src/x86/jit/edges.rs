//! Translates the way from one block to the next.

use std::mem::offset_of;

use iced_x86::Code::{self, *};
use iced_x86::Register::RSP;
use whyslow_stacks::Frame;

use super::context::{Flags, SCRATCH, SPARE, TALLY, field, slot};
use super::emitter::Emitter;
use super::{Fresh, Jit, Reason};
use crate::x64::{JUMP_BYTES, Jump, Section, at};
use crate::x86::block::{BlockId, Blocks, Route, Way};
use crate::x86::decode::Ending;

/// A return or a jump to a function that leaves the stack pointer this near its value at the call keeps the frame.
pub const NEAR_STACK_BYTES: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct EdgeId(pub u32);

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: BlockId,
    pub way: Way,
    pub target: u64,
    /// As they are where it starts.
    flags: Flags,
    /// The jump that leads to it, and the exit that this goes to while the edge is not linked.
    jump: Jump,
    unlinked: u32,
    /// The jump was dropped, because the edge's code could follow right there.
    falls_in: bool,
    /// Where it starts, while it is linked.
    code: Option<u32>,
    pub route: Option<Route>,
    pub may_be_entry: bool,
    /// Whether it was translated when its block was known to have another.
    is_predicted: bool,
}

/// Where an edge leads.
pub struct Arrival {
    /// Absent for a return.
    pub route: Option<Route>,
    /// Absent if Rust is to find the block each time.
    pub found: Option<(BlockId, Option<Fresh>)>,
    /// Whether an indirect jump there may be a tail call.
    pub may_be_entry: bool,
}

impl Jit {
    /// Translates an edge, and its target if that is fresh. Returns where the edge starts.
    pub fn link(&mut self, id: EdgeId, Arrival { route, found, may_be_entry }: Arrival, blocks: &Blocks) -> u32 {
        let source = &blocks[self.edge(id).from];
        if source.ending == Ending::Branch && source.has_choice() {
            // The two edges of a branch are neighbours.
            for other in [id.0.saturating_sub(1), id.0 + 1].map(EdgeId) {
                if self.edges.get(other.0 as usize).is_some_and(|other| other.from == self.edge(id).from) {
                    self.start_predicting(other);
                }
            }
        }
        let falls_in = self.lead_here(id);
        let code = self.asm.here();
        let edge = &mut self.edges[id.0 as usize];
        (edge.code, edge.route, edge.falls_in) = (Some(code), route, falls_in);
        (edge.may_be_entry, edge.is_predicted) = (may_be_entry, source.has_choice());
        let Edge { from, flags, .. } = *edge;
        let needs_flags = match &found {
            Some((_, Some(fresh))) => fresh.needs_flags.before(0),
            Some((block, None)) => self.entry_flags(*block) == Flags::Saved,
            None => true,
        };
        let mut emitter = Emitter { jit: self, blocks, id: from, block: &blocks[from], flags };
        emitter.free_flags(needs_flags);
        if let Some(route) = &route {
            emitter.count(route);
        }
        let Some((target, fresh)) = found else {
            emitter.leave(|_| Reason::Transfer(id));
            return code;
        };
        if let Some(route) = &route {
            emitter.move_stack(id, route, may_be_entry);
        }
        emitter.probe_fetches(&blocks[target], route.map(|_| &blocks[from]));
        // Unlinking overwrites its start with a jump.
        while self.asm.here() < code + JUMP_BYTES {
            self.asm.op0(Nopd);
        }
        match fresh {
            Some(fresh) => self.translate(target, &fresh, blocks),
            None => _ = self.asm.jump(Jmp_rel32_64, self.head(target)),
        }
        self.translations[target.0 as usize].incoming.push(id);
        code
    }

    /// Makes an edge's jump lead to the end of the hot section, by falling through where it can. True if so.
    fn lead_here(&mut self, id: EdgeId) -> bool {
        let (jump, here) = (self.edge(id).jump, self.asm.here());
        let is_last = |jump: Jump| jump.is_unconditional() && jump.end() == here;
        let other = self.edges.get_mut(id.0 as usize + 1);
        match other.filter(|other| other.code.is_none() && is_last(other.jump) && other.jump.start() == jump.end()) {
            Some(other) if !jump.is_unconditional() => {
                self.asm.rewind(Section::Hot, jump.start());
                other.jump = self.asm.jump(jump.code().negate_condition_code(), other.unlinked);
            }
            _ if is_last(jump) => self.asm.rewind(Section::Hot, jump.start()),
            _ => {
                self.asm.land(jump);
                return false;
            }
        }
        true
    }

    /// Has an edge translated again if that was done while it was the only one.
    pub(super) fn start_predicting(&mut self, id: EdgeId) {
        if self.edge(id).code.is_some() && !self.edge(id).is_predicted {
            self.unlink(id);
            self.detours += 1;
        }
    }

    pub(super) fn unlink(&mut self, id: EdgeId) {
        let edge = &mut self.edges[id.0 as usize];
        match edge.code.take() {
            Some(code) if edge.falls_in => edge.jump = self.asm.divert(code, edge.unlinked).0,
            // Otherwise code that keeps changing would be reached through a jump for each of its past versions.
            Some(_) => self.asm.aim(edge.jump, edge.unlinked),
            None => {}
        }
    }
}

impl Emitter<'_> {
    /// Emits a jump of kind `code` to an edge that is translated when it is first taken.
    pub fn open_edge(&mut self, code: Code, way: Way, target: u64) -> EdgeId {
        let id = EdgeId(self.jit.edges.len() as u32);
        let unlinked = self.cold_exit(Reason::Unlinked(id));
        let (jump, from, flags) = (self.jit.asm.jump(code, unlinked), self.id, self.flags);
        let (code, route, falls_in) = (None, None, false);
        let edge = Edge {
            from,
            way,
            target,
            flags,
            jump,
            unlinked,
            falls_in,
            code,
            route,
            may_be_entry: false,
            is_predicted: false,
        };
        self.jit.edges.push(edge);
        id
    }

    fn move_stack(&mut self, id: EdgeId, route: &Route, may_be_entry: bool) {
        let (ending, stays) = (self.block.ending, route.target.function == self.block.function);
        if stays && !ending.is_call() && ending != Ending::IndirectJump {
            return;
        }
        let give_up = self.cold_exit(Reason::Transfer(id));
        if ending == Ending::IndirectJump {
            // It may be a `longjmp`, or a switch to another stack.
            self.op2(Mov_r64_rm64, SCRATCH, field!(top));
            let frame_sp = at(SCRATCH, offset_of!(Frame, sp) as i32);
            if stays {
                self.op2(Cmp_r64_rm64, RSP, frame_sp);
                self.jit.asm.jump(Ja_rel32_64, give_up);
                return;
            }
            self.op2(Lea_r64_m, SPARE, at(RSP, 8 + NEAR_STACK_BYTES as i32));
            self.op2(Sub_r64_rm64, SPARE, frame_sp);
            self.op2(Cmp_rm64_imm32, SPARE, 2 * NEAR_STACK_BYTES as i32);
            self.jit.asm.jump(if may_be_entry { Ja_rel32_64 } else { Jmp_rel32_64 }, give_up);
        }
        self.op2(Mov_r64_rm64, SPARE, slot(route.link()));
        self.op2(Test_rm64_r64, SPARE, SPARE);
        self.jit.asm.jump(Je_rel32_64, give_up);
        if ending.is_call() { self.call(give_up) } else { self.op2(Mov_r64_rm64, TALLY, SPARE) }
    }

    /// Pushes a frame with a host call on the shadow stack, and goes on in the tally in [`SPARE`].
    fn call(&mut self, give_up: u32) {
        let new = |offset: usize| at(SCRATCH, offset as i32 - size_of::<Frame>() as i32);
        self.op2(Mov_r64_rm64, SCRATCH, field!(top));
        self.op2(Cmp_r64_rm64, SCRATCH, field!(limit));
        self.jit.asm.jump(Jbe_rel32_64, give_up);
        self.op2(Mov_rm64_r64, new(offset_of!(Frame, caller)), TALLY);
        self.op2(Mov_rm64_r64, new(offset_of!(Frame, sp)), RSP);
        self.op2(Mov_r64_rm64, TALLY, SPARE);
        self.store_constant(new(offset_of!(Frame, return_address)), self.block.end(), SPARE, |_| {});
        self.op2(Lea_r64_m, SPARE, at(RSP, -8));
        self.op2(Lea_r64_m, RSP, new(offset_of!(Frame, return_address)));
        let call = self.jit.asm.jump_ahead(Call_rel32_64);

        self.op2(Mov_r64_rm64, RSP, SPARE);
        let going = std::mem::replace(&mut self.flags, Flags::Saved);
        self.open_edge(Jmp_rel32_64, Way::Returned, self.block.end());
        self.flags = going;

        self.jit.asm.land(call);
        self.op2(Mov_rm64_r64, field!(top), RSP);
        self.op2(Mov_r64_rm64, RSP, SPARE);
    }
}
