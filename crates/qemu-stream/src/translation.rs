//! A block of guest code, as QEMU has translated it.

use crate::Ring;

/// Translations are numbered from 0, in the order in which they are sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Translation {
    /// The virtual address at which it first runs. QEMU may use it wherever else its page is mapped.
    pub pc: u64,
    /// Where the code lies in QEMU's own memory, which stands for its physical address. Zero if it is in a device.
    pub host_address: u64,
    /// One for each instruction.
    pub lengths: Vec<u8>,
    pub bytes: Vec<u8>,
    /// The whole page around it, or nothing if that is unchanged or of no use.
    pub page: Vec<u8>,
}

const HEADER_WORDS: usize = 3;

impl Translation {
    pub fn send(&self, ring: &Ring) {
        let parts = [&self.lengths, &self.bytes, &self.page];
        let sizes = parts.iter().rev().fold(0, |sizes, part| sizes << 16 | part.len() as u64);
        [sizes, self.pc, self.host_address].into_iter().for_each(|word| ring.push(word));
        for piece in parts.iter().flat_map(|part| part.chunks(8)) {
            let mut word = [0; 8];
            word[..piece.len()].copy_from_slice(piece);
            ring.push(u64::from_le_bytes(word));
        }
    }

    /// The next one, if all of it has arrived.
    pub fn receive(ring: &Ring) -> Option<Self> {
        let waiting = Some(ring.waiting()).filter(|&words| words >= HEADER_WORDS)?;
        let sizes = [0, 16, 32].map(|shift| usize::from((ring.word(0) >> shift) as u16));
        if waiting < HEADER_WORDS + sizes.iter().map(|size| size.div_ceil(8)).sum::<usize>() {
            return None;
        }
        let mut next = HEADER_WORDS;
        let [lengths, bytes, page] = sizes.map(|size| {
            let mut part = Vec::with_capacity(size.next_multiple_of(8));
            (next..next + size.div_ceil(8)).for_each(|at| part.extend(ring.word(at).to_le_bytes()));
            next += size.div_ceil(8);
            part.truncate(size);
            part
        });
        let translation = Self { pc: ring.word(1), host_address: ring.word(2), lengths, bytes, page };
        ring.consume(next);
        Some(translation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Shared;

    #[test]
    fn translations_arrive_whole_across_the_end_of_the_ring() {
        let ring = &Shared::map(&Shared::create().unwrap()).unwrap().translations;
        for number in 0..2000 {
            let bytes = |count: u64| (0..count).map(|at| (at + number) as u8).collect();
            let (lengths, page) = (bytes(number % 9), bytes(4096 * (number % 3).min(1)));
            let sent = Translation { pc: !number, host_address: number, lengths, bytes: bytes(number % 50), page };
            sent.send(ring);
            assert_eq!(Translation::receive(ring), Some(sent));
            assert_eq!(Translation::receive(ring), None);
        }
    }
}
