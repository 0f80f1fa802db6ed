//! A bounded sample of the stream, kept for questions that can be asked only once the run is over.

use std::ops::Range;

use crate::node::Node;

/// Consecutive nodes that can be evaluated again from an empty core.
#[derive(Clone, Debug, Default)]
pub struct Piece {
    pub nodes: Vec<Node>,
    /// How many at the start only fill the core.
    pub lead: usize,
    /// The nodes with enough before and after them for their slack to be known.
    pub surrounded: Range<usize>,
    /// The baseline's cycles after the lead.
    pub cycles: u64,
    /// The cycles of the run that it stands for.
    pub stands_for: u64,
}

/// The run is cut into strata of about equal cycles, each with one piece drawn in proportion to its cycles. So no phase
/// is missed, and the sample cannot lock on to a loop's period.
pub struct Sample {
    pub pieces: Vec<Piece>,
    pub capacity: usize,
    held: usize,
    /// The last stratum is complete once it has this many cycles.
    stratum: u64,
    random: fastrand::Rng,
}

impl Sample {
    /// Holds about `capacity` nodes at most.
    pub fn new(capacity: usize, seed: u64) -> Self {
        Self { pieces: Vec::new(), capacity, held: 0, stratum: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// `piece` describes `nodes` but does not hold them yet.
    pub fn offer(&mut self, nodes: &[Node], mut piece: Piece) {
        if self.capacity == 0 || piece.stands_for == 0 {
            return;
        }
        if let Some(last) = self.pieces.last_mut()
            && last.stands_for < self.stratum
        {
            last.stands_for += piece.stands_for;
            if self.random.u64(..last.stands_for) >= piece.stands_for {
                return;
            }
            piece.stands_for = last.stands_for;
            self.held -= last.nodes.len();
            self.pieces.pop();
        }
        piece.nodes = nodes.to_vec();
        self.held += nodes.len();
        self.pieces.push(piece);
        while self.held > self.capacity && self.pieces.len() > 1 {
            self.thin();
        }
    }

    /// Makes the strata half as long again.
    fn thin(&mut self) {
        let mean = self.pieces.iter().map(|piece| piece.stands_for).sum::<u64>() / self.pieces.len() as u64;
        self.stratum = self.stratum.max(mean) / 2 * 3 + 2;
        self.pieces.dedup_by(|later, earlier| {
            let both = earlier.stands_for + later.stands_for;
            if both > self.stratum + self.stratum / 2 {
                return false;
            }
            if self.random.u64(..both) < later.stands_for {
                std::mem::swap(earlier, later);
            }
            earlier.stands_for = both;
            true
        });
        self.held = self.pieces.iter().map(|piece| piece.nodes.len()).sum();
    }

    pub fn cycles(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.stands_for).sum()
    }
}
