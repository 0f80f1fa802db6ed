//! Says where an attached core is and what it waits for, so that a deadlock or a contended line can be named.

use whyslow_guest::ThreadId;

use super::{Core, State};
use crate::attached::{Frame, Spot};
use crate::riscv;
use crate::session::Session;

impl Core {
    /// Where the core is, unless it has no thread.
    pub fn spot(&self) -> Option<Spot> {
        self.asked.map(|(access, _)| access.spot).or(self.resting)
    }

    /// Where each of the threads of an idle core is, oldest first.
    pub fn thread_spots(&mut self) -> Vec<Spot> {
        let Session { processor, threads, last_thread, .. } = &mut self.session;
        let mut positions: Vec<(ThreadId, u64)> = threads.iter().map(|(&thread, at)| (thread, at.pc)).collect();
        positions.sort_unstable();
        let mut spots = Vec::new();
        for (thread, pc) in positions {
            processor.books().stacks.select_thread(thread.0);
            spots.push(Spot { context: processor.books().stacks.current_context(), pc });
        }
        if threads.contains_key(&*last_thread) {
            processor.books().stacks.select_thread(last_thread.0);
        }
        spots
    }

    /// The call stack at one of this core's spots, innermost first, with inlined functions.
    pub fn stack(&mut self, spot: Spot) -> Vec<Frame> {
        let riscv::Core { stacks, functions, .. } = self.riscv().core();
        let caller = |spot: &Spot| stacks.context(spot.context).0.map(|it| Spot { context: it.context, pc: it.pc });
        let mut stack = Vec::new();
        for Spot { context, pc } in std::iter::successors(Some(spot), caller) {
            let function = stacks.context(context).1;
            let name = &functions.function(function).name;
            let frames = crate::assemble::frames(functions, function, pc);
            if frames.is_empty() {
                stack.push(Frame { function: name.clone(), file: String::new(), line: 0 });
            }
            stack.extend(frames.iter().rev().map(|frame| Frame {
                function: frame.function.as_deref().unwrap_or(name).into(),
                file: frame.file.as_deref().unwrap_or_default().into(),
                line: frame.line,
            }));
        }
        stack
    }

    /// The variable of the program, or of a library, that holds `address`, as in `counts[2]` or `stats.hits`.
    pub fn variable_at(&mut self, address: u64) -> Option<String> {
        let modules = self.riscv().core().functions.modules();
        modules.iter().find_map(|module| module.image.variable_at(address.wrapping_sub(module.bias)))
    }

    /// If the core is in a short loop that nothing but another core can end: where it polls, and which address. `peek`
    /// gives what a load from a device's region and address would read, or `None` if that would have an effect.
    pub fn spins(&mut self, peek: &dyn Fn(usize, u64) -> Option<u64>) -> Option<(Spot, Option<u64>)> {
        let (now, spot, is_in_quantum) =
            (self.clock(), self.spot()?, matches!(self.state, State::Held | State::Answered(_)));
        self.with_world(|core| {
            let Session { processor, world, last_thread, .. } = &mut core.session;
            let inner = processor.as_riscv()?.core();
            let hart = if is_in_quantum { inner.hart.clone() } else { world.hart(*last_thread).clone() };
            let (stubs, mip) = (world.stubs(), world.steady_mip(now));
            let poll = riscv::spins(hart, inner.xlen, inner.outside.as_ref()?, world.memory(), peek, &stubs, mip)?;
            let is_here = inner.functions.target(poll.pc).function == inner.stacks.context(spot.context).1;
            (!world.has_plans(now)).then_some((if is_here { Spot { pc: poll.pc, ..spot } } else { spot }, poll.address))
        })
    }
}
