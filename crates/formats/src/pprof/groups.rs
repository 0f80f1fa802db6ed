//! Gives each distinct set of text labels a root of its own.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{NodeId, StringId};

use super::places::Strings;
use super::schema::Sample;
use crate::error::Cause;
use crate::limits;
use crate::tree::Tree;

type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub struct Groups {
    /// By the string indices of names and values. Several may spell the same labels.
    by_indices: FxHashMap<Vec<(i64, i64)>, Option<NodeId>>,
    by_labels: BTreeMap<Labels, NodeId>,
    names_an_id: FxHashMap<i64, bool>,
    /// What all of these hold.
    bytes: usize,
}

impl Groups {
    /// A sample without labels has none.
    pub fn root(&mut self, sample: &Sample, strings: &Strings, tree: &mut Tree) -> Result<Option<NodeId>, Cause> {
        /// A label's share of a map, beside its text.
        const OVERHEAD: usize = 64;
        let mut indices = Vec::new();
        for label in sample.label.iter().filter(|label| label.text != 0) {
            let name = strings.bytes(label.key)?;
            if !*self.names_an_id.entry(label.key).or_insert_with(|| is_id(name)) {
                indices.push((label.key, label.text));
            }
        }
        if let Some(&root) = self.by_indices.get(&indices) {
            return Ok(root);
        }
        let mut labels = Labels::new();
        for &(name, value) in &indices {
            let (name, value) = (strings.short(name)?, strings.short(value)?);
            self.bytes += name.len() + value.len() + OVERHEAD;
            if self.bytes > limits::LABEL_BYTES {
                return Err(Cause::Proportion("distinct sets of labels"));
            }
            labels.extend((!name.is_empty() && !value.is_empty()).then(|| (name.into(), value.into())));
        }
        let root = match self.by_labels.get(&labels) {
            _ if labels.is_empty() => None,
            Some(&root) => Some(root),
            None => {
                let name = tree.builder.string("[labels]");
                let location = tree.named(name, StringId::EMPTY, self.by_labels.len() as u64);
                Some(*self.by_labels.entry(labels).or_insert(tree.child(None, location)?))
            }
        };
        self.by_indices.insert(indices, root);
        Ok(root)
    }

    pub fn finish(self) -> Vec<(NodeId, Labels)> {
        self.by_labels.into_iter().map(|(labels, root)| (root, labels)).collect()
    }
}

/// Such a label is new in nearly every sample, so it would keep them all apart.
fn is_id(name: &[u8]) -> bool {
    const IDS: [&str; 4] = ["spanid", "traceid", "profileid", "localrootspanid"];
    let letters = name.iter().filter(|byte| !b" ._-".contains(byte)).map(u8::to_ascii_lowercase);
    IDS.iter().any(|id| letters.clone().eq(id.bytes()))
}
