//! A flame graph in one SVG file. It is complete as a picture; in a browser, `flame.js` adds zoom and search.

use std::hash::BuildHasher;
use std::io::{self, Write};

use rustc_hash::FxBuildHasher;
use whyslow_profile::{NodeId, Profile};

use crate::costs::INLINED;
use crate::names::for_table;
use crate::summary::title;
use crate::text::{grouped, printable, ratio};

const WIDTH: usize = 1200;
const HEADER: usize = 68;
const FOOTER: usize = 40;
const ROW: usize = 20;
/// Frames with a smaller share are left out, which bounds the size of a row.
const NARROWEST: f64 = 1e-4;

/// What to draw, with callers above their callees.
pub(crate) struct Graph<'a> {
    /// With one node per stack of functions.
    pub tree: &'a Profile,
    /// Each node's own width, in any unit.
    pub widths: Vec<u64>,
    pub title: String,
    pub caption: String,
}

/// How a frame appears.
pub(crate) struct Look {
    /// What its tooltip says after the name. The script takes the last colon for the end of the name.
    pub cost: String,
    pub fill: [u8; 3],
}

/// A box. Its edges are shares of the whole.
struct Frame {
    /// `None` for the one above the roots.
    node: Option<NodeId>,
    depth: usize,
    left: f64,
    width: f64,
}

impl Graph<'_> {
    fn name(&self, node: NodeId) -> &str {
        self.tree.function_name(self.tree.location_of(node).function)
    }

    /// Parents come before their children, and siblings are sorted by name so that two graphs can be compared.
    fn lay_out(&self) -> Vec<Frame> {
        let (widths, whole) = (self.tree.subtree_sums(self.widths.clone()), self.widths.iter().sum());
        let share = |width| ratio(width, whole).unwrap_or(0.0);
        let mut frames = vec![Frame { node: None, depth: 0, left: 0.0, width: 1.0 }];
        // Where the next frame of each level starts.
        let mut starts = vec![0];
        for (node, depth) in self.tree.depth_first(|node| self.name(node)) {
            let (start, width) = (starts[depth], widths[node.index()]);
            starts.truncate(depth);
            starts.extend([start + width, start]);
            if share(width) >= NARROWEST {
                frames.push(Frame { node: Some(node), depth: depth + 1, left: share(start), width: share(width) });
            }
        }
        frames
    }

    /// `look` is given each frame's node and its percentage of the width.
    pub fn write(&self, look: impl Fn(Option<NodeId>, f64) -> Look, out: &mut dyn Write) -> io::Result<()> {
        let frames = self.lay_out();
        let rows = frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
        let height = HEADER + rows * ROW + FOOTER;
        let (title, caption) = (escape(&self.title), escape(&self.caption));
        writeln!(
            out,
            r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<title>{title}</title>
<style>
{style}</style>
<rect id="background" width="100%" height="100%"/>
<text id="heading" x="1%" y="30">{title}</text>
<text id="caption" x="1%" y="52">{caption}</text>
<svg id="frames" x="1%" y="{HEADER}" width="98%" height="{}">"#,
            rows * ROW,
            style = include_str!("flame.css"),
        )?;
        for frame in &frames {
            let name = frame.node.map_or("all", |node| self.name(node));
            let is_inlined = frame.node.is_some_and(|node| self.tree.location_of(node).inlined);
            let (left, width) = (100.0 * frame.left, 100.0 * frame.width);
            let Look { cost, fill: [red, green, blue] } = look(frame.node, width);
            // Each frame is a viewport of its own, which clips its label at any zoom.
            writeln!(
                out,
                concat!(
                    r#"<svg x="{:.6}%" y="{}" width="{:.6}%" height="{}"{}><title>{}{}: {}</title>"#,
                    r#"<rect width="100%" height="100%" rx="2" fill="{}"/><text x="5" y="14">{}</text></svg>"#
                ),
                left,
                frame.depth * ROW,
                width,
                ROW,
                if width < 2.0 { r#" class="narrow""# } else { "" },
                escape(name),
                if is_inlined { INLINED } else { "" },
                escape(&cost),
                format_args!("#{red:02x}{green:02x}{blue:02x}"),
                escape(&for_table(name)),
            )?;
        }
        writeln!(out, "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flame.js"))
    }
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Warm for a call and cool for inlining. A name always gets the same shade, so that the eye can follow it.
fn fill(tree: &Profile, node: NodeId) -> [u8; 3] {
    let location = tree.location_of(node);
    let [first, second, ..] = FxBuildHasher.hash_one(tree.function_name(location.function)).to_le_bytes();
    if location.inlined {
        [140 + first / 8, 194 + second / 12, 222 + first / 12]
    } else {
        [244 + second / 24, 148 + first / 4, 92 + second / 7]
    }
}

/// Writes a flame graph of one metric, with callers above their callees.
pub fn write_flame_graph(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let tree = &profile.without_lines();
    let (costs, whole) = (tree.subtree_costs(metric), tree.total(metric));
    let (unit, kind) = (&tree.metrics()[metric].name, tree.metrics()[metric].kind.name());
    let graph = Graph {
        tree,
        widths: tree.self_costs(metric).to_vec(),
        title: tree.run().map_or("Flame graph".to_owned(), title),
        caption: format!(
            "{} {unit}, {kind}. Callers are above their callees; blue frames were inlined.",
            grouped(whole)
        ),
    };
    let look = |node: Option<NodeId>, percent: f64| Look {
        cost: format!("{} {unit}, {percent:.2}%", grouped(node.map_or(whole, |node| costs[node.index()]))),
        fill: node.map_or([222, 219, 213], |node| fill(tree, node)),
    };
    graph.write(look, out)
}
