//! A flame graph in one SVG file. It is complete as a picture; in a browser, `flame.js` adds zoom and search.

use std::hash::BuildHasher;
use std::io::{self, Write};

use rustc_hash::FxBuildHasher;
use whyslow_profile::Profile;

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

/// A box. Its edges are shares of the whole.
struct Frame<'a> {
    name: &'a str,
    inlined: bool,
    depth: usize,
    left: f64,
    width: f64,
    cost: u64,
}

/// Parents come before their children, and siblings are sorted by name so that two graphs can be compared.
fn lay_out(profile: &Profile, metric: usize) -> Vec<Frame<'_>> {
    let (costs, whole) = (profile.subtree_costs(metric), profile.total(metric));
    let share = |cost| ratio(cost, whole).unwrap_or(0.0);
    let name = |node| profile.function_name(profile.location_of(node).function);
    let mut frames = vec![Frame { name: "all", inlined: false, depth: 0, left: 0.0, width: 1.0, cost: whole }];
    // Where the next frame of each level starts.
    let mut starts = vec![0];
    for (node, depth) in profile.depth_first(name) {
        let (start, cost) = (starts[depth], costs[node.index()]);
        starts.truncate(depth);
        starts.extend([start + cost, start]);
        if share(cost) >= NARROWEST {
            let (name, inlined) = (name(node), profile.location_of(node).inlined);
            frames.push(Frame { name, inlined, depth: depth + 1, left: share(start), width: share(cost), cost });
        }
    }
    frames
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Warm for a call and cool for inlining. A name always gets the same shade, so that the eye can follow it.
fn fill(frame: &Frame) -> String {
    let [first, second, ..] = FxBuildHasher.hash_one(frame.name).to_le_bytes();
    let (red, green, blue) = match (frame.depth, frame.inlined) {
        (0, _) => (222, 219, 213),
        (_, true) => (140 + first / 8, 194 + second / 12, 222 + first / 12),
        (_, false) => (244 + second / 24, 148 + first / 4, 92 + second / 7),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Writes a flame graph of one metric, with callers above their callees.
pub fn write_flame_graph(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let profile = profile.without_lines();
    let frames = lay_out(&profile, metric);
    let rows = frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
    let height = HEADER + rows * ROW + FOOTER;
    let title = escape(&profile.run().map_or("Flame graph".to_owned(), title));
    let whole = grouped(profile.total(metric));
    let (unit, kind) = (escape(&profile.metrics()[metric].name), profile.metrics()[metric].kind.name());
    writeln!(
        out,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<title>{title}</title>
<style>
{style}</style>
<rect id="background" width="100%" height="100%"/>
<text id="heading" x="1%" y="30">{title}</text>
<text id="caption" x="1%" y="52">{whole} {unit}, {kind}. Callers are above their callees; blue frames were inlined.</text>
<svg id="frames" x="1%" y="{HEADER}" width="98%" height="{}">"#,
        rows * ROW,
        style = include_str!("flame.css"),
    )?;
    for frame in &frames {
        // Each frame is a viewport of its own, which clips its label at any zoom.
        let (name, mark) = (escape(frame.name), if frame.inlined { INLINED } else { "" });
        let (left, width) = (100.0 * frame.left, 100.0 * frame.width);
        writeln!(
            out,
            concat!(
                r#"<svg x="{:.6}%" y="{}" width="{:.6}%" height="{}"{}><title>{}{}: {} {}, {:.2}%</title>"#,
                r#"<rect width="100%" height="100%" rx="2" fill="{}"/><text x="5" y="14">{}</text></svg>"#
            ),
            left,
            frame.depth * ROW,
            width,
            ROW,
            if width < 2.0 { r#" class="narrow""# } else { "" },
            name,
            mark,
            grouped(frame.cost),
            unit,
            width,
            fill(frame),
            escape(&for_table(frame.name)),
        )?;
    }
    writeln!(out, "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flame.js"))
}
