//! From an instruction's text to the places that it reads and writes.

use crate::place::{File, Place};

pub struct Syntax<'a> {
    /// Without the `@`, or empty.
    pub guard: &'a str,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<&'a str>,
}

impl<'a> Syntax<'a> {
    pub fn of(text: &'a str) -> Self {
        let (guard, text) = text.strip_prefix('@').and_then(|text| text.split_once(' ')).unwrap_or(("", text));
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
        let mut parts = mnemonic.split('.');
        let operands = operands.split(',').map(str::trim).filter(|operand| !operand.is_empty()).collect();
        Self { guard, opcode: parts.next().unwrap_or_default(), modifiers: parts.collect(), operands }
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    fn has_any(&self, modifiers: &[&str]) -> bool {
        modifiers.iter().any(|modifier| self.has(modifier))
    }

    /// How many registers a memory instruction moves.
    pub fn words(&self) -> u16 {
        if self.has_any(&["128", "F32x4", "F16x8", "BF16x8"]) {
            4
        } else {
            1 + u16::from(self.has_any(&["64", "U64", "S64", "F64", "F32x2", "F16x4", "BF16x4"]))
        }
    }
}

pub fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    i64::from_str_radix(digits.strip_prefix("0x")?, 16).ok().map(|value| sign * value)
}

#[derive(Clone, Copy)]
pub struct Access {
    pub place: Place,
    pub role: Role,
    /// Its position in a pair or vector of registers.
    pub word: u8,
    pub is_reused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Guard,
    /// The position among the results, or among the other operands.
    Operand(u8),
}

impl Access {
    pub fn guard(place: Place) -> Self {
        Self { place, role: Role::Guard, word: 0, is_reused: false }
    }

    pub fn is_predicate(&self) -> bool {
        matches!(self.place.file(), File::Predicate | File::UniformPredicate)
    }
}

/// What is read, apart from the guard, and what is written.
pub fn accesses(syntax: &Syntax) -> (Vec<Access>, Vec<Access>) {
    let (results, sources) = syntax.operands.split_at(result_count(syntax).min(syntax.operands.len()));
    let list = |operands: &[&str], width: fn(&Syntax, usize) -> u16| {
        let mut found = Vec::new();
        for (position, operand) in operands.iter().enumerate() {
            let (role, is_reused) = (Role::Operand(position as u8), operand.contains(".reuse"));
            for (first, count) in runs(syntax, operand, position, width) {
                found.extend(first.run(count).zip(0..).map(|(place, word)| Access { place, role, word, is_reused }));
            }
        }
        found
    };
    let (mut reads, mut writes) = (list(sources, source_width), list(results, result_width));
    if syntax.opcode == "BREAK" || syntax.has("CLEAR") {
        writes.extend(reads.iter().filter(|access| access.place.file() == File::Barrier));
    }
    if matches!(syntax.opcode, "R2P" | "UR2UP") && syntax.operands.len() > 2 && number(syntax.operands[2]).is_none() {
        // With a mask in a register, any predicate may keep its value.
        reads.extend(&writes);
    }
    (reads, writes)
}

/// The predicates that P2R, R2P or their uniform twins move.
pub fn packed_predicates(syntax: &Syntax) -> impl Iterator<Item = Place> + use<> {
    let file = if syntax.opcode.starts_with('U') { File::UniformPredicate } else { File::Predicate };
    let mask = syntax.operands.last().and_then(|mask| number(mask)).unwrap_or(-1);
    (0..7).filter(move |bit| mask >> bit & 1 == 1).map(move |bit| Place::new(file, bit))
}

