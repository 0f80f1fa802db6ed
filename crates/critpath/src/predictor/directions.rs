//! TAGE: of the tables that know a branch on its current path, the one with the longest history guesses.

use whyslow_machine::Tage;

use super::history::{History, Length, mix};

const MOST_TABLES: usize = 16;
/// Counters run from minus this to one less than this, and guess taken from zero up.
const TAGGED_RANGE: i8 = 4;
const BASE_RANGE: i8 = 2;
const MOST_USEFUL: u8 = 3;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// Zero when empty.
    tag: u16,
    counter: i8,
    useful: u8,
}

#[derive(Clone, Copy, Default)]
struct Bias {
    counter: i8,
    /// Bit 0: it has fallen through. Bit 1: it has been taken.
    outcomes: u8,
}

const BOTH_OUTCOMES: u8 = 3;

pub struct Directions {
    base: Box<[Bias]>,
    /// The tables end to end, shortest history first.
    tagged: Box<[Entry]>,
    lengths: Box<[Length]>,
    entries: usize,
    tag_bits: u32,
    /// Not negative while new entries guess worse than the next shorter history does.
    distrust_of_new: i8,
}

fn nudge(counter: &mut i8, up: bool, range: i8) {
    *counter = (*counter + if up { 1 } else { -1 }).clamp(-range, range - 1);
}

impl Directions {
    pub fn new(tage: &Tage) -> Self {
        let growth = f64::from(tage.max_history) / f64::from(tage.min_history);
        let length = |table: u32| {
            let exponent = f64::from(table) / f64::from((tage.tables - 1).max(1));
            Length::new((f64::from(tage.min_history) * growth.powf(exponent)).round() as u32)
        };
        let lengths: Box<[_]> = (0..tage.tables).take(MOST_TABLES).map(length).collect();
        Self {
            base: vec![Bias::default(); tage.base_entries as usize].into(),
            tagged: vec![Entry::default(); lengths.len() * tage.entries as usize].into(),
            lengths,
            entries: tage.entries as usize,
            tag_bits: tage.tag_bits,
            distrust_of_new: 0,
        }
    }

    #[inline]
    pub fn guess_and_learn(&mut self, history: &History, pc: u64, taken: bool) -> bool {
        let index = mix(pc) as usize & (self.base.len() - 1);
        let bias = &mut self.base[index];
        // A branch that has only ever gone one way needs no history. One never seen falls through.
        if bias.outcomes | 1 << u8::from(taken) != BOTH_OUTCOMES {
            let guess = taken && bias.outcomes != 0;
            *bias = Bias { counter: if taken { BASE_RANGE - 1 } else { -BASE_RANGE }, outcomes: 1 << u8::from(taken) };
            return guess;
        }
        bias.outcomes = BOTH_OUTCOMES;
        self.consult_tables(history, pc, index, taken)
    }

    fn consult_tables(&mut self, history: &History, pc: u64, base: usize, taken: bool) -> bool {
        let mut places = [(0u32, 0u16); MOST_TABLES];
        let mut matches = 0u32;
        for (table, (&length, place)) in self.lengths.iter().zip(&mut places).enumerate() {
            let hash = history.hash(length, pc);
            let index = table * self.entries + (hash as usize & (self.entries - 1));
            let tag = (hash >> (u64::BITS - self.tag_bits)) as u16 + 1;
            *place = (index as u32, tag);
            matches |= u32::from(self.tagged[index].tag == tag) << table;
        }
        let places = &places[..self.lengths.len()];
        let base_guess = self.base[base].counter >= 0;
        let Some(provider) = matches.checked_ilog2() else {
            nudge(&mut self.base[base].counter, taken, BASE_RANGE);
            if base_guess != taken {
                self.allocate(places, taken);
            }
            return base_guess;
        };
        let shorter = (matches ^ 1 << provider).checked_ilog2().map(|table| places[table as usize].0 as usize);
        let alternative = shorter.map_or(base_guess, |index| self.tagged[index].counter >= 0);
        let entry = &mut self.tagged[places[provider as usize].0 as usize];
        let longest = entry.counter >= 0;
        let is_new = matches!(entry.counter, -1 | 0);
        let guess = if is_new & (self.distrust_of_new >= 0) { alternative } else { longest };
        nudge(&mut entry.counter, taken, TAGGED_RANGE);
        if longest != alternative {
            entry.useful =
                if longest == taken { (entry.useful + 1).min(MOST_USEFUL) } else { entry.useful.saturating_sub(1) };
            if is_new {
                nudge(&mut self.distrust_of_new, alternative == taken, 8);
            }
        }
        if is_new {
            match shorter {
                Some(index) => nudge(&mut self.tagged[index].counter, taken, TAGGED_RANGE),
                None => nudge(&mut self.base[base].counter, taken, BASE_RANGE),
            }
        }
        if guess != taken && longest != taken {
            self.allocate(&places[provider as usize + 1..], taken);
        }
        guess
    }

    /// Takes the first two entries that are of no use, and ages those that it passes over.
    fn allocate(&mut self, places: &[(u32, u16)], taken: bool) {
        let mut wanted = 2;
        for &(index, tag) in places {
            let entry = &mut self.tagged[index as usize];
            if entry.useful > 0 {
                entry.useful -= 1;
                continue;
            }
            *entry = Entry { tag, counter: if taken { 0 } else { -1 }, useful: 0 };
            wanted -= 1;
            if wanted == 0 {
                break;
            }
        }
    }
}
