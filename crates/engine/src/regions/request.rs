//! Reads what a program asks for with Valgrind's sequence of idle instructions. `whyslow_regions.h` uses the same one.

use whyslow_guest::Memory;
use whyslow_isa::Isa;

/// The last instruction of the sequence: `xchg rbx, rbx`, and RISC-V's `or a0, a0, a0`.
const LAST_INSTRUCTIONS: [u32; 2] = [0x00db_8748, 0x00a5_6533];
/// The four before it rotate `rdi` by two whole turns, or shift the zero register.
pub const PREAMBLE_BYTES: usize = 16;
const LONGEST_NAME: u64 = 1024;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const CALLGRIND: u64 = u16::from_be_bytes(*b"CT") as u64;
const WHYSLOW: u64 = u16::from_be_bytes(*b"WS") as u64;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Begin(String),
    End(String),
    Dump(Option<String>),
    Zero,
    Toggle,
    Instrument(bool),
    IsValgrind,
}

/// Whether an instruction with these bits may end a request.
#[inline]
pub fn may_be_request(bits: u32) -> bool {
    LAST_INSTRUCTIONS.contains(&bits)
}

pub fn preamble(isa: Isa) -> [u8; PREAMBLE_BYTES] {
    let amounts: [u32; 4] = match isa {
        Isa::X86_64 => [3, 13, 61, 51],
        Isa::Rv64 => [3, 13, 51, 61],
        Isa::Rv32 => [3, 13, 19, 29],
    };
    let encode = |amount: u32| if isa == Isa::X86_64 { amount << 24 | 0xc7_c148 } else { amount << 20 | 0x5013 };
    std::array::from_fn(|byte| encode(amounts[byte / 4]).to_le_bytes()[byte % 4])
}

impl Request {
    /// The request that ends at `pc`, whose number and arguments are the words at `block`. Other tools' give `None`.
    pub fn read(isa: Isa, pc: u64, block: u64, memory: &Memory) -> Option<Self> {
        let mut before = [0; PREAMBLE_BYTES];
        memory.read(pc.checked_sub(PREAMBLE_BYTES as u64)?, &mut before).filter(|()| before == preamble(isa))?;
        let width = isa.xlen().bits() as u64 / 8;
        let word = |index: u64| memory.load(block.checked_add(index * width)?, width as u8);
        // A name ends at its length, or at a zero.
        let name = |length: u64| {
            let (start, length) = (word(1)?, length.min(LONGEST_NAME));
            let byte = |offset| memory.load(start.checked_add(offset)?, 1).filter(|&byte| byte != 0);
            let bytes: Vec<u8> = (0..length).map_while(byte).map(|byte| byte as u8).collect();
            let name = String::from_utf8_lossy(&bytes);
            Some(if name.trim().is_empty() { "unnamed" } else { name.trim() }.to_owned())
        };
        Some(match word(0).map(|number| (number >> 16, number & 0xffff))? {
            (0, RUNNING_ON_VALGRIND) => Self::IsValgrind,
            (CALLGRIND, 0) => Self::Dump(None),
            (CALLGRIND, 1) => Self::Zero,
            (CALLGRIND, 2) => Self::Toggle,
            (CALLGRIND, 3) => Self::Dump(name(u64::MAX)),
            (CALLGRIND, 4) => Self::Instrument(true),
            (CALLGRIND, 5) => Self::Instrument(false),
            (WHYSLOW, 0) => Self::Begin(name(word(2)?)?),
            (WHYSLOW, 1) => Self::End(name(word(2)?)?),
            _ => return None,
        })
    }
}