/// The first place and the length of each run of places in an operand.
fn runs(syntax: &Syntax, operand: &str, position: usize, width: fn(&Syntax, usize) -> u16) -> Vec<(Place, u16)> {
    if matches!(operand, "PR" | "UPR") {
        return packed_predicates(syntax).map(|place| (place, 1)).collect();
    }
    // A symbol may be called anything.
    let operand = operand.split('(').next().unwrap_or_default();
    let words = operand.split(|letter: char| !letter.is_ascii_alphanumeric() && !matches!(letter, '.' | '_'));
    let run = |word: &str| {
        let place = Place::named(word.split('.').next()?)?;
        let count = match place.file() {
            File::Register | File::UniformRegister if operand.contains('[') => {
                address_width(syntax, operand, word, position)
            }
            File::Register | File::UniformRegister => width(syntax, position),
            _ => 1,
        };
        Some((place, count))
    };
    words.filter_map(run).collect()
}

fn result_count(syntax: &Syntax) -> usize {
    let is_predicate =
        |operand: &&&str| matches!(operand.trim_start_matches('U').as_bytes(), [b'P', b'0'..=b'6' | b'T']);
    let operands = &syntax.operands[..];
    match syntax.opcode {
        "BAR" | "BRA" | "BREAK" | "BRX" | "BRXU" | "BSYNC" | "CALL" | "EXIT" | "NANOSLEEP" | "RET" | "WARPSYNC"
        | "USETSHMSZ" | "YIELD" => 0,
        "FCHK" | "BSSY" => 1,
        "PLOP3" | "UPLOP3" | "ELECT" => 2,
        "VOTE" | "VOTEU" => operands.len().saturating_sub(1),
        opcode if opcode.contains("SETP") => 2,
        opcode => {
            // Predicates may stand on either side of the register that is written.
            let before = operands.iter().take_while(is_predicate).count();
            match operands.get(before) {
                Some(_) if is_texture(opcode) => before + 2,
                Some(operand) if !operand.contains('[') => {
                    before + 1 + operands[before + 1..].iter().take_while(is_predicate).count()
                }
                _ => before,
            }
        }
    }
}

fn is_texture(opcode: &str) -> bool {
    matches!(opcode, "TEX" | "TLD" | "TLD4" | "TMML" | "TXD" | "TXQ")
}

fn dimensions(shape: &str) -> Option<u16> {
    let (is_array, shape) = shape.strip_prefix("ARRAY_").map_or((false, shape), |shape| (true, shape));
    let count = match shape {
        "CUBE" => 3,
        _ => shape.strip_suffix('D')?.parse().ok()?,
    };
    Some(count + u16::from(is_array))
}

fn address_width(syntax: &Syntax, operand: &str, word: &str, position: usize) -> u16 {
    let coordinates = || syntax.modifiers.iter().find_map(|modifier| dimensions(modifier)).unwrap_or(1);
    match syntax.opcode {
        _ if operand.starts_with("gdesc") => 4,
        _ if word.ends_with(".64") || word.starts_with('U') && operand.contains("desc[") => 2,
        _ if word.ends_with(".U32") => 1,
        "LDGSTS" if position == 0 => 1,
        "SULD" | "SUST" | "SUATOM" | "SURED" => coordinates(),
        "UTMALDG" if position == 0 => 2 + coordinates(),
        "UTMASTG" | "UTMAREDG" if position == 0 => 1 + coordinates(),
        opcode if opcode.starts_with("UTMA") || opcode.starts_with("UBLK") => 2,
        _ => 1 + u16::from(syntax.has("E")),
    }
}

fn result_width(syntax: &Syntax, position: usize) -> u16 {
    let pair_if = |is_pair| 1 + u16::from(is_pair);
    match syntax.opcode {
        "DADD" | "DFMA" | "DMUL" | "LEPC" => 2,
        "IMAD" | "UIMAD" => pair_if(syntax.has("WIDE")),
        "CS2R" => pair_if(!syntax.has("32")),
        "F2F" => pair_if(float_types(syntax).next() == Some("F64")),
        "F2I" => pair_if(syntax.has_any(&["S64", "U64"])),
        "I2F" | "FRND" => pair_if(syntax.has("F64")),
        "SYNCS" => pair_if(syntax.has_any(&["64", "TRANS64"])),
        "MATCH" | "SHF" | "USHF" => 1,
        "LDSM" => matrix_count(syntax),
        opcode if opcode.ends_with("MMA") => fragments(syntax)[2],
        opcode if is_texture(opcode) => {
            // The second result takes two channels, and the first takes the rest.
            let channels = syntax.operands.last().and_then(|mask| number(mask)).map_or(4, i64::count_ones) as u16;
            if position + 1 == result_count(syntax) { channels.min(2) } else { channels.saturating_sub(2) }
        }
        _ => syntax.words(),
    }
}

