//! Numbers that come from samples, and how far they may be off.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Neg, Sub};

use crate::FunctionId;

/// The half-width of a 95% interval, in standard deviations.
const DEVIATIONS: f64 = 1.96;

/// A number and the variance of its error. Sums and differences take their terms to be independent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The best guess.
    pub value: f64,
    /// 0 if the value is exact.
    pub variance: f64,
}

impl Estimate {
    /// A number without sampling error.
    pub fn exact(value: f64) -> Self {
        Self { value, variance: 0.0 }
    }

    /// A number whose 95% interval is `value ± margin`, however that was worked out.
    pub fn within(value: f64, margin: f64) -> Self {
        Self { value, variance: (margin / DEVIATIONS).powi(2) }
    }

    /// The half-width of the 95% interval.
    pub fn margin(self) -> f64 {
        DEVIATIONS * self.variance.sqrt()
    }

    /// Whether zero lies outside the interval.
    pub fn is_significant(self) -> bool {
        self.value.abs() > self.margin()
    }
}

impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, variance: self.variance + other.variance }
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Estimate {
    type Output = Self;

    fn neg(self) -> Self {
        Self { value: -self.value, ..self }
    }
}

impl Sub for Estimate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// The sampling error of an estimated metric. The values themselves are in the tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variances {
    /// Of the metric's total.
    pub total: f64,
    /// Of each function's self cost. A function that is left out is exact.
    pub functions: BTreeMap<FunctionId, f64>,
}

impl Variances {
    /// Adds those of an independent part, whose functions have the ids `functions` here.
    pub(crate) fn absorb(&mut self, part: &Self, functions: &[FunctionId]) {
        self.total += part.total;
        for (function, variance) in &part.functions {
            *self.functions.entry(functions[function.index()]).or_default() += variance;
        }
    }
}
