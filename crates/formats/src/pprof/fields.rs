//! Splits a profile into its fields. Unlike decoding it whole, this gives positions and keeps no sample in memory.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::error::{Cause, Fault, Position};

pub const SAMPLE_TYPE: u32 = 1;
pub const SAMPLE: u32 = 2;
pub const MAPPING: u32 = 3;
pub const LOCATION: u32 = 4;
pub const FUNCTION: u32 = 5;
pub const STRING: u32 = 6;
pub const TIME: u32 = 9;
pub const DURATION: u32 = 10;
pub const PERIOD_TYPE: u32 = 11;
pub const PERIOD: u32 = 12;
pub const COMMENT: u32 = 13;
pub const DEFAULT_SAMPLE_TYPE: u32 = 14;
const LAST_KNOWN: u32 = 15;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub offset: usize,
    pub tag: u32,
    /// A string, a message or the encoding of numbers.
    pub body: &'a [u8],
}

impl Field<'_> {
    pub fn fault(&self, cause: Cause) -> Fault {
        cause.at(Position::Byte(self.offset))
    }

    pub fn merge_into(&self, message: &mut impl Message) -> Result<(), Fault> {
        message.merge(self.body).map_err(|error| self.fault(Cause::Malformed(error.to_string())))
    }

    pub fn decode<M: Message + Default>(&self) -> Result<M, Fault> {
        let mut message = M::default();
        self.merge_into(&mut message).map(|()| message)
    }

    /// One, or several that are packed.
    pub fn numbers(&self) -> impl Iterator<Item = i64> {
        let mut rest = self.body;
        std::iter::from_fn(move || decode_varint(&mut rest).ok().map(u64::cast_signed))
    }
}

/// It ends after the first error.
pub fn fields(file: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Fault>> {
    let mut rest = file;
    std::iter::from_fn(move || {
        let offset = Some(file.len() - rest.len()).filter(|_| !rest.is_empty())?;
        let field = split(&mut rest).inspect_err(|_| rest = &[]);
        Some(field.map(|(tag, body)| Field { offset, tag, body }).map_err(|cause| cause.at(Position::Byte(offset))))
    })
}

fn split<'a>(rest: &mut &'a [u8]) -> Result<(u32, &'a [u8]), Cause> {
    let (tag, wire_type) = decode_key(rest).map_err(|error| Cause::Malformed(error.to_string()))?;
    let unfinished = || Cause::Truncated("a number has no end".to_owned());
    let length = match (wire_type, tag) {
        (WireType::LengthDelimited, ..=STRING | PERIOD_TYPE | COMMENT | 16..) => {
            decode_varint(rest).map_err(|_| unfinished())?
        }
        (WireType::Varint, 7..=DURATION | PERIOD..) => {
            rest.iter().position(|&byte| byte < 0x80).ok_or_else(unfinished)? as u64 + 1
        }
        (WireType::SixtyFourBit, 16..) => 8,
        (WireType::ThirtyTwoBit, 16..) => 4,
        _ => return Err(Cause::Malformed(format!("field {tag} has the wrong wire type"))),
    };
    let left = rest.len();
    let body = rest.split_off(..length as usize);
    Ok((tag, body.ok_or_else(|| Cause::Truncated(format!("field {tag} has {length} bytes, but {left} are left")))?))
}

/// The format has no magic number. But it begins with well-formed fields, and these hold bytes that no text does.
pub fn is_pprof(head: &[u8]) -> bool {
    const FIELDS: usize = 3;
    const LONGEST_VALUE_TYPE: usize = 22;
    let is_plausible = |field: Result<Field, Fault>| match field {
        Ok(field) => field.tag <= LAST_KNOWN && (field.tag != SAMPLE_TYPE || field.body.len() <= LONGEST_VALUE_TYPE),
        Err(fault) => matches!(fault, Fault { cause: Cause::Truncated(_), position: Position::Byte(1..) }),
    };
    head.iter().any(|&byte| byte < b'\t') && fields(head).take(FIELDS).all(is_plausible)
}
