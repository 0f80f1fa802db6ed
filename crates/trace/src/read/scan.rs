//! A cursor over a line, which converts numbers many digits at a time.

use super::vector::hex_prefix;

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;
const POWERS_OF_TEN: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The rest of a line. A method that returns `None` or false may have moved it only if it says so.
#[derive(Clone, Copy)]
pub(super) struct Scan<'a>(pub &'a [u8]);

impl<'a> Scan<'a> {
    #[inline(always)]
    pub fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    /// Passes `text` in either letter case, if that comes next.
    #[inline(always)]
    pub fn eat<const N: usize>(&mut self, text: &[u8; N]) -> bool {
        let Some((next, rest)) = self.0.split_first_chunk::<N>() else { return false };
        let case_bit = |byte: u8| if byte.is_ascii_alphabetic() { 0x20 } else { 0 };
        let differences = (0..N).fold(0, |differences, at| differences | (next[at] ^ text[at]) & !case_bit(text[at]));
        if differences == 0 {
            self.0 = rest;
        }
        differences == 0
    }

    #[inline(always)]
    pub fn expect<const N: usize>(&mut self, text: &[u8; N]) -> Option<&mut Self> {
        self.eat(text).then_some(self)
    }

    /// Passes the bytes that fit, and returns them.
    #[inline(always)]
    pub fn take_while(&mut self, fits: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().position(|&byte| !fits(byte)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Passes any spaces and tabs.
    #[inline(always)]
    pub fn blanks(&mut self) -> &mut Self {
        while let Some(next) = self.0.first_chunk() {
            let spaces = (u64::from_le_bytes(*next) ^ (ONES * u64::from(b' '))).trailing_zeros() as usize / 8;
            self.0 = &self.0[spaces..];
            if spaces < 8 {
                break;
            }
        }
        if self.peek().is_some_and(is_blank) {
            self.take_while(is_blank);
        }
        self
    }

    /// Passes at least one space or tab.
    #[inline(always)]
    pub fn gap(&mut self) -> Option<&mut Self> {
        self.0 = self.0.split_first().filter(|(first, _)| is_blank(**first))?.1;
        Some(if self.peek().is_some_and(is_blank) { self.blanks() } else { self })
    }

    /// Passes everything up to a blank, and returns it.
    #[inline(always)]
    pub fn word(&mut self) -> &'a [u8] {
        self.take_while(|byte| !is_blank(byte))
    }

    /// Passes everything up to and including `text`, in either letter case.
    pub fn after<const N: usize>(&mut self, text: &[u8; N]) -> Option<&mut Self> {
        let starts = memchr::memchr2_iter(text[0].to_ascii_lowercase(), text[0].to_ascii_uppercase(), self.0);
        *self = starts.map(|at| Scan(&self.0[at..])).find_map(|mut rest| rest.eat(text).then_some(rest))?;
        Some(self)
    }

    /// The next eight bytes, with zeroes beyond the end.
    #[inline(always)]
    fn next_eight(&self) -> u64 {
        let load = |four: &[u8; 4]| u64::from(u32::from_le_bytes(*four));
        match (self.0.first_chunk(), self.0.first_chunk().zip(self.0.last_chunk())) {
            (Some(next), _) => u64::from_le_bytes(*next),
            (None, Some((first, last))) => load(first) | load(last) << (8 * (self.0.len() - 4)),
            (None, None) => self.0.iter().rev().fold(0, |bytes, &byte| bytes << 8 | u64::from(byte)),
        }
    }

    #[inline(always)]
    fn next_sixteen(&self) -> u128 {
        if let Some(next) = self.0.first_chunk() {
            return u128::from_le_bytes(*next);
        }
        let later =
            self.0.last_chunk().map(|last| u64::from_le_bytes(*last).unbounded_shr(8 * (16 - self.0.len() as u32)));
        u128::from(later.unwrap_or(0)) << 64 | u128::from(self.next_eight())
    }

    /// One to eight digits, which must come next, and how many they are.
    #[inline(always)]
    fn eight_decimal_digits(&mut self) -> (u64, usize) {
        let bytes = self.next_eight() ^ (ONES * u64::from(b'0'));
        let are_others = (((bytes & !HIGH_BITS) + ONES * (0x80 - 10)) | bytes) & HIGH_BITS;
        let count = are_others.trailing_zeros() as usize / 8;
        let mut digits = bytes << (64 - 8 * count);
        digits = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        digits = (digits.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        self.0 = &self.0[count..];
        (digits.wrapping_mul(10_000 << 32 | 1) >> 32, count)
    }

    /// May have moved on failure.
    #[inline(always)]
    pub fn decimal(&mut self) -> Option<u64> {
        self.peek().filter(u8::is_ascii_digit)?;
        let (mut value, _) = self.eight_decimal_digits();
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            let (more, count) = self.eight_decimal_digits();
            value = value.checked_mul(POWERS_OF_TEN[count])?.checked_add(more)?;
        }
        Some(value)
    }

    /// A whole number as a spreadsheet shows it, such as `1,234,567` or `12.0`. `marks` are what may group its digits.
    /// May have moved on failure.
    #[inline(always)]
    pub fn shown_decimal(&mut self, marks: &[u8]) -> Option<u64> {
        let mut value = self.decimal()?;
        loop {
            let (mark, after) = match self.0 {
                // No-break spaces.
                [0xc2, 0xa0, after @ ..] | [0xe2, 0x80, 0xaf, after @ ..] => (b' ', after),
                [mark, after @ ..] if marks.contains(mark) => (*mark, after),
                _ => break,
            };
            let mut rest = Scan(after);
            let Some(digits) = rest.decimal() else { break };
            match after.len() - rest.0.len() {
                3 => value = value.checked_mul(1000)?.checked_add(digits)?,
                _ if digits == 0 && matches!(mark, b'.' | b',') => {}
                _ => break,
            }
            *self = rest;
        }
        Some(value)
    }

    /// A hexadecimal number without a prefix, and how many digits it has. May have moved on failure.
    #[inline(always)]
    pub fn hex_digits(&mut self) -> Option<(u64, usize)> {
        let (mut value, mut count) = hex_prefix(self.next_sixteen());
        self.0 = &self.0[count..];
        // More than sixteen digits can be a number only if the first are zeroes.
        while count >= 16
            && let Some(digit) = self.peek().and_then(|byte| char::from(byte).to_digit(16))
        {
            (value, count, self.0) = (value.checked_mul(16)? | u64::from(digit), count + 1, &self.0[1..]);
        }
        (count > 0).then_some((value, count))
    }

    #[inline(always)]
    pub fn hex(&mut self) -> Option<u64> {
        Some(self.hex_digits()?.0)
    }

    /// Just so many digits, which tells a whole number from one that was cut off.
    #[inline(always)]
    pub fn hex_of(&mut self, digits: usize) -> Option<u64> {
        self.hex_digits().filter(|&(_, count)| count == digits).map(|(value, _)| value)
    }

    /// `0xPC (0xWORD)`, as many logs have it.
    #[inline(always)]
    pub fn pc_and_word(&mut self) -> Option<(u64, u32)> {
        let pc = self.expect(b"0x")?.hex()?;
        Some((pc, self.gap()?.bracketed_word()?))
    }

    /// `(0xWORD)`
    #[inline(always)]
    pub fn bracketed_word(&mut self) -> Option<u32> {
        let word = self.expect(b"(0x")?.hex()?;
        self.eat(b")").then_some(word as u32)
    }
}

#[inline(always)]
pub(super) fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

#[cfg(test)]
mod tests {
    use super::Scan;

    #[test]
    fn numbers_read_as_the_standard_library_reads_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let alphabet = *random.choice(&[&b"0123456789"[..], b"0123456789abcdefABCDEF", b"0000001f"]).unwrap();
            let mut text: Vec<u8> = (0..random.usize(0..24)).map(|_| *random.choice(alphabet).unwrap()).collect();
            text.extend((0..random.usize(0..10)).map(|_| random.u8(..)));
            for radix in [10, 16] {
                let length = text.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count();
                let expected = u64::from_str_radix(str::from_utf8(&text[..length]).unwrap(), radix).ok();
                let mut scan = Scan(&text);
                assert_eq!(if radix == 10 { scan.decimal() } else { scan.hex() }, expected, "{text:?}");
                assert!(expected.is_none() || scan.0 == &text[length..], "{text:?}");
            }
        }
    }
}
