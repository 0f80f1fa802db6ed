//! The score of `run --stitch`.

use serde::Serialize;
use whyslow_profile::{Breakdown, Category, Stitching};

use super::{Page, fraction, percent};
use crate::json::Object;
use crate::table::{Cell, Table};
use crate::text::{self, counted, grouped, whole_number};

#[derive(Serialize)]
pub(super) struct Score {
    detailed_samples: u64,
    accepted: u64,
    astray: u64,
    inconsistent: u64,
    stranded: u64,
    instructions: u64,
    unsampled: u64,
    exact: Figures,
    stitched: Figures,
    error: Object<&'static str, f64>,
    mean_error: Option<f64>,
}

#[derive(Serialize)]
struct Figures {
    cycles: i64,
    cost_of_sets: Object<String, i64>,
}

impl Score {
    pub fn new(score: &Stitching) -> Self {
        let Stitching { detailed_samples, accepted, astray, inconsistent, stranded, instructions, unsampled, .. } =
            *score;
        let figures = |of: &Breakdown| Figures {
            cycles: of.cycles.value.round() as i64,
            cost_of_sets: of.costs.iter().map(|(set, it)| (set.to_string(), it.cycles.value.round() as i64)).collect(),
        };
        Self {
            detailed_samples,
            accepted,
            astray,
            inconsistent,
            stranded,
            instructions,
            unsampled,
            exact: figures(&score.exact),
            stitched: figures(&score.stitched),
            error: Category::ALL.into_iter().filter_map(|it| Some((it.name(), score.error(it)?))).collect(),
            mean_error: score.mean_error(),
        }
    }
}

fn signed_percent(share: f64) -> String {
    format!("{:+.1}%", 100.0 * share)
}

impl Page<'_, '_> {
    pub(super) fn stitching(&mut self) {
        let Some(score) = self.of.found.stitching.as_ref().filter(|_| self.of.functions.is_empty()) else { return };
        self.heading("What sampling hardware would have found");
        self.legend(
            "Fragments stitched from signature samples and detailed samples, against the exact windows that everything \
             above comes from. A cost is a share of its own column's cycles, and has an error if it is above 5%.",
        );
        if score.accepted > 0 {
            self.stitched_costs(score);
        }
        let walks = score.accepted.saturating_add(score.inconsistent).saturating_add(score.stranded);
        if walks == 0 {
            return self.prose("", "The run was too short for a signature sample. Try a smaller --stitch-length.");
        }
        let mut report = format!(
            "With {}, {} of {} gave a fragment. The consistency check rejected {}, and {} found no way on.",
            counted(score.detailed_samples, "detailed sample"),
            grouped(score.accepted),
            counted(walks, "walk"),
            grouped(score.inconsistent),
            grouped(score.stranded),
        );
        let wrong = score.inconsistent.saturating_add(score.astray);
        if wrong > 0 {
            let caught = text::percent(score.inconsistent, wrong);
            report += &format!(" The check caught {caught} of the walks that took a wrong turn.");
        }
        report += &match score.accepted {
            0 => " Try a smaller --stitch-length or --stitch-period.".to_owned(),
            _ => format!(
                " Of the fragments' instructions, {} had no detailed sample.",
                text::percent(score.unsampled, score.instructions)
            ),
        };
        self.prose("", &report);
    }

    fn stitched_costs(&mut self, score: &Stitching) {
        let mut table = Table::new(["exact", "stitched", "error"].map(str::to_owned).into(), "");
        let mut push =
            |numbers: [String; 3], name| table.push(numbers.map(Cell::plain).into(), vec![Cell::plain(name)]);
        let (exact, stitched) = (score.exact.cycles.value, score.stitched.cycles.value);
        push(
            [whole_number(exact), whole_number(stitched), signed_percent(fraction(stitched - exact, exact))],
            "cycles",
        );
        for category in Category::ALL {
            let Some((exact, stitched)) = score.shares(category) else { continue };
            let error = score.error(category).map_or(String::new(), signed_percent);
            push([percent(exact, 1.0), percent(stitched, 1.0), error], category.name());
        }
        if let Some(mean) = score.mean_error() {
            push([String::new(), String::new(), percent(mean, 1.0)], "mean of the costs");
        }
        self.text += &(table.render(self.colour) + "\n");
    }
}
