//! The section `worst_cases`.

use prost::Message;

use super::{rows, running_sums, steps};
use crate::Defect;
use crate::worst::{self, Durations, FEWEST_BITS, Occasion, Timed};

const KINDS: [(Timed, &str); 3] =
    [(Timed::Function, "function"), (Timed::Interrupt, "interrupt"), (Timed::Masked, "masked")];

#[derive(Message)]
pub(super) struct WorstCases {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
    #[prost(uint64, tag = "2")]
    idle: u64,
}

#[derive(Message)]
struct Series {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    detail: String,
    #[prost(message, required, tag = "4")]
    own: Spread,
    #[prost(message, required, tag = "5")]
    elapsed: Spread,
    #[prost(uint64, tag = "6")]
    preempted: u64,
    #[prost(uint64, tag = "7")]
    unfinished: u64,
    #[prost(uint64, tag = "8")]
    longest_unfinished: u64,
    #[prost(bool, tag = "9")]
    inferred: bool,
}

#[derive(Message)]
struct Spread {
    #[prost(sint64, repeated, tag = "1")]
    bucket_step: Vec<i64>,
    #[prost(uint64, repeated, tag = "2")]
    count: Vec<u64>,
    #[prost(uint32, tag = "3")]
    bits: u32,
    #[prost(uint64, tag = "4")]
    min: u64,
    #[prost(uint64, tag = "5")]
    max: u64,
    #[prost(uint64, tag = "6")]
    sum: u64,
    #[prost(uint64, tag = "7")]
    slowest_at: u64,
    #[prost(string, tag = "8")]
    slowest_core: String,
    #[prost(string, tag = "9")]
    slowest_from: String,
}

impl WorstCases {
    pub fn pack(cases: &worst::WorstCases) -> Self {
        let pack = |series: &worst::Series| Series {
            kind: KINDS[series.kind as usize].1.to_owned(),
            name: series.name.clone(),
            detail: series.detail.clone(),
            own: Spread::pack(&series.own),
            elapsed: Spread::pack(&series.elapsed),
            preempted: series.preempted,
            unfinished: series.unfinished,
            longest_unfinished: series.longest_unfinished,
            inferred: series.is_inferred,
        };
        Self { series: cases.series.iter().map(pack).collect(), idle: cases.idle }
    }

    pub fn unpack(self) -> Result<worst::WorstCases, Defect> {
        let mut cases = worst::WorstCases { series: Vec::new(), idle: self.idle };
        for Series { kind, name, detail, own, elapsed, preempted, unfinished, longest_unfinished, inferred } in
            self.series
        {
            // A later version may time other things.
            let Some(&(kind, _)) = KINDS.iter().find(|known| known.1 == kind) else { continue };
            cases.series.push(worst::Series {
                kind,
                name,
                detail,
                own: own.unpack()?,
                elapsed: elapsed.unpack()?,
                preempted,
                unfinished,
                longest_unfinished,
                is_inferred: inferred,
            });
        }
        Ok(cases)
    }
}

impl Spread {
    fn pack(worst::Spread { durations, slowest }: &worst::Spread) -> Self {
        let Durations { ref buckets, bits, min, max, sum } = *durations;
        Self {
            bucket_step: steps(buckets.keys().copied()),
            count: buckets.values().copied().collect(),
            bits,
            min,
            max,
            sum,
            slowest_at: slowest.at,
            slowest_core: slowest.core.clone(),
            slowest_from: slowest.from.clone(),
        }
    }

    fn unpack(self) -> Result<worst::Spread, Defect> {
        rows("durations", &[self.bucket_step.len(), self.count.len()])?;
        let buckets = running_sums(&self.bucket_step).zip(self.count).collect();
        let bits = self.bits.clamp(FEWEST_BITS, u64::BITS);
        Ok(worst::Spread {
            durations: Durations { buckets, bits, min: self.min, max: self.max, sum: self.sum },
            slowest: Occasion { at: self.slowest_at, core: self.slowest_core, from: self.slowest_from },
        })
    }
}
