//! Bars and plots, in SVG. Colours are the names of the theme's variables.

use super::html::{Html, html};
use crate::numbers::percent;

/// A piece of a bar.
pub struct Part<'a> {
    pub name: String,
    pub colour: &'a str,
    pub share: f64,
}

impl Part<'_> {
    fn title(&self) -> String {
        format!("{} {}", self.name, percent(self.share))
    }
}

pub fn series_colour(index: usize) -> &'static str {
    let series =
        ["series-1", "series-0", "series-2", "series-3", "series-4", "series-5", "series-6", "series-7", "series-8"];
    series[index % series.len()]
}

pub fn swatch(colour: &str) -> Html {
    html!(r#"<span class="swatch" style="background:var(--{})"></span>"#, colour)
}

pub fn legend<'a>(entries: impl IntoIterator<Item = (String, &'a str)>) -> Html {
    let entry = |(name, colour): (String, &str)| html!("<li>{}{}</li>", swatch(colour), name);
    html!(r#"<ul class="legend">{}</ul>"#, entries.into_iter().map(entry).collect::<Html>())
}

/// The parts end to end, where `full` is the share that fills the width.
pub fn bar(parts: &[Part], full: f64) -> Html {
    let piece = |start: &mut f64, part: &Part| {
        let (x, width) = (*start, 100.0 * part.share / full);
        *start += width;
        let shape = html!(r#"x="{}%" width="{}%" height="100%" fill="var(--{})""#, x, width, part.colour);
        Some(html!("<rect {}><title>{}</title></rect>", shape, part.title()))
    };
    let description = parts.iter().map(Part::title).collect::<Vec<_>>().join(", ");
    let pieces: Html = parts.iter().scan(0.0, piece).collect();
    html!(r#"<svg class="bar" role="img" aria-label="{}">{}</svg>"#, description, pieces)
}

pub struct Axis {
    pub low: f64,
    pub high: f64,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to a round number at or above `highest`, which is positive.
    pub fn round(highest: f64, label: impl Fn(f64) -> String) -> Self {
        let power = 10f64.powf((highest / 5.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|it| 5.0 * it >= highest).unwrap_or(10.0 * power);
        let ticks: Vec<_> = (0..=(highest / step - 1e-9).ceil() as u32).map(|tick| f64::from(tick) * step).collect();
        Self { low: 0.0, high: ticks[ticks.len() - 1], ticks: ticks.into_iter().map(|at| (at, label(at))).collect() }
    }

    pub fn of_shares(highest: f64) -> Self {
        Self::round(highest.clamp(0.05, 1.0), |share| format!("{:.0}%", 100.0 * share))
    }

    fn fraction(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }
}

const WIDTH: f64 = 620.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 34.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;

pub struct Plot {
    x: Axis,
    y: Axis,
    shapes: Vec<Html>,
}

impl Plot {
    pub fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, shapes: Vec::new() }
    }

    fn at(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (LEFT + self.x.fraction(x) * (RIGHT - LEFT), BOTTOM - self.y.fraction(y) * (BOTTOM - TOP))
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>, colour: &str) {
        let path: Html = points.into_iter().map(|point| self.at(point)).map(|(x, y)| html!("{},{} ", x, y)).collect();
        self.shapes.push(html!(r#"<polyline points="{}" stroke="var(--{})"/>"#, path, colour));
    }

    pub fn dot(&mut self, point: (f64, f64), colour: &str, is_filled: bool, title: &str) {
        let ((x, y), fill) = (self.at(point), if is_filled { colour } else { "card" });
        let shape = html!(r#"cx="{}" cy="{}" r="2.6" stroke="var(--{})" fill="var(--{})""#, x, y, colour, fill);
        self.shapes.push(html!("<circle {}><title>{}</title></circle>", shape, title));
    }

    /// A figure of the paper's.
    pub fn landmark(&mut self, point: (f64, f64), label: &str) {
        let (x, y) = self.at(point);
        let diamond = html!(r#"<path class="landmark" d="M{} {}m0-5 5 5-5 5-5-5z"/>"#, x, y);
        let (offset, anchor) = if x > RIGHT - 130.0 { (-9.0, "end") } else { (9.0, "start") };
        let place = html!(r#"x="{}" y="{}" text-anchor="{}""#, x + offset, y + 4.0, anchor);
        self.shapes.push(html!("{}<text {}>{}</text>", diamond, place, label));
    }

    /// The parts on top of each other, in a column that is about 1 wide.
    pub fn column(&mut self, x: f64, parts: &[Part], title: &str) {
        let width = (0.8 * (self.at((1.0, 0.0)).0 - self.at((0.0, 0.0)).0)).min(64.0);
        let mut below = 0.0;
        for part in parts {
            let ((middle, top), (_, bottom)) = (self.at((x, below + part.share)), self.at((x, below)));
            let shape =
                html!(r#"x="{}" y="{}" width="{}" height="{}""#, middle - width / 2.0, top, width, bottom - top);
            let title = html!("<title>{}: {}</title>", title, part.title());
            self.shapes.push(html!(r#"<rect {} fill="var(--{})">{}</rect>"#, shape, part.colour, title));
            below += part.share;
        }
    }

    pub fn finish(self, description: &str) -> Html {
        let across = self.y.ticks.iter().map(|(value, label)| {
            let (_, y) = self.at((self.x.low, *value));
            let line = html!(r#"<line x1="{}" x2="{}" y1="{}" y2="{}"/>"#, LEFT, RIGHT, y, y);
            html!(r#"{}<text x="{}" y="{}" text-anchor="end">{}</text>"#, line, LEFT - 8.0, y + 4.0, label)
        });
        let below = self.x.ticks.iter().map(|(value, label)| {
            html!(
                r#"<text x="{}" y="{}" text-anchor="middle">{}</text>"#,
                self.at((*value, 0.0)).0,
                BOTTOM + 18.0,
                label
            )
        });
        let all: Html = across.chain(below).chain(self.shapes.iter().cloned()).collect();
        html!(
            r#"<svg class="plot" viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>"#,
            WIDTH,
            HEIGHT,
            description,
            all
        )
    }
}
