//! Unwinds copies of x86-64 stacks.
//!
//! It follows every register that a callee preserves: the dynamic linker, hand-written code and functions that realign
//! the stack keep their frame's address in others than `rsp` and `rbp`.

use std::rc::Rc;

use gimli::{
    CfaRule, Encoding, EvaluationResult, Expression, Format, LittleEndian, Location, Register, RegisterRule,
    UnwindContext, UnwindExpression, Value, X86_64,
};
use rustc_hash::FxHashMap;

use super::tables::{Bytes, RESTORED, Rule, UnwindTables};

/// Those that are known, by DWARF's numbers. The return address's stands for the instruction pointer.
#[derive(Clone, Copy, Default)]
struct Registers([Option<u64>; 17]);

impl Registers {
    fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    fn with(mut self, register: Register, value: Option<u64>) -> Self {
        self.0[usize::from(register.0)] = value;
        self
    }
}

/// A thread's registers, and its stack from the pointer up.
pub struct Snapshot<'a> {
    registers: Registers,
    bottom: u64,
    stack: &'a [u8],
}

impl<'a> Snapshot<'a> {
    /// The registers that unwinding can use, as a mask of perf's numbers for them.
    pub const REGISTERS: u64 = 0xff_01ff;

    /// `register` gives one by perf's number. The instruction and stack pointers must be there.
    pub fn new(register: impl Fn(u32) -> Option<u64>, stack: &'a [u8]) -> Option<Self> {
        let registers = Registers([0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8].map(register));
        registers.get(X86_64::RA).and(registers.get(X86_64::RSP)).map(|bottom| Self { registers, bottom, stack })
    }

    /// The frame pointer, and those that it leads to inside the copy. They may go round in a circle.
    pub fn frame_pointers(&self) -> impl Iterator<Item = u64> {
        std::iter::successors(self.registers.get(X86_64::RBP), |&pointer| self.word(pointer))
    }

    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.stack.get(address.checked_sub(self.bottom)? as usize..)?.first_chunk()?))
    }

    /// The registers that a signal interrupted, if the kernel's `ucontext_t` is at `address`. Not every C library
    /// describes the code that a handler returns to.
    fn interrupted(&self, address: u64) -> Option<Registers> {
        const USER_CODE_SEGMENT: u16 = 0x33;
        let field = |index: u64| self.word(address.checked_add(8 * index)?);
        let register = |number: u64| field(5 + number);
        let (flags, link) = (field(0)?, field(1)?);
        let is_context = flags < 8 && link == 0 && register(18)? as u16 == USER_CODE_SEGMENT;
        is_context.then(|| Registers([13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16].map(register)))
    }
}

/// Why a stack has no more frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// It is complete.
    Root,
    /// The next caller is outside the copy. The frame pointer then had this value.
    OutsideCopy(u64),
    /// The next caller could not be found.
    Lost,
}

/// One frame, and the ways to its caller's registers.
struct Frame<'a> {
    snapshot: &'a Snapshot<'a>,
    registers: Registers,
    stack_pointer: u64,
}

