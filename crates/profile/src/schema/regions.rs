//! The section `regions`.

use std::collections::BTreeMap;

use prost::Message;

use super::{REGIONS, check_sum, reference, rows};
use crate::regions::Root;
use crate::{Defect, NodeId, model};

#[derive(Message)]
pub(super) struct Regions {
    #[prost(message, repeated, tag = "1")]
    regions: Vec<Region>,
}

#[derive(Message)]
struct Region {
    #[prost(uint32, tag = "1")]
    node: u32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, tag = "3")]
    entries: u64,
    #[prost(uint32, repeated, tag = "4")]
    peak_node: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    peak_bytes: Vec<u64>,
}

impl Regions {
    pub fn pack(roots: &BTreeMap<NodeId, Root>) -> Self {
        let pack = |(node, root): (&NodeId, &Root)| Region {
            node: node.0,
            name: root.name.clone(),
            entries: root.entries,
            peak_node: root.peak_bytes.keys().map(|node| node.0).collect(),
            peak_bytes: root.peak_bytes.values().copied().collect(),
        };
        Self { regions: roots.iter().map(pack).collect() }
    }

    pub fn unpack(self, profile: &model::Profile) -> Result<BTreeMap<NodeId, Root>, Defect> {
        let node = |index| reference("node", index, profile.nodes.len()).map(NodeId);
        check_sum(REGIONS, &self.regions.iter().flat_map(|it| it.peak_bytes.iter().copied()).collect::<Vec<_>>())?;
        let mut roots = BTreeMap::<NodeId, Root>::new();
        for Region { node: index, name, entries, peak_node, peak_bytes } in self.regions {
            rows(REGIONS, &[peak_node.len(), peak_bytes.len()])?;
            // A name holds those around it, so no two frames of one name lie on a stack, to be counted twice.
            let outer = profile.node(node(index)?).parent.map(|outer| roots.get(&outer).map(|it| it.name.len()));
            if outer.is_some_and(|length| length.is_none_or(|length| length >= name.len())) {
                return Err(Defect::Reference { table: REGIONS, index });
            }
            let peak = peak_node.into_iter().zip(peak_bytes).map(|(at, bytes)| Ok((node(at)?, bytes)));
            roots.insert(NodeId(index), Root { name, entries, peak_bytes: peak.collect::<Result<_, Defect>>()? });
        }
        Ok(roots)
    }
}
