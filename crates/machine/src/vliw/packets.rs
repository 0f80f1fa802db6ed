//! The slots and units that are taken in each cycle.

use super::Target;
use crate::Timing;
use crate::pipeline::MAX_UNITS;

const MAX_SLOTS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Packet {
    /// For each operation, a bit for every slot that could hold it. Zero where there is no operation.
    operations: [u8; MAX_SLOTS],
    users: [u32; MAX_UNITS],
}

impl Packet {
    fn has_slots_for_all(&self) -> bool {
        let mut holders = [0; MAX_SLOTS];
        self.operations.iter().all(|&slots| slots == 0 || seat(slots, &mut holders, &mut 0))
    }
}

/// Finds one of `slots` for an operation, moving others if need be.
fn seat(slots: u8, holders: &mut [u8; MAX_SLOTS], tried: &mut u8) -> bool {
    for slot in 0..MAX_SLOTS {
        if (slots & !*tried) >> slot & 1 != 0 {
            *tried |= 1 << slot;
            if holders[slot] == 0 || seat(holders[slot], holders, tried) {
                holders[slot] = slots;
                return true;
            }
        }
    }
    false
}

pub fn units_of(timing: &Timing) -> impl Iterator<Item = usize> + use<> {
    let units = timing.units;
    (0..MAX_UNITS).filter(move |unit| units >> unit & 1 != 0)
}

/// For how many cycles an operation holds its units.
pub fn occupancy(timing: &Timing) -> u32 {
    if timing.pipelined { timing.interval } else { timing.latency }
}

pub struct Packets<'a> {
    target: Target<'a>,
    /// In a pipelined loop, cycles this far apart are one packet.
    period: Option<u32>,
    packets: Vec<Packet>,
}

impl<'a> Packets<'a> {
    pub fn new(target: Target<'a>, period: Option<u32>) -> Self {
        Self { target, period, packets: Vec::new() }
    }

    fn at(&mut self, cycle: u32) -> &mut Packet {
        let index = self.period.map_or(cycle, |period| cycle % period) as usize;
        if self.packets.len() <= index {
            self.packets.resize(index + 1, Packet::default());
        }
        &mut self.packets[index]
    }

    /// Returns whether there was room.
    pub fn add(&mut self, cycle: u32, timing: &Timing) -> bool {
        let Target { machine, vliw } = self.target;
        let operations = &mut self.at(cycle).operations[..vliw.slots as usize];
        let Some(free) = operations.iter_mut().find(|slots| **slots == 0) else { return false };
        *free = vliw.slots_with(timing.units);
        let mut fits = self.at(cycle).has_slots_for_all();
        for later in cycle..cycle + occupancy(timing) {
            for unit in units_of(timing) {
                let users = &mut self.at(later).users[unit];
                *users += 1;
                fits &= *users <= machine.pipeline.units[unit].count;
            }
        }
        if !fits {
            self.remove(cycle, timing);
        }
        fits
    }

    pub fn remove(&mut self, cycle: u32, timing: &Timing) {
        let own = self.target.vliw.slots_with(timing.units);
        self.at(cycle).operations.iter_mut().filter(|slots| **slots == own).take(1).for_each(|slots| *slots = 0);
        for later in cycle..cycle + occupancy(timing) {
            units_of(timing).for_each(|unit| self.at(later).users[unit] -= 1);
        }
    }
}
