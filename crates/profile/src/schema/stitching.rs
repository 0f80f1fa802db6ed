//! The score of stitched fragments, within the section `explanation`.

use prost::Message;

use super::graph::Breakdown;
use crate::Defect;

#[derive(Message)]
pub(super) struct Stitching {
    #[prost(uint64, tag = "1")]
    detailed_samples: u64,
    #[prost(uint64, tag = "2")]
    accepted: u64,
    #[prost(uint64, tag = "3")]
    astray: u64,
    #[prost(uint64, tag = "4")]
    inconsistent: u64,
    #[prost(uint64, tag = "5")]
    stranded: u64,
    #[prost(uint64, tag = "6")]
    instructions: u64,
    #[prost(uint64, tag = "7")]
    unsampled: u64,
    #[prost(message, required, tag = "8")]
    stitched: Breakdown,
    #[prost(message, required, tag = "9")]
    exact: Breakdown,
}

impl Stitching {
    pub fn pack(score: &crate::Stitching) -> Self {
        let crate::Stitching {
            detailed_samples,
            accepted,
            astray,
            inconsistent,
            stranded,
            instructions,
            unsampled,
            ..
        } = *score;
        let (stitched, exact) = (Breakdown::pack(&score.stitched), Breakdown::pack(&score.exact));
        Self { detailed_samples, accepted, astray, inconsistent, stranded, instructions, unsampled, stitched, exact }
    }

    pub fn unpack(&self) -> Result<crate::Stitching, Defect> {
        let Self { detailed_samples, accepted, astray, inconsistent, stranded, instructions, unsampled, .. } = *self;
        let (stitched, exact) = (self.stitched.unpack()?, self.exact.unpack()?);
        Ok(crate::Stitching {
            detailed_samples,
            accepted,
            astray,
            inconsistent,
            stranded,
            instructions,
            unsampled,
            stitched,
            exact,
        })
    }
}
