//! Finds the point of a grid whose residuals are least, and how far that point is the only one.
//!
//! It goes along one axis at a time. That stalls where two parameters make up for each other, as a large cache with a
//! high penalty does for a small one with a low. So it then forces each parameter a step, and lets those whose effect
//! is most nearly the opposite follow. What comes out equal shows which parameters the data cannot tell apart.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

/// Losses within this fraction of each other are equal.
const TOLERANCE: f64 = 1e-3;
/// And so are those within this amount, which is rounding.
const NEGLIGIBLE: f64 = 1e-12;
/// Every value is tried on an axis with at most so many.
const FEW: usize = 10;
/// How many parameters may follow a forced one, and how opposite their effect must be, as a cosine.
const FOLLOWERS: usize = 3;
const OPPOSITE: f64 = 0.4;

/// An index on each axis.
type Point = Vec<usize>;

#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// Neighbours have similar effects.
    pub is_ordered: bool,
}

impl Axis {
    fn is_exhausted(self) -> bool {
        !self.is_ordered || self.len <= FEW
    }

    fn neighbours(self, index: usize) -> impl Iterator<Item = usize> {
        (0..self.len).filter(move |&other| other != index && (!self.is_ordered || other.abs_diff(index) == 1))
    }
}

/// What the data leave open about one parameter.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Freedom {
    /// The indices that are as good as the chosen one, which is among them, in rising order.
    pub equals: Vec<usize>,
    /// The axes along which a change makes up for one along this.
    pub partners: BTreeSet<usize>,
}

pub struct Solution {
    pub point: Point,
    pub freedoms: Vec<Freedom>,
}

/// A point that is not valid has no residuals and an infinite loss.
struct Measured {
    residuals: Vec<f32>,
    loss: f64,
}

pub struct Search<Measure> {
    axes: Vec<Axis>,
    measure: Measure,
    known: HashMap<Point, Rc<Measured>>,
}

fn is_better(loss: f64, than: f64) -> bool {
    loss * (1.0 + TOLERANCE) + NEGLIGIBLE < than
}

fn moved(point: &[usize], axis: usize, index: usize) -> Point {
    let mut moved = point.to_vec();
    moved[axis] = index;
    moved
}

impl<Error, Measure: FnMut(&[usize]) -> Result<Option<Vec<f32>>, Error>> Search<Measure> {
    /// `measure` gives the residuals of a point, if it is valid. Their absolute values add up to its loss.
    pub fn new(axes: Vec<Axis>, measure: Measure) -> Self {
        Self { axes, measure, known: HashMap::new() }
    }

    /// A parameter stays as in `start` unless another value is better.
    pub fn solve(mut self, start: &[usize]) -> Result<Solution, Error> {
        let mut point = start.to_vec();
        'descent: loop {
            point = self.descend(point)?;
            point = self.restore(point, start)?;
            let mut freedoms = Vec::new();
            freedoms.resize_with(self.axes.len(), Freedom::default);
            let (loss, mut detours) = (self.loss(&point)?, Vec::new());
            for axis in 0..self.axes.len() {
                for index in self.axes[axis].neighbours(point[axis]) {
                    let detour = self.force(&point, axis, index)?;
                    if is_better(self.loss(&detour)?, loss) {
                        point = detour;
                        continue 'descent;
                    }
                    detours.push(detour);
                }
            }
            for detour in detours {
                if !is_better(loss, self.loss(&detour)?) {
                    let changed: Vec<_> = (0..point.len()).filter(|&axis| detour[axis] != point[axis]).collect();
                    for &axis in &changed {
                        freedoms[axis].partners.extend(changed.iter().filter(|&&other| other != axis));
                    }
                }
            }
            for (axis, freedom) in freedoms.iter_mut().enumerate() {
                freedom.equals = self.equals(&point, axis)?;
            }
            return Ok(Solution { point, freedoms });
        }
    }

    fn measured(&mut self, point: &[usize]) -> Result<Rc<Measured>, Error> {
        if let Some(known) = self.known.get(point) {
            return Ok(Rc::clone(known));
        }
        let residuals = (self.measure)(point)?;
        let loss = residuals.as_ref().map_or(f64::INFINITY, |all| all.iter().map(|&it| f64::from(it.abs())).sum());
        let measured = Rc::new(Measured { residuals: residuals.unwrap_or_default(), loss });
        self.known.insert(point.to_vec(), Rc::clone(&measured));
        Ok(measured)
    }

    fn loss(&mut self, point: &[usize]) -> Result<f64, Error> {
        Ok(self.measured(point)?.loss)
    }

    /// Ends where no single change is better.
    fn descend(&mut self, mut point: Point) -> Result<Point, Error> {
        // Sizes and choices decide which events there are, so they come before what the events cost.
        let mut order: Vec<_> = (0..self.axes.len()).collect();
        order.sort_by_key(|&axis| !self.axes[axis].is_exhausted());
        loop {
            let before = point.clone();
            for &axis in &order {
                point[axis] = self.best_along(&point, axis)?;
            }
            if point == before {
                return Ok(point);
            }
        }
    }

    /// Takes back the changes that have come to gain nothing.
    fn restore(&mut self, mut point: Point, start: &[usize]) -> Result<Point, Error> {
        for (axis, &index) in start.iter().enumerate() {
            let restored = moved(&point, axis, index);
            if self.loss(&restored)? <= self.loss(&point)? + NEGLIGIBLE {
                point = restored;
            }
        }
        Ok(point)
    }

    /// On a long axis, strides double in each direction until they lead uphill, and then start again from the best.
    fn best_along(&mut self, point: &[usize], axis: usize) -> Result<usize, Error> {
        let shape = self.axes[axis];
        let (mut best, mut least) = (point[axis], self.loss(point)?);
        loop {
            let from = best;
            for upwards in [true, false] {
                for index in strides(shape, from, upwards) {
                    let loss = self.loss(&moved(point, axis, index))?;
                    if is_better(loss, least) {
                        (best, least) = (index, loss);
                    } else if !shape.is_exhausted() && loss.is_finite() && is_better(least, loss) {
                        break;
                    }
                }
            }
            if best == from {
                return Ok(best);
            }
        }
    }

    /// Moves along one axis, and then along others to make up for that.
    fn force(&mut self, point: &[usize], axis: usize, index: usize) -> Result<Point, Error> {
        let (home, mut detour) = (self.measured(point)?, moved(point, axis, index));
        let mut free: Vec<_> = (0..self.axes.len()).filter(|&other| other != axis).collect();
        for _ in 0..FOLLOWERS {
            let away = self.measured(&detour)?;
            if !is_better(home.loss, away.loss) {
                break;
            }
            let mut follower = (OPPOSITE, None);
            for &other in &free {
                for next in self.axes[other].neighbours(point[other]) {
                    let opposition = -cosine(&home, &away, &*self.measured(&moved(point, other, next))?);
                    if opposition > follower.0 {
                        follower = (opposition, Some(other));
                    }
                }
            }
            let Some(follower) = follower.1 else { break };
            free.retain(|&other| other != follower);
            detour[follower] = self.best_along(&detour, follower)?;
        }
        Ok(detour)
    }

    /// On a long axis, the equally good values are taken to lie side by side.
    fn equals(&mut self, point: &[usize], axis: usize) -> Result<Vec<usize>, Error> {
        let (shape, here, least) = (self.axes[axis], point[axis], self.loss(point)?);
        let mut is_equal = |index| self.loss(&moved(point, axis, index)).map(|loss| !is_better(least, loss));
        if shape.is_exhausted() {
            return (0..shape.len)
                .filter_map(|index| is_equal(index).map(|it| it.then_some(index)).transpose())
                .collect();
        }
        let mut ends = [here; 2];
        for (end, upwards) in ends.iter_mut().zip([false, true]) {
            for mut beyond in strides(shape, here, upwards) {
                if is_equal(beyond)? {
                    *end = beyond;
                    continue;
                }
                while end.abs_diff(beyond) > 1 {
                    let middle = end.midpoint(beyond);
                    if is_equal(middle)? { *end = middle } else { beyond = middle }
                }
                break;
            }
        }
        Ok((ends[0]..=ends[1]).collect())
    }
}

