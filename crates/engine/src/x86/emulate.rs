//! Runs the instructions that would tell the guest about the host, and explains those that cannot run at all.

use iced_x86::{Instruction, Mnemonic, Register};
use whyslow_guest::x86::Registers;
use whyslow_guest::{Clock, Exception, Memory, ThreadId, World};
use whyslow_isa::x86::disassemble;
use whyslow_machine::host_has;

use super::core::Core;
use super::decode::{Decoded, fetch, is_refused};
use super::jit::{ARITHMETIC_FLAGS, CARRY_FLAG};
use crate::diagnosis;

/// Addresses from here on are not a user's.
const USER_LIMIT: u64 = 1 << 47;

fn set(registers: &mut Registers, register: Register, value: u64) {
    let whole = &mut registers.gpr[register.full_register().number()];
    *whole = match register.size() {
        2 => *whole & !0xffff | value & 0xffff,
        4 => value & 0xffff_ffff,
        _ => value,
    };
}

fn get(registers: &Registers, register: Register) -> u64 {
    registers.gpr[register.full_register().number()] & u64::MAX >> (64 - 8 * register.size())
}

fn set_pair(registers: &mut Registers, value: u64) {
    set(registers, Register::EAX, value);
    set(registers, Register::EDX, value >> 32);
}

/// What Linux makes of a general-protection fault.
fn protection_fault(error: u32) -> Option<Exception> {
    Some(Exception::Signal { signal: libc::SIGSEGV, code: libc::SI_KERNEL, address: 0, trap: 13, error })
}

/// `pushf` and `popf`. The host never sees the alignment flag, which Java toggles to tell a 386 from its successors.
fn move_flags(insn: &Instruction, world: &mut dyn World, thread: ThreadId) -> Option<Exception> {
    const TRAP_FLAG: u64 = 1 << 8;
    /// Direction, nested task, alignment and ID.
    const OTHER_USER_FLAGS: u64 = 0x24_4400;
    const RESUME_FLAG: u64 = 1 << 16;
    let step = insn.stack_pointer_increment();
    let (bytes, &mut Registers { mut rflags, gpr, .. }) = (step.unsigned_abs() as u8, world.registers(thread));
    let before = gpr[Register::RSP.number()];
    let after = before.wrapping_add_signed(step.into());
    if step < 0 {
        if world.memory().store(after, bytes, rflags & !RESUME_FLAG).is_none() {
            return Some(Exception::StoreFault { address: after });
        }
    } else {
        let Some(popped) = world.memory().load(before, bytes) else {
            return Some(Exception::LoadFault { address: before });
        };
        if popped & TRAP_FLAG != 0 {
            return Some(Exception::Unsupported);
        }
        let changed = (ARITHMETIC_FLAGS | OTHER_USER_FLAGS) & u64::MAX >> (64 - 8 * bytes);
        rflags = rflags & !changed | popped & changed;
    }
    let registers = world.registers(thread);
    (registers.rflags, registers.gpr[Register::RSP.number()], registers.rip) = (rflags, after, insn.next_ip());
    None
}