impl Frame<'_> {
    fn read(&self, address: u64) -> Result<u64, End> {
        self.snapshot.word(address).ok_or(End::OutsideCopy(self.registers.get(X86_64::RBP).unwrap_or(0)))
    }

    fn by_rule(&self, rule: &Rule, tables: &UnwindTables) -> Result<Registers, End> {
        let evaluate = |expression, first| self.evaluate(tables.section_of(rule), expression, first);
        let known = |register| self.registers.get(register).ok_or(End::Lost);
        if matches!(rule.registers[0], None | Some(RegisterRule::Undefined)) {
            return Err(End::Root);
        }
        let base = match rule.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => known(register)?.wrapping_add_signed(offset),
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = Registers::default().with(X86_64::RSP, Some(base));
        for (register, how) in RESTORED.into_iter().zip(&rule.registers) {
            // An epilogue's rules go on naming the slots that it has popped.
            let saved_at = |address| if address < self.stack_pointer { known(register) } else { self.read(address) };
            let value = match *how {
                None | Some(RegisterRule::SameValue) => known(register),
                Some(RegisterRule::Offset(offset)) => saved_at(base.wrapping_add_signed(offset)),
                Some(RegisterRule::ValOffset(offset)) => Ok(base.wrapping_add_signed(offset)),
                Some(RegisterRule::Register(other)) => known(other),
                Some(RegisterRule::Expression(address)) => evaluate(address, Some(base)).and_then(saved_at),
                Some(RegisterRule::ValExpression(value)) => evaluate(value, Some(base)),
                Some(_) => Err(End::Lost),
            };
            caller = caller.with(register, if register == X86_64::RA { Some(value?) } else { value.ok() });
        }
        Ok(caller)
    }

    fn evaluate(&self, section: &[u8], place: UnwindExpression<usize>, first: Option<u64>) -> Result<u64, End> {
        const MOST_STEPS: u32 = 100;
        let bytes = section.get(place.offset..).and_then(|rest| rest.get(..place.length)).ok_or(End::Lost)?;
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(Bytes::new(bytes, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MOST_STEPS);
        first.into_iter().for_each(|value| evaluation.set_initial_value(value));
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(self.registers.get(register).ok_or(End::Lost)?))
                }
                Ok(EvaluationResult::RequiresMemory { address, size: 8, .. }) => {
                    evaluation.resume_with_memory(Value::Generic(self.read(address)?))
                }
                Ok(EvaluationResult::Complete) => match evaluation.as_result().first().map(|piece| &piece.location) {
                    Some(&Location::Address { address }) => return Ok(address),
                    _ => return Err(End::Lost),
                },
                _ => return Err(End::Lost),
            };
        }
    }

    fn by_frame_pointer(&self) -> Result<Registers, End> {
        match self.registers.get(X86_64::RBP) {
            // The ABI has the outermost frame clear it.
            Some(0) => Err(End::Root),
            Some(pointer) if pointer >= self.stack_pointer => {
                let saved = Registers::default().with(X86_64::RBP, Some(self.read(pointer)?));
                Ok(saved
                    .with(X86_64::RA, Some(self.read(pointer.wrapping_add(8))?))
                    .with(X86_64::RSP, Some(pointer.wrapping_add(16))))
            }
            _ => Err(End::Lost),
        }
    }
}

/// Remembers the rules that it has looked up, for all processes.
#[derive(Default)]
pub struct Unwinder {
    /// By the id of the tables and the offset in the module.
    rules: FxHashMap<(u64, u64), Option<Rule>>,
    context: UnwindContext<usize>,
}

impl Unwinder {
    const MOST_RULES: usize = 14_000;

    /// Appends the instruction, and then an address inside each call that led to it.
    ///
    /// `code_at` knows nothing of an address that holds no code. For others it gives the tables, if they are at hand,
    /// and the offset in the module.
    pub fn unwind(
        &mut self,
        snapshot: &Snapshot,
        chain: &mut Vec<u64>,
        mut code_at: impl FnMut(u64) -> Option<(Option<Rc<UnwindTables>>, u64)>,
    ) -> End {
        if self.rules.len() > Self::MOST_RULES {
            self.rules.clear();
        }
        let (mut registers, mut is_caller) = (snapshot.registers, false);
        // Each caller takes a word of the stack at least.
        for depth in 0..=snapshot.stack.len() / 8 {
            let (Some(ip), Some(stack_pointer)) = (registers.get(X86_64::RA), registers.get(X86_64::RSP)) else {
                break;
            };
            if ip == 0 && is_caller {
                return End::Root;
            }
            let address = ip - u64::from(is_caller);
            let code = code_at(address);
            chain.extend((depth == 0 || code.is_some()).then_some(address));
            let Some((Some(tables), offset)) = code else { break };
            if is_caller && let Some(interrupted) = snapshot.interrupted(stack_pointer) {
                (registers, is_caller) = (interrupted, false);
                continue;
            }
            let frame = Frame { snapshot, registers, stack_pointer };
            let caller =
                match self.rules.entry((tables.id, offset)).or_insert_with(|| tables.rule(offset, &mut self.context)) {
                    Some(rule) => frame.by_rule(rule, &tables),
                    // Code without rules has a frame pointer, unless it is a leaf whose caller is on top of the stack.
                    None => match snapshot.word(stack_pointer) {
                        Some(top) if !is_caller && tables.are_of_binary() && code_at(top).is_some() => Ok(registers
                            .with(X86_64::RA, Some(top))
                            .with(X86_64::RSP, Some(stack_pointer.wrapping_add(8)))),
                        _ => frame.by_frame_pointer(),
                    },
                };
            match caller {
                Ok(caller) if is_caller && caller.get(X86_64::RSP) == Some(stack_pointer) => break,
                Ok(caller) => (registers, is_caller) = (caller, true),
                Err(end) => return end,
            }
        }
        End::Lost
    }
}
