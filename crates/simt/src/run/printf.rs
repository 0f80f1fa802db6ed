//! A device's `printf`. Arguments lie in a buffer, each aligned to its size; the C library formats each one.

use super::builtin::Reader;
use super::context::Failure;

/// Widths and precisions are cut to this.
const MAX_FIELD: i64 = 1 << 16;

struct Arguments {
    address: u64,
    taken: u64,
}

impl Arguments {
    fn next(&mut self, reader: &mut Reader, bytes: u8) -> Result<u64, Failure> {
        let address = self.address.wrapping_add(u64::from(bytes) - 1) & !(u64::from(bytes) - 1);
        *self = Self { address: address.wrapping_add(bytes.into()), taken: self.taken + 1 };
        reader.number(address, bytes)
    }

    /// A width or a precision: digits, or `*` for an argument.
    fn field(&mut self, reader: &mut Reader, rest: &mut &[u8]) -> Result<i32, Failure> {
        let value = match take_while(rest, b"*") {
            [] => take_while(rest, b"0123456789")
                .iter()
                .fold(0, |n, digit| MAX_FIELD.min(n * 10 + i64::from(digit - b'0'))),
            _ => i64::from(self.next(reader, 4)? as i32),
        };
        Ok(value.clamp(-MAX_FIELD, MAX_FIELD) as i32)
    }
}

fn take_while<'a>(rest: &mut &'a [u8], among: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| among.contains(byte)).count());
    taken
}

/// The text, and the number of arguments.
pub(super) fn format(reader: &mut Reader, format: u64, arguments: u64) -> Result<(Vec<u8>, u64), Failure> {
    if format == 0 {
        return Ok((Vec::new(), u64::MAX));
    }
    let format = reader.string(format, usize::MAX)?;
    let (mut rest, mut text, mut arguments) = (&format[..], Vec::new(), Arguments { address: arguments, taken: 0 });
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        text.extend(&rest[..percent]);
        let whole = &rest[percent..];
        rest = &whole[1..];
        let flags = take_while(&mut rest, b"-+ #0");
        let width = arguments.field(reader, &mut rest)?;
        let precision = if take_while(&mut rest, b".").is_empty() { -1 } else { arguments.field(reader, &mut rest)? };
        let size = take_while(&mut rest, b"hlLzjt");
        let conversion = rest.split_off_first().copied().unwrap_or(b'?');
        macro_rules! append {
            ($size:expr, $value:expr) => {{
                let specification = [b"%", flags, b"*.*", $size, &[conversion, 0]].concat();
                let mut buffer = vec![0u8; (width.abs() + precision.abs()) as usize + 400];
                // SAFETY: the specification is one conversion that takes exactly these arguments, and the size is the buffer's.
                let length = unsafe {
                    libc::snprintf(buffer.as_mut_ptr().cast(), buffer.len(), specification.as_ptr().cast(), width, precision, $value)
                };
                text.extend(&buffer[..(length.max(0) as usize).min(buffer.len())]);
            }};
        }
        match (conversion, size) {
            (b'%', _) => text.push(b'%'),
            (b'd' | b'i' | b'u' | b'o' | b'x' | b'X', b"" | b"h" | b"hh") | (b'c', b"") => {
                let value = arguments.next(reader, 4)? as i32;
                append!(size, value);
            }
            (b'd' | b'i' | b'u' | b'o' | b'x' | b'X' | b'p', _) => {
                let value = arguments.next(reader, 8)?;
                let size: &[u8] = if conversion == b'p' { b"" } else { b"ll" };
                append!(size, value);
            }
            (b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A', _) => {
                let value = f64::from_bits(arguments.next(reader, 8)?);
                append!(b"", value);
            }
            (b's', _) => {
                let string = match arguments.next(reader, 8)? {
                    0 => b"(null)".into(),
                    address => reader.string(address, precision as usize)?,
                };
                let padding = vec![b' '; (width.unsigned_abs() as usize).saturating_sub(string.len())];
                let is_left = width < 0 || flags.contains(&b'-');
                text.extend(if is_left { [string, padding] } else { [padding, string] }.concat());
            }
            _ => text.extend(&whole[..whole.len() - rest.len()]),
        }
    }
    text.extend(rest);
    Ok((text, arguments.taken))
}
