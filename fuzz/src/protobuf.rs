//! Changes one field of a message, and mends the lengths around it. Changing bytes blindly would seldom get past those.

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field};

const EXTREME_FLOATS: [f64; 7] = [0.0, -1.0, 1e-310, 1e30, f64::MAX, f64::INFINITY, f64::NAN];

#[derive(Clone)]
struct Field {
    tag: u32,
    kind: WireType,
    /// Without its length.
    value: Vec<u8>,
}

/// A mutator for libFuzzer, for inputs that may have a message from byte `start`. Half of the time it is the usual one.
pub fn mutate(start: usize, buffer: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let message = buffer[..size].get(start..).filter(|_| random.bool());
    match message.and_then(|message| changed_message(message, &mut random)) {
        Some(message) if start + message.len() <= most => {
            buffer[start..][..message.len()].copy_from_slice(&message);
            start + message.len()
        }
        _ => fuzzer_mutate(buffer, size, most),
    }
}

fn fields(mut rest: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let (tag, kind) = decode_key(&mut rest).ok()?;
        let start = rest;
        skip_field(kind, tag, &mut rest, DecodeContext::default()).ok()?;
        let mut value = &start[..start.len() - rest.len()];
        if kind == WireType::LengthDelimited {
            decode_varint(&mut value).ok()?;
        }
        fields.push(Field { tag, kind, value: value.into() });
    }
    Some(fields)
}

fn changed_message(message: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut fields = fields(message)?;
    // By tag first, or a long list would take every turn.
    let mut tags: Vec<_> = fields.iter().map(|field| field.tag).collect();
    tags.dedup();
    let tag = random.choice(tags)?;
    let chosen = random.choice(Vec::from_iter((0..fields.len()).filter(|&index| fields[index].tag == tag)))?;
    match random.u8(..24) {
        0 => drop(fields.remove(chosen)),
        1 => fields.retain(|field| field.tag != tag),
        2 => fields.insert(chosen, fields[chosen].clone()),
        // A field that is zero or empty is not there to be chosen.
        3 => fields.push(Field { tag: random.u32(1..20), ..fields[chosen].clone() }),
        _ => fields[chosen].value = changed_value(&fields[chosen], random),
    }
    let mut bytes = Vec::new();
    for Field { tag, kind, value } in fields {
        encode_key(tag, kind, &mut bytes);
        if kind == WireType::LengthDelimited {
            encode_varint(value.len() as u64, &mut bytes);
        }
        bytes.extend(value);
    }
    Some(bytes)
}

fn changed_value(Field { kind, value, .. }: &Field, random: &mut Rng) -> Vec<u8> {
    let changed = match kind {
        WireType::Varint => changed_numbers(value, random),
        WireType::SixtyFourBit => random.choice(EXTREME_FLOATS).map(|float| float.to_le_bytes().into()),
        WireType::ThirtyTwoBit => random.choice(EXTREME_FLOATS).map(|float| (float as f32).to_le_bytes().into()),
        _ if random.u8(..8) == 0 => None,
        _ => changed_message(value, random).or_else(|| changed_numbers(value, random)),
    };
    changed.unwrap_or_else(|| {
        let mut bytes = [value, &[0; 16][..]].concat();
        let size = fuzzer_mutate(&mut bytes, value.len(), value.len() + 16);
        bytes[..size].into()
    })
}

fn changed_numbers(mut packed: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut numbers = Vec::new();
    while !packed.is_empty() {
        numbers.push(decode_varint(&mut packed).ok()?);
    }
    let chosen = random.choice(0..numbers.len())?;
    let near = [0, numbers[chosen], 1 << 31, 1 << 32, 1 << 62, 1 << 63, 1 << random.u32(..64)];
    numbers[chosen] = random.choice(near)?.wrapping_add_signed(random.i64(-2..=2));
    let mut bytes = Vec::new();
    numbers.into_iter().for_each(|number| encode_varint(number, &mut bytes));
    Some(bytes)
}
