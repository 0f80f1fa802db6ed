//! What each parameter does to a measure.
//!
//! Each value gets a factor, chosen by least squares on the logarithms so that the factors of a point multiply to its
//! measure. On a whole grid that is the geometric mean of the points with that value. In a sample, or with failed points,
//! plain means would credit a value with the company that it happened to keep.

use serde::Serialize;
use whyslow_profile::sweep::Sweep;

const MAX_ROUNDS: usize = 500;
const TOLERANCE: f64 = 1e-10;

#[derive(Clone, Serialize)]
pub(super) struct Effect<'a> {
    pub key: &'a str,
    /// The share of the measure that its best value saves over its worst.
    pub saving: f64,
    /// Those that some point with a result has.
    pub values: Vec<Level<'a>>,
}

#[derive(Clone, Serialize)]
pub(super) struct Level<'a> {
    pub value: &'a str,
    pub points: usize,
    /// The measure with this value, when the other parameters are average.
    pub typical: f64,
    pub least: f64,
    pub most: f64,
}

/// `measured` has the index and the measure of some points. Also gives the share of the variance that the fit explains.
pub(super) fn fit<'a>(sweep: &'a Sweep, measured: &[(usize, f64)]) -> (Vec<Effect<'a>>, Option<f64>) {
    // Zero has no logarithm, so then the effects add.
    let multiplies = measured.iter().all(|&(_, value)| value > 0.0);
    let mut residuals: Vec<f64> = measured.iter().map(|&(_, it)| if multiplies { it.ln() } else { it }).collect();
    let mean = residuals.iter().sum::<f64>() / residuals.len() as f64;
    residuals.iter_mut().for_each(|residual| *residual -= mean);
    let squares = |residuals: &[f64]| residuals.iter().map(|residual| residual * residual).sum::<f64>();
    let variation = squares(&residuals);

    // For each value of each parameter, the rows of `measured` that have it.
    let mut groups: Vec<Vec<Vec<usize>>> =
        sweep.parameters.iter().map(|it| vec![Vec::new(); it.values.len()]).collect();
    for (row, &(index, _)) in measured.iter().enumerate() {
        groups.iter_mut().zip(&sweep.points[index].choices).for_each(|(rows, &choice)| rows[choice as usize].push(row));
    }
    let mut terms: Vec<Vec<f64>> = groups.iter().map(|rows| vec![0.0; rows.len()]).collect();
    for _ in 0..MAX_ROUNDS {
        let mut movement: f64 = 0.0;
        for (rows, term) in groups.iter().flatten().zip(terms.iter_mut().flatten()).filter(|(rows, _)| !rows.is_empty())
        {
            let step = rows.iter().map(|&row| residuals[row]).sum::<f64>() / rows.len() as f64;
            rows.iter().for_each(|&row| residuals[row] -= step);
            *term += step;
            movement = movement.max(step.abs());
        }
        if movement <= TOLERANCE * variation.sqrt() {
            break;
        }
    }

    let mut effects = Vec::new();
    for ((parameter, groups), terms) in sweep.parameters.iter().zip(&groups).zip(&terms) {
        let present = parameter.values.iter().zip(groups).zip(terms).filter(|((_, rows), _)| !rows.is_empty());
        let level = |((value, rows), term): ((&'a String, &Vec<usize>), &f64)| {
            let (least, most) = bounds(rows.iter().map(|&row| measured[row].1));
            let typical = if multiplies { (mean + term).exp() } else { (mean + term).max(0.0) };
            Level { value, points: rows.len(), typical, least, most }
        };
        let values: Vec<_> = present.map(level).collect();
        let (best, worst) = bounds(values.iter().map(|level| level.typical));
        if values.len() > 1 {
            effects.push(Effect {
                key: &parameter.key,
                saving: if worst > 0.0 { 1.0 - best / worst } else { 0.0 },
                values,
            });
        }
    }
    effects.sort_by(|a, b| b.saving.total_cmp(&a.saving));
    let (least, most) = bounds(measured.iter().map(|&(_, value)| value));
    (effects, (least < most).then(|| 1.0 - squares(&residuals) / variation))
}

fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), value| (least.min(value), most.max(value)))
}