/// The indices to try in one direction, ever further off, as far as the end.
fn strides(axis: Axis, from: usize, upwards: bool) -> Vec<usize> {
    let room = if upwards { axis.len - 1 - from } else { from };
    let further = |&distance: &usize| {
        (distance < room).then(|| if axis.is_exhausted() { distance + 1 } else { (2 * distance).clamp(1, room) })
    };
    let distances = std::iter::successors(Some(0), further).skip(1);
    distances.map(|distance| if upwards { from + distance } else { from - distance }).collect()
}

/// Of the angle between the ways from `origin` to `a` and to `b`. Zero if either leads nowhere.
fn cosine(origin: &Measured, a: &Measured, b: &Measured) -> f64 {
    let (mut product, mut square_a, mut square_b) = (0.0, 0.0, 0.0);
    for ((origin, a), b) in origin.residuals.iter().zip(&a.residuals).zip(&b.residuals) {
        let (a, b) = (f64::from(a - origin), f64::from(b - origin));
        product += a * b;
        square_a += a * a;
        square_b += b * b;
    }
    if product == 0.0 { 0.0 } else { product / (square_a * square_b).sqrt() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn solve<const N: usize>(lengths: [usize; N], start: [usize; N], model: impl Fn([f32; N]) -> Vec<f32>) -> Solution {
        let axes = lengths.map(|len| Axis { len, is_ordered: true }).to_vec();
        let measure = |point: &[usize]| Ok::<_, ()>(Some(model(std::array::from_fn(|axis| point[axis] as f32))));
        Search::new(axes, measure).solve(&start).unwrap()
    }

    #[test]
    fn every_value_is_found_from_every_start() {
        for (truth, start) in (0..40).flat_map(|truth| (0..40).map(move |start| (truth, start))) {
            let solution = solve([40], [start], |[x]| vec![x - truth as f32]);
            assert_eq!((solution.point[0], &solution.freedoms[0].equals), (truth, &vec![truth]));
        }
    }

    #[test]
    fn a_valley_across_the_axes_is_followed() {
        let solution = solve([50, 50], [5, 25], |[x, y]| vec![10.0 * (x + y - 30.0), x - 20.0]);
        assert_eq!(solution.point, [20, 10]);
        assert!(solution.freedoms.iter().all(|freedom| freedom.equals.len() == 1 && freedom.partners.is_empty()));
    }

    #[test]
    fn what_the_data_leave_open_is_told_and_left_as_it_was() {
        let model =
            |[shared, a, b, hidden, _]: [f32; 5]| vec![shared + a - 9.0, shared + b - 12.0, hidden.max(21.0) - 21.0];
        let Solution { point, freedoms } = solve([50; 5], [4, 5, 8, 3, 7], model);
        assert_eq!(point, [4, 5, 8, 3, 7]);
        assert_eq!(freedoms[0], Freedom { equals: vec![4], partners: [1, 2].into() });
        assert_eq!([&freedoms[3].equals, &freedoms[4].equals], [&Vec::from_iter(0..=21), &Vec::from_iter(0..50)]);
    }
}