fn source_width(syntax: &Syntax, position: usize) -> u16 {
    let pair_if = |is_pair| 1 + u16::from(is_pair);
    match syntax.opcode {
        "DADD" | "DFMA" | "DMUL" | "DSETP" | "BRX" | "BRXU" | "CALL" | "RET" => 2,
        "IMAD" | "UIMAD" => pair_if(position == 2 && syntax.has_any(&["WIDE", "HI"])),
        "F2F" => pair_if(float_types(syntax).nth(1) == Some("F64")),
        "F2I" | "FRND" => pair_if(syntax.has("F64")),
        "I2F" => pair_if(syntax.has_any(&["S64", "U64"])),
        "SHF" | "USHF" => 1,
        "STSM" => matrix_count(syntax),
        "SULD" => 1,
        "SUST" | "SUATOM" | "SURED" if position > 1 => 1,
        "BRA" => 1,
        opcode if opcode.ends_with("MMA") => fragments(syntax).get(position).map_or(1, |&width| {
            // A product of four warps may take both factors from one descriptor.
            if position == 1 && syntax.operands[1].starts_with("gdesc") { fragments(syntax)[2] } else { width }
        }),
        opcode if is_texture(opcode) && position == 0 => {
            syntax.operands.iter().find_map(|operand| dimensions(operand)).unwrap_or(1)
        }
        _ => syntax.words(),
    }
}

fn float_types<'a>(syntax: &Syntax<'a>) -> impl Iterator<Item = &'a str> {
    syntax.modifiers.iter().copied().filter(|modifier| matches!(*modifier, "BF16" | "F16" | "F32" | "F64"))
}

fn matrix_count(syntax: &Syntax) -> u16 {
    [("4", 4), ("2", 2)].into_iter().find(|(modifier, _)| syntax.has(modifier)).map_or(1, |(_, count)| count)
}

/// How many registers of a thread hold each factor and the sum of a matrix product.
fn fragments(syntax: &Syntax) -> [u16; 3] {
    let shape = syntax.modifiers.iter().find(|modifier| modifier.starts_with(|letter: char| letter.is_ascii_digit()));
    let shape = shape.copied().unwrap_or_default();
    let sizes: Vec<u32> = match shape.strip_prefix("168") {
        _ if shape.contains('x') => shape.split('x').filter_map(|size| size.parse().ok()).collect(),
        Some(depth) => vec![16, 8, depth.parse().unwrap_or(8)],
        None => vec![8, 8, shape.get(2..).and_then(|depth| depth.parse().ok()).unwrap_or(16)],
    };
    let [rows, columns, depth] = sizes[..] else { return [1; 3] };
    let factor_bits = match syntax.opcode.as_bytes()[0] {
        b'D' => 64,
        b'H' if syntax.has("TF32") => 32,
        b'H' => 16,
        b'B' => 1,
        _ if syntax.has_any(&["S4", "U4"]) => 4,
        _ => 8,
    };
    let sum_bits = if float_types(syntax).next() == Some("F16") { 16 } else { factor_bits.max(32) };
    let threads = if syntax.opcode.ends_with("GMMA") { 128 } else { 32 };
    let stored_depth = if syntax.has("SP") { depth / 2 } else { depth };
    [rows * stored_depth * factor_bits, depth * columns * factor_bits, rows * columns * sum_bits]
        .map(|bits| (bits / 32 / threads).max(1) as u16)
}
