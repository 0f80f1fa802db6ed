//! Gets from one block to the next when translated code cannot: finds or translates it, and moves the call stack.

use iced_x86::Register;
use whyslow_guest::{Exception, Memory};
use whyslow_stacks::Site;

use super::block::{BlockId, Way};
use super::core::{Core, Next, Stopped};
use super::decode::{Decoded, Ending, first_bits};
use super::flags::NeededFlags;
use super::jit::{Arrival, EdgeId, Fresh, NEAR_STACK_BYTES};
use crate::heap::Signature;

const WORD: u64 = 8;

impl Core {
    /// The block at `pc`, and what translating it takes if that has not been done. Tallies may move.
    fn block_at(&mut self, pc: u64, memory: &Memory) -> Result<(BlockId, Option<Fresh>), Exception> {
        // A suspended block may belong to a function that is no longer there.
        if let Some(id) = self.jit.find(pc)
            && (!self.jit.is_suspended(id) || self.revive_or_retire(id, memory))
        {
            return Ok((id, None));
        }
        self.drain();
        let (function, limit) = (self.functions.target(pc).function, self.functions.range(pc).end);
        let code = Decoded::at(pc, limit, memory, |pc, bits| self.triggers.mark(pc, bits).is_some())?;
        self.note_features(&code);
        let (id, accesses) = self.blocks.intern(&code, function, &mut self.stacks);
        let mut mark = self.triggers.mark(pc, first_bits(code.bytes_of(&code.insns[0])));
        if self.triggers.regions.has_hook(pc, function, &self.functions) {
            mark.get_or_insert_default().has_hook = true;
        }
        let allocator = self.triggers.follows_heap.then(|| Signature::at(pc, function, &self.functions)).flatten();
        Ok((id, Some(Fresh { needs_flags: NeededFlags::of(&code, memory), code, accesses, mark, allocator })))
    }

    pub fn look_up(&mut self, memory: &Memory) -> Next {
        self.follow_unwinding();
        // Each time waits four times as long as the last.
        let is_due = self.instructions > 4 * self.flushed_at && self.jit.is_worth_redoing(self.instructions);
        if self.jit.is_nearly_full() || is_due {
            self.flushed_at = self.instructions;
            self.jit.flush();
            self.stacks.forget_resumes();
        }
        let pc = self.jit.context().rip;
        let (id, fresh) = match self.block_at(pc, memory) {
            Ok(found) => found,
            Err(exception) => return Next::Stop(Stopped::Exception(exception)),
        };
        if let Some(fresh) = fresh {
            self.jit.translate(id, &fresh, &self.blocks);
        }
        if self.blocks[id].function != self.stacks.function() {
            self.stacks.relocate(self.functions.target(pc));
        }
        self.record_fetches(id);
        Next::Head(id)
    }

    /// Translates an edge that is about to be taken, and its target.
    pub fn link(&mut self, id: EdgeId, memory: &Memory) -> Next {
        self.drain();
        let edge = self.jit.edge(id);
        let target = self.functions.target(edge.target);
        let route =
            (edge.way != Way::Returned).then(|| self.blocks.route(edge.from, edge.way, target, &mut self.stacks));
        // Without a target, the edge ends in Rust, where the fault is raised or the full buffer is flushed.
        let found = if self.jit.is_nearly_full() { None } else { self.block_at(edge.target, memory).ok() };
        // A call that ends its function does not expect to return.
        let found = found.filter(|_| route.is_some() || target.function == self.blocks[edge.from].function);
        let found = found.filter(|(block, _)| self.blocks[*block].function == target.function);
        // Generated code has no known entries, so any place in it may be one.
        let may_be_entry = target.is_entry || self.functions.module_of(target.function).is_none();
        let code = self.jit.link(id, Arrival { route, found, may_be_entry }, &self.blocks);
        Next::Resume(code)
    }

    pub fn link_new_target(&mut self, block: BlockId, memory: &Memory) -> Next {
        let target = self.jit.context().rip;
        let edge = self.jit.add_case(block, target, &self.blocks);
        self.link(edge, memory)
    }

    /// Finishes an edge that has been counted. A call has stored its return address, but not yet moved `rsp`.
    pub fn transfer(&mut self, id: EdgeId, memory: &Memory) -> Next {
        let edge = self.jit.edge(id);
        let block = &self.blocks[edge.from];
        let resumes_goroutine = block.ending == Ending::IndirectJump && self.resumes_goroutines(block.function);
        let context = self.jit.context();
        context.rip = edge.target;
        let Some(route) = edge.route else { return Next::Lookup };
        let (site, target) = (Site { pc: block.last_pc(), link: route.link(), indirect: false }, route.target);
        let sp = &mut context.gpr[Register::RSP.number()];
        // The stacks take a callee to start with the stack pointer that its caller had.
        let outside = sp.wrapping_add(WORD);
        match block.ending {
            _ if resumes_goroutine => self.resume_goroutine(target, memory),
            Ending::Call | Ending::IndirectCall => {
                self.stacks.call(site, target, block.end(), *sp);
                *sp = sp.wrapping_sub(WORD);
            }
            Ending::IndirectJump if target.function == block.function => self.stacks.indirect_jump(site, target, *sp),
            Ending::IndirectJump
                if !edge.may_be_entry || self.stacks.frame_sp().abs_diff(outside) > NEAR_STACK_BYTES =>
            {
                self.stacks.indirect_jump(site, target, if target.is_entry { outside } else { *sp });
            }
            _ => self.stacks.jump(site, target),
        }
        Next::Lookup
    }

    pub fn unmatched_return(&mut self, id: BlockId) -> Next {
        let context = self.jit.context();
        let (pc, sp) = (context.rip, context.gpr[Register::RSP.number()]);
        let block = &self.blocks[id];
        let foreseen = self.stacks.return_address() == pc && context.return_depth > 0;
        context.return_depth = context.return_depth.saturating_sub(1);
        context.cycles += u64::from(!foreseen) * u64::from(block.penalty(&self.blocks.machine));
        self.stacks.counters()[block.leave_slot as usize + usize::from(!foreseen)] += 1;
        if !self.stacks.try_return(pc, sp) {
            self.stacks.unmatched_return(self.functions.target(pc), sp);
        }
        Next::Lookup
    }

    /// A block is entered whose code has changed, or may have.
    pub fn check_stale(&mut self, id: BlockId, memory: &Memory) -> Next {
        self.jit.context().rip = self.blocks[id].pc;
        if self.revive_or_retire(id, memory) { Next::Head(id) } else { Next::Lookup }
    }

    /// Whether the block may run again.
    fn revive_or_retire(&mut self, id: BlockId, memory: &Memory) -> bool {
        let (block, pc) = (&self.blocks[id], self.blocks[id].pc);
        let is_same = memory.code(pc).is_some_and(|(code, is_writable)| {
            code.starts_with(&block.bytes) && (!is_writable || self.jit.checks_itself(id))
        });
        let is_revived = is_same && self.functions.target(pc).function == block.function && self.jit.revive(id, pc);
        if !is_revived {
            self.jit.retire(id, pc);
        }
        is_revived
    }
}
