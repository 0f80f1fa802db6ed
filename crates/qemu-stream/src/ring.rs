//! A queue of words from one thread to another, in different processes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

/// A millisecond or two of a busy CPU, which is longer than the reader sleeps.
const WORDS: u64 = 1 << 19;
/// The writer looks for room once in this many words.
const STRETCH: u64 = 1 << 12;
/// The reader takes longer than this to empty the ring.
const PAUSE: Duration = Duration::from_micros(500);

/// A count of words, away from whatever the other side writes.
#[repr(C, align(128))]
struct Cursor(AtomicU64);

#[repr(C, align(4096))]
pub struct Ring {
    written: Cursor,
    read: Cursor,
    words: [AtomicU64; WORDS as usize],
}

impl Ring {
    /// Adds a word, and then waits if the ring is full. Only one thread at a time may write.
    #[inline(always)]
    pub fn push(&self, word: u64) {
        let at = self.written.0.load(Relaxed);
        self.words[(at % WORDS) as usize].store(word, Relaxed);
        self.written.0.store(at + 1, Release);
        if (at + 1).is_multiple_of(STRETCH) {
            self.wait_for_room();
        }
    }

    // With this ABI it cannot unwind, so a callback can end by jumping to it.
    #[cold]
    #[inline(never)]
    extern "C" fn wait_for_room(&self) {
        while self.written.0.load(Relaxed) + STRETCH - self.read.0.load(Acquire) > WORDS {
            thread::sleep(PAUSE);
        }
    }

    /// How many words are waiting. Asking often slows the writer.
    pub fn waiting(&self) -> usize {
        (self.written.0.load(Acquire) - self.read.0.load(Relaxed)) as usize
    }

    /// Up to `most` of the words that are known to be [`Ring::waiting`], as far as they lie in one piece.
    pub fn peek(&self, most: usize) -> &[AtomicU64] {
        let rest = &self.words[(self.read.0.load(Relaxed) % WORDS) as usize..];
        &rest[..most.min(rest.len())]
    }

    /// Gives the room of the oldest words back.
    pub fn consume(&self, words: usize) {
        self.read.0.store(self.read.0.load(Relaxed) + words as u64, Release);
    }

    pub(crate) fn word(&self, ahead: usize) -> u64 {
        self.words[((self.read.0.load(Relaxed) + ahead as u64) % WORDS) as usize].load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Shared;

    #[test]
    fn a_slow_reader_loses_nothing() {
        let ring = &Shared::map(&Shared::create().unwrap()).unwrap().cpus[1];
        let total = 3 * WORDS + 17;
        let writer = thread::spawn(move || (0..total).for_each(|word| ring.push(word)));
        while (ring.waiting() as u64) < WORDS {
            thread::yield_now();
        }
        let mut expected = 0;
        while expected < total {
            let words = ring.peek(ring.waiting().min(5000));
            for word in words {
                assert_eq!(word.load(Relaxed), expected);
                expected += 1;
            }
            ring.consume(words.len());
        }
        writer.join().unwrap();
        assert_eq!(ring.waiting(), 0);
    }
}
