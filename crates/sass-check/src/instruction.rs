//! One instruction: its text, its control bits, and what it reads and writes.

use crate::opcodes::{Unit, unit_of};
use crate::operands::{self, Access, Syntax};
use crate::place::{Place, Places};

pub const BYTES: u32 = 16;
pub const CONTROL_BITS: u128 = ((1 << 21) - 1) << 105;

/// What the assembler decided about scheduling.
#[derive(Clone, Copy)]
pub struct Control {
    /// Cycles until the next instruction may issue.
    pub stall: u8,
    /// The scoreboard that is released when the results are written.
    pub written: Option<u8>,
    /// The scoreboard that is released when the operands have been read.
    pub read: Option<u8>,
    /// A bit for each scoreboard that is awaited before issuing.
    pub waits: u8,
    pub reuse: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    Always,
    Never,
    When(Place, bool),
}

impl Guard {
    /// Whether no thread passes both, as long as the predicate keeps its value.
    pub fn excludes(self, other: Self) -> bool {
        matches!(self, Self::When(place, value) if other == Self::When(place, !value))
    }
}

pub struct Instruction {
    pub address: u32,
    pub bits: u128,
    /// Without reuse flags, and with each target as an offset in the section, so that it reads the same anywhere.
    pub text: String,
    pub unit: Option<Unit>,
    pub guard: Guard,
    pub control: Control,
    /// With the guard.
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
    /// Offsets in the section to which it may pass control.
    pub targets: Vec<u32>,
}

impl Instruction {
    pub fn new(address: u32, bits: u128, text: String, targets: Vec<u32>) -> Self {
        let field = |start: u32, width: u32| (bits >> start & ((1 << width) - 1)) as u8;
        let scoreboard = |start| Some(field(start, 3)).filter(|&number| number != 7);
        let control = Control {
            stall: field(105, 4),
            written: scoreboard(110),
            read: scoreboard(113),
            waits: field(116, 6),
            reuse: field(122, 4),
        };
        let syntax = Syntax::of(&text);
        let guard = match (syntax.guard, Place::named(syntax.guard.trim_start_matches('!'))) {
            (guard, Some(place)) => Guard::When(place, !guard.starts_with('!')),
            ("!PT" | "!UPT", _) => Guard::Never,
            _ => Guard::Always,
        };
        let (mut reads, mut writes) = operands::accesses(&syntax);
        match guard {
            Guard::When(place, _) => reads.push(Access::guard(place)),
            Guard::Never => (reads, writes) = Default::default(),
            Guard::Always => {}
        }
        let is_on_double_unit = syntax.opcode == "HFMA2" && syntax.has("MMA");
        let unit = if is_on_double_unit { Some(Unit::Double) } else { unit_of(syntax.opcode) };
        Self { address, bits, text: text.replace(".reuse", ""), unit, guard, control, reads, writes, targets }
    }

    pub fn syntax(&self) -> Syntax<'_> {
        Syntax::of(&self.text)
    }

    /// The opcode with its modifiers.
    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').find(|word| !word.starts_with('@')).unwrap_or_default()
    }

    pub fn opcode(&self) -> &str {
        self.mnemonic().split('.').next().unwrap_or_default()
    }

    pub fn places_read(&self) -> Places {
        self.reads.iter().map(|access| access.place).collect()
    }

    pub fn places_written(&self) -> Places {
        self.writes.iter().map(|access| access.place).collect()
    }

    /// What no longer has its old value in any thread.
    pub fn places_replaced(&self) -> Places {
        if self.guard == Guard::Always { self.places_written() } else { Places::default() }
    }

    pub fn writes_to(&self, place: Place) -> bool {
        self.writes.iter().any(|access| access.place == place)
    }

    /// Whether some thread may go elsewhere than to the next instruction.
    pub fn may_leave(&self) -> bool {
        self.unit == Some(Unit::Control)
            && (!self.targets.is_empty() || matches!(self.opcode(), "CALL" | "RET" | "EXIT" | "BRX" | "BRXU"))
    }

    /// Whether some thread may go straight on to the next instruction.
    pub fn may_continue(&self) -> bool {
        if !self.may_leave() || self.guard != Guard::Always {
            return true;
        }
        // A branch's condition may also be an operand.
        self.opcode() == "BRA" && self.text.contains(',') || self.reads.iter().any(Access::is_predicate)
    }
}
