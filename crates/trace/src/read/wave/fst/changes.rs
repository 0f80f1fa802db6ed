//! A block of value changes: every signal's first value, a chain of changes for each, an index of those, and the times.

use std::ops::Range;

use super::bytes::{Bytes, unpack_fastlz, unpack_lz4, unpack_zlib, unpack_zlib_if_shorter};
use crate::read::input::Input;
use crate::read::output::Output;
use crate::read::wave::sampler::Sampler;

/// The commits of so many moments are sent together.
const MOMENTS_IN_A_BATCH: u64 = 8192;

pub(super) struct Reader<'a> {
    /// Of each tap.
    pub handles: &'a [usize],
    /// Of every signal.
    pub widths: &'a [usize],
    pub sampler: &'a mut Sampler,
    pub output: &'a mut Output,
    pub input: &'a Input,
}

impl Reader<'_> {
    /// `None` if the block is damaged.
    pub fn read(self, block: &[u8], has_short_aliases: bool, is_first: bool) -> Option<()> {
        let mut bytes = Bytes(block);
        let (start_time, _end_time, _memory) = (bytes.big_endian()?, bytes.big_endian()?, bytes.big_endian()?);
        let (frame_length, packed_length, _handles) = (bytes.varint()?, bytes.varint()?, bytes.varint()?);
        let frame = bytes.take(packed_length)?;
        if is_first {
            let frame = unpack_zlib_if_shorter(frame, frame_length)?;
            self.sampler.advance(start_time, self.output);
            for (tap, &handle) in self.handles.iter().enumerate() {
                let start: usize = self.widths[..handle].iter().sum();
                self.sampler.set_digits(tap, frame.get(start..start + self.widths[handle])?);
            }
        }
        let _handles = bytes.varint()?;
        let (moments, packed_length, length) =
            (bytes.last_big_endian()?, bytes.last_big_endian()?, bytes.last_big_endian()?);
        let times = unpack_zlib_if_shorter(bytes.take_last(packed_length)?, length)?;
        let index_length = bytes.last_big_endian()?;
        let index =
            parse_index(Bytes(bytes.take_last(index_length)?), has_short_aliases, self.widths.len(), bytes.0.len())?;
        let chains =
            self.handles.iter().map(|&handle| unpack_chain(bytes.0, &index, handle)).collect::<Option<Vec<_>>>()?;
        let cursors =
            chains.iter().zip(self.handles).map(|(chain, &handle)| Cursor::new(Bytes(chain), self.widths[handle]));
        let mut cursors = cursors.collect::<Option<Vec<_>>>()?;
        let (mut times, mut time) = (Bytes(&times), 0u64);
        for moment in 0..moments {
            time = time.checked_add(times.varint()?)?;
            self.sampler.advance(time, self.output);
            for (tap, cursor) in cursors.iter_mut().enumerate() {
                while cursor.moment == moment {
                    cursor.apply(tap, self.sampler)?;
                }
            }
            if moment.is_multiple_of(MOMENTS_IN_A_BATCH) {
                self.output.flush();
                if self.input.is_interrupted() {
                    break;
                }
            }
        }
        Some(())
    }
}

#[derive(Clone)]
enum Place {
    Unchanged,
    Chain(Range<usize>),
    /// It changed just as the signal with this handle did.
    Like(usize),
}

/// Where the chain of each signal is. The last ends at `end`.
fn parse_index(mut bytes: Bytes, has_short_aliases: bool, signals: usize, end: usize) -> Option<Vec<Place>> {
    let mut places = Vec::new();
    let (mut start, mut latest_chain, mut latest_alias) = (0usize, None, 0);
    while let Some(first) = bytes.0.first() {
        let step = if first & 1 == 0 {
            match bytes.varint()? as usize >> 1 {
                0 if !has_short_aliases => places.push(Place::Like((bytes.varint()? as usize).checked_sub(1)?)),
                count => places.resize(Some(places.len() + count).filter(|&total| total <= signals)?, Place::Unchanged),
            }
            continue;
        } else if has_short_aliases {
            bytes.signed_varint()? >> 1
        } else {
            (bytes.varint()? >> 1) as i64
        };
        if step <= 0 {
            latest_alias = if step < 0 { (-step - 1) as usize } else { latest_alias };
            places.push(Place::Like(latest_alias));
            continue;
        }
        start = start.checked_add(step as usize)?;
        if let Some(Place::Chain(previous)) = latest_chain.replace(places.len()).map(|handle| &mut places[handle]) {
            previous.end = start;
        }
        places.push(Place::Chain(start..end));
    }
    Some(places)
}

/// `chains` begins with a letter for their compression.
fn unpack_chain(chains: &[u8], index: &[Place], handle: usize) -> Option<Vec<u8>> {
    let place = match index.get(handle) {
        Some(Place::Like(other)) => index.get(*other),
        place => place,
    };
    let Some(Place::Chain(range)) = place else { return Some(Vec::new()) };
    let mut bytes = Bytes(chains.get(range.clone())?);
    match (bytes.varint()?, chains[0]) {
        (0, _) => Some(bytes.0.to_vec()),
        (length, b'4') => unpack_lz4(bytes.0, length),
        (length, b'F') => unpack_fastlz(bytes.0, length),
        (length, _) => unpack_zlib(bytes.0, length),
    }
}

/// The next change in a chain.
struct Cursor<'a> {
    bytes: Bytes<'a>,
    width: usize,
    /// Its index among the block's times.
    moment: u64,
    /// Its low bits say how the value is coded, and for one bit what it is.
    head: u64,
}

impl<'a> Cursor<'a> {
    fn new(bytes: Bytes<'a>, width: usize) -> Option<Self> {
        let mut cursor = Self { bytes, width, moment: 0, head: 0 };
        cursor.next().map(|()| cursor)
    }

    #[inline]
    fn next(&mut self) -> Option<()> {
        if self.bytes.0.is_empty() {
            self.moment = u64::MAX;
            return Some(());
        }
        self.head = self.bytes.varint()?;
        let value_bits = if self.width > 1 { 1 } else { 2 << (self.head & 1) };
        self.moment = self.moment.checked_add(self.head >> value_bits)?;
        Some(())
    }

    #[inline]
    fn apply(&mut self, tap: usize, sampler: &mut Sampler) -> Option<()> {
        let (has_unknowns, level) = (self.head & 1 == 1, self.head as usize >> 1);
        match (self.width, has_unknowns) {
            (1, false) => sampler.set_digits(tap, &[b"01"[level & 1]]),
            (1, true) => sampler.set_digits(tap, &[b"xzhuwl-?"[level & 7]]),
            (width, false) => sampler.set_packed(tap, self.bytes.take(width.div_ceil(8) as u64)?, width),
            (width, true) => sampler.set_digits(tap, self.bytes.take(width as u64)?),
        }
        self.next()
    }
}
