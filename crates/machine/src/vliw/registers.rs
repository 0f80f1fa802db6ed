//! How many registers a schedule needs, and what those that the machine lacks cost.

use whyslow_isa::{Class, Op, Reg};

use super::dependences::Dependence;
use super::flow::bit;
use super::graph::{Graph, Value};
use super::packets::units_of;
use super::placement::Placement;

/// The link and the stack pointer, which are not among the registers to allocate.
const RESERVED: [Reg; 2] = [Reg(1), Reg(2)];

impl Graph<'_> {
    /// The cycles in which to store and load each value too many.
    pub fn spills(&self, dependences: &[Dependence], placement: &Placement) -> u32 {
        let (vliw, pipeline) = (self.target.vliw, &self.target.machine.pipeline);
        let excess = self.most_live(dependences, placement).saturating_sub(vliw.registers);
        let load = pipeline.timing(&Op::new(Class::Load));
        let slots = vliw.slots_with(load.units).count_ones();
        (2 * excess).div_ceil(units_of(load).map(|unit| pipeline.units[unit].count).fold(slots, u32::min))
    }

    /// Only values that the region uses count: an allocator would keep the others in memory around hot code.
    fn most_live(&self, dependences: &[Dependence], placement: &Placement) -> u32 {
        let Placement { times, period, length, .. } = placement;
        let rows = period.unwrap_or(*length + 1);
        let mut live = vec![0; rows as usize];
        let mut hold = |first: u32, last: u32| (first..=last).for_each(|cycle| live[(cycle % rows) as usize] += 1);

        let mut deaths: Vec<u32> =
            self.nodes.iter().map(|node| if node.is_live_out && !self.is_lap { *length } else { 0 }).collect();
        for it in dependences.iter().filter(|dependence| dependence.carries_value) {
            deaths[it.from] = deaths[it.from].max(times[it.to] + it.laps * rows);
        }
        let mut given = [None; Reg::COUNT];
        for node in self.timed() {
            hold(times[node] + 1, deaths[node]);
            for value in self.nodes[node].values().filter(|&value| self.producer(value).is_none()) {
                let Value::Entry(register) = value else { continue };
                let number = usize::from(register.0);
                let is_kept = self.is_lap || self.last[number] == value && self.live_out & bit(register) != 0;
                let death =
                    Some(if is_kept { rows - 1 } else { times[node] }).filter(|_| !RESERVED.contains(&register));
                given[number] = given[number].max(death);
            }
        }
        given.into_iter().flatten().for_each(|death| hold(0, death));
        live.into_iter().max().unwrap_or(0)
    }
}
