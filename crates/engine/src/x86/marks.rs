//! What the core does where the program or a trigger changes what is counted, and after calls of allocators.

use iced_x86::Register;
use whyslow_guest::Memory;
use whyslow_isa::Isa;

use super::block::BlockId;
use super::core::Core;
use super::jit::{BUDGET_SHIFT, Pending};
use crate::heap::{Call, Event};
use crate::regions::{Reply, Request};
use crate::triggers::Mark;

impl Core {
    /// A marked block is about to run.
    pub(super) fn fire(&mut self, id: BlockId, mark: Mark, memory: &Memory) {
        self.change_scope(|core| {
            core.triggers.fire(mark, &mut core.stacks);
            if mark.has_hook {
                core.triggers.regions.enter_function(&mut core.stacks, &core.functions);
            }
            if mark.may_be_request {
                core.follow_request(core.blocks[id].pc, memory);
            }
        });
        self.with_tracer(|tracer, program| tracer.reopen(id, program));
    }

    fn follow_request(&mut self, pc: u64, memory: &Memory) {
        let block = self.jit.context().gpr[Register::RAX.number()];
        let Some(request) = Request::read(Isa::X86_64, pc, block, memory) else { return };
        match self.triggers.regions.follow(request, &mut self.stacks) {
            Reply::Nothing => {}
            Reply::Answer(answer) => self.jit.context().gpr[Register::RDX.number()] = answer,
            Reply::EmptyCaches => self.empty_caches(),
        }
    }

    /// Rust has moved the call stack, and may have ended calls that something waits for.
    #[inline]
    pub(super) fn follow_unwinding(&mut self) {
        let pending = &mut self.jit.context().pending;
        if self.stacks.thread.top.addr() > pending.frame {
            *pending = Pending::default();
        }
        if self.triggers.regions.has_left_function(&mut self.stacks) {
            self.change_scope(|core| core.triggers.regions.leave_functions(&mut core.stacks));
        }
    }

    /// The tracer must have had all that came before.
    fn change_scope(&mut self, change: impl FnOnce(&mut Self)) {
        self.report_untraced();
        self.with_tracer(|_, _| {});
        change(self);
        self.tell_heap_of_region();
        self.steer_tracing();
    }

    pub(super) fn tell_heap_of_region(&mut self) {
        let change = self.heap_region.as_mut().and_then(|it| it.change(&self.stacks, &self.triggers.regions));
        self.heap_events.extend(change.map(|event| (self.jit.context().record_count(), event)));
    }

    /// Takes the calls that translated code has just logged, while their tallies are where they were. It had `grant`
    /// instructions, which are not yet among the core's.
    pub(super) fn collect_calls(&mut self, grant: u64) {
        let floor = self.jit.context().floor;
        for (position, logged) in self.jit.context().take_calls() {
            let time = self.instructions + (grant as i64 - ((logged.budget - floor) >> BUDGET_SHIFT)) as u64;
            // Freeing logs no tally.
            let tally = if logged.new == 0 { self.stacks.thread.tally } else { logged.tally };
            // SAFETY: translated code has just counted in it, and only Rust moves tallies.
            let (_, context, _) = unsafe { self.stacks.tally_at(tally) };
            let call = Call {
                old: logged.old,
                new: logged.new,
                size: logged.size.saturating_mul(logged.count),
                time,
                context,
            };
            self.heap_events.push((position, Event::Call(call)));
        }
    }
}
