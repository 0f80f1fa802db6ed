//! Finds a goroutine's callers when Go's scheduler resumes it.
//!
//! Go moves stacks to grow and shrink them, and every goroutine leaves through the scheduler's own stack, so a stack
//! pointer cannot name a suspended goroutine. But Go keeps frame pointers, and they lead through all its frames.

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use whyslow_guest::Memory;
use whyslow_stacks::{FunctionId, Suspended, Target};

use super::core::Core;

/// A deeper goroutine loses its outermost callers, which bounds the cost of a switch.
const MOST_FRAMES: usize = 4096;
const WORD: u64 = 8;

/// The call that returns to `address`.
fn call_before(address: u64, memory: &Memory) -> Option<Instruction> {
    // The lengths of the calls that Go's compiler emits.
    [5, 2, 3].into_iter().find_map(|length| {
        let pc = address.checked_sub(length)?;
        let insn = Decoder::with_ip(64, memory.code(pc)?.0, pc, DecoderOptions::NONE).decode();
        ((insn.is_call_near() || insn.is_call_near_indirect()) && insn.next_ip() == address).then_some(insn)
    })
}

impl Core {
    pub fn resumes_goroutines(&self, function: FunctionId) -> bool {
        matches!(self.functions.function(function).name.as_str(), "gogo" | "runtime.gogo")
    }

    /// The registers are the goroutine's already.
    pub fn resume_goroutine(&mut self, target: Target, memory: &Memory) {
        let registers = &self.jit.context().gpr;
        let (mut sp, mut frame) = (registers[Register::RSP.number()], registers[Register::RBP.number()]);
        // After a recovered panic, the frame pointer is still in the frames that were abandoned.
        while frame < sp
            && let Some(outer) = memory.load(frame, 8).filter(|&outer| outer > frame)
        {
            frame = outer;
        }
        let (mut callers, mut callee, mut may_lack_frame) = (Vec::new(), target.function, true);
        while callers.len() < MOST_FRAMES {
            // In a prologue or a leaf, the return address is on top and the frame pointer is still the caller's.
            let lacks_frame = may_lack_frame && self.returns_from(callee, sp, memory);
            let slot = if lacks_frame { sp } else { frame.wrapping_add(WORD) };
            if !lacks_frame {
                // The outermost frame holds a null pointer, and returns to no real caller.
                let Some(outer) = memory.load(frame, 8).filter(|&outer| frame >= sp && outer > frame) else { break };
                frame = outer;
            }
            let Some(return_address) = memory.load(slot, 8).filter(|&pc| memory.code(pc).is_some()) else { break };
            let call = call_before(return_address, memory);
            // Without a call, a signal's handler has made one up.
            let pc = call.map_or(return_address, |call| call.ip());
            (sp, callee, may_lack_frame) = (slot + WORD, self.functions.target(pc).function, call.is_none());
            callers.push(Suspended { function: callee, pc, return_address, sp });
        }
        self.stacks.adopt(&callers, target, sp);
    }

    /// Whether the word at `sp` can be the address that `function` returns to.
    fn returns_from(&mut self, function: FunctionId, sp: u64, memory: &Memory) -> bool {
        let call = memory.load(sp, 8).and_then(|address| call_before(address, memory));
        let entry = self.functions.function(function).entry;
        call.is_some_and(|call| call.is_call_near_indirect() || call.near_branch_target() == entry)
    }
}
