//! The difference between two profiles.

use serde::Serialize;
use whyslow_profile::Profile;
use whyslow_profile::diff::{Change, Diff, FunctionChange, Presence};

use super::code::Name;
use super::columns::{Column, Columns};
use super::tree::Preorder;
use crate::text::printable;

#[derive(Serialize)]
pub(super) struct Changes<'a> {
    warnings: Vec<String>,
    functions: Vec<Function<'a>>,
    /// For each side, the position in `functions` of each of its own.
    pairing: [Column; 2],
    metrics: Vec<Metric<'a>>,
}

#[derive(Serialize)]
struct Function<'a> {
    #[serde(flatten)]
    name: Name,
    was: Option<&'a str>,
    origin: &'a str,
    mark: &'static str,
}

/// Each pair is of the old and the new.
#[derive(Serialize)]
struct Metric<'a> {
    name: &'a str,
    totals: [u64; 2],
    margin: f64,
    /// By function, as are the next two.
    own: [Column; 2],
    total: [Column; 2],
    margins: Column,
    stacks: Stacks,
}

/// Both trees in one, in preorder. How they are aligned depends on the metric.
#[derive(Serialize)]
struct Stacks {
    depth: Column,
    function: Column,
    costs: Vec<Column>,
}

impl<'a> Changes<'a> {
    pub fn new(diff: &'a Diff<'a>, columns: &mut Columns) -> Self {
        let function = |function: &'a FunctionChange| Function {
            name: Name::new(&function.name),
            was: function.old_name.as_deref(),
            origin: if function.file.is_empty() { function.module } else { function.file },
            mark: match function.presence {
                Presence::Both => "",
                Presence::OnlyOld => "gone",
                Presence::OnlyNew => "new",
            },
        };
        Self {
            warnings: diff.warnings().iter().map(|warning| printable(&warning.to_string())).collect(),
            functions: diff.functions.iter().map(function).collect(),
            pairing: diff.pairing().map(|rows| columns.add_indices(rows.iter().copied())),
            metrics: (0..diff.metrics.len()).map(|metric| Metric::new(diff, metric, columns)).collect(),
        }
    }
}

impl<'a> Metric<'a> {
    fn new(diff: &'a Diff<'a>, metric: usize, columns: &mut Columns) -> Self {
        let own: Vec<_> = diff.functions.iter().map(|function| function.own[metric]).collect();
        let total: Vec<_> = diff.functions.iter().map(|function| function.total[metric]).collect();
        let mut sides = |all: &[Change]| [0, 1].map(|side| columns.add(all.iter().map(|it| [it.old, it.new][side])));
        let whole = diff.totals[metric];
        Self {
            name: &diff.metrics[metric].name,
            totals: [whole.old, whole.new],
            margin: whole.margin(),
            own: sides(&own),
            total: sides(&total),
            margins: columns.add(own.iter().map(|change| change.margin().round() as u64)),
            stacks: Stacks::new(&diff.stacks(metric), columns),
        }
    }
}

impl Stacks {
    fn new(tree: &Profile, columns: &mut Columns) -> Self {
        let preorder = Preorder::of_nodes(tree);
        let functions: Vec<_> = tree.nodes().map(|(id, _)| tree.location_of(id).address).collect();
        Self {
            depth: preorder.depths(columns),
            function: columns.add(preorder.rows().map(|row| functions[row])),
            costs: preorder.costs(tree, columns),
        }
    }
}