impl Core {
    /// Runs the instruction at `rip`, and returns what the world must then do.
    pub fn emulate(
        &self,
        insn: &Instruction,
        world: &mut dyn World,
        thread: ThreadId,
        now: Clock,
    ) -> Option<Exception> {
        use Mnemonic::*;
        let from_world = match insn.mnemonic() {
            _ if is_refused(insn) => return Some(Exception::Unsupported),
            Syscall => return Some(Exception::EnvironmentCall),
            Pushf | Pushfq | Popf | Popfq => return move_flags(insn, world, thread),
            Rdrand | Rdseed => world.random(),
            // A tick is a nanosecond on every machine, so that the machine does not change what the guest does.
            Rdtsc | Rdtscp => world.timestamp(now),
            _ => 0,
        };
        let registers = world.registers(thread);
        let (operand, mut next, mut trap) = (insn.op0_register(), insn.next_ip(), None);
        match insn.mnemonic() {
            Cpuid => {
                let [leaf, subleaf] = [Register::EAX, Register::ECX].map(|name| get(registers, name) as u32);
                let names = [Register::EAX, Register::EBX, Register::ECX, Register::EDX];
                for (name, value) in names.into_iter().zip(self.cpuid.query(leaf, subleaf)) {
                    set(registers, name, value.into());
                }
            }
            Xgetbv if get(registers, Register::ECX) > 1 => return protection_fault(0),
            Xgetbv => set_pair(registers, self.cpuid.xcr0()),
            Rdtsc => set_pair(registers, from_world),
            Rdtscp => {
                set_pair(registers, from_world);
                set(registers, Register::ECX, 0);
            }
            Rdpid => set(registers, operand, 0),
            Rdrand | Rdseed => {
                set(registers, operand, from_world);
                registers.rflags = registers.rflags & !ARITHMETIC_FLAGS | CARRY_FLAG;
            }
            Rdfsbase => set(registers, operand, registers.fs_base),
            Rdgsbase => set(registers, operand, registers.gs_base),
            Wrfsbase | Wrgsbase if get(registers, operand).wrapping_add(USER_LIMIT) >= 2 * USER_LIMIT => {
                return protection_fault(0);
            }
            Wrfsbase => registers.fs_base = get(registers, operand),
            Wrgsbase => registers.gs_base = get(registers, operand),
            // Any transaction may abort at once.
            Xbegin => {
                set(registers, Register::EAX, 0);
                next = insn.near_branch_target();
            }
            Int1 => trap = Some((libc::SIGTRAP, libc::TRAP_BRKPT, next, 1)),
            Int if insn.immediate8() == 4 => trap = Some((libc::SIGSEGV, libc::SI_KERNEL, 0, 4)),
            Int if insn.immediate8() != 3 => return protection_fault(u32::from(insn.immediate8()) << 3 | 2),
            _ => trap = Some((libc::SIGTRAP, libc::SI_KERNEL, 0, 3)),
        }
        registers.rip = next;
        trap.map(|(signal, code, address, trap)| Exception::Signal { signal, code, address, trap, error: 0 })
    }

    /// Warns of instructions that the host runs and the described machine would not.
    pub fn note_features(&mut self, code: &Decoded) {
        for insn in code.insns.iter().filter(|insn| insn.encoding() != iced_x86::EncodingKind::Legacy) {
            for &feature in insn.cpuid_features() {
                if self.features_seen.insert(feature) && !self.cpuid.describes(feature) && host_has(feature) {
                    self.warnings.push(format!(
                        "the program uses {feature:?}, which {} lacks, so those instructions' cycles are a guess; \
                         choose a machine that has it with -m",
                        self.blocks.machine.name
                    ));
                }
            }
        }
    }

    /// The cause and remedy, if `exception` is for an instruction that another computer, or no profiler, would run.
    pub fn diagnose(&mut self, exception: Exception, pc: u64, memory: &Memory) -> Option<String> {
        let problem = match exception {
            Exception::Unsupported => match fetch(pc, memory) {
                Ok((insn, _)) if matches!(insn.mnemonic(), Mnemonic::Int | Mnemonic::Sysenter) => {
                    "makes a 32-bit system call, which whyslow does not support; use `syscall`".to_owned()
                }
                Ok((insn, _)) if is_refused(&insn) => {
                    "uses segments or protection keys, which whyslow does not support; leave that code out".to_owned()
                }
                Ok((insn, _)) if matches!(insn.mnemonic(), Mnemonic::Popf | Mnemonic::Popfq) => {
                    "sets the trap flag, which whyslow does not support; leave that code out".to_owned()
                }
                _ => "or one after it made whyslow's own code fault; please report this".to_owned(),
            },
            Exception::Signal { signal: libc::SIGILL, .. } => {
                let (insn, _) = fetch(pc, memory).ok().filter(|(insn, _)| !insn.is_privileged())?;
                let feature = insn.cpuid_features().iter().find(|&&feature| !host_has(feature))?;
                format!(
                    "needs {feature:?}, which this computer lacks; rebuild with an -march that leaves it out, or \
                     profile on a computer that has it"
                )
            }
            _ => return None,
        };
        let text = fetch(pc, memory).map(|(insn, _)| disassemble(&insn)).unwrap_or_default();
        Some(format!("the instruction `{text}` {} {problem}", diagnosis::place(pc, &mut self.functions)))
    }
}
