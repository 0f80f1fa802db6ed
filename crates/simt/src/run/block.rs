//! A block's warps take turns. A turn ends at a barrier or a spin, never after a number of instructions, so that
//! instrumentation cannot change the order.

use std::hash::{Hash, Hasher};

use super::context::{Context, Grid, Poll, SPARE_ROWS, Worker, coordinates};
use super::lanes::{ALL, LANES, Lanes, Row, first, lanes_of, truth};
use super::warp::{Arrival, Paths, Status};
use super::{Program, Stop};
use crate::FaultKind;
use crate::translate::ir::BarrierKind;

const BARRIERS: usize = 16;

#[derive(Default)]
struct Warp {
    registers: Vec<Row>,
    local: Vec<Lanes<u64>>,
    polls: Vec<Poll>,
    paths: Paths,
    live: u32,
    next: Next,
}

/// What a warp does first in its next turn.
#[derive(Clone, Copy, Default)]
enum Next {
    #[default]
    Start,
    Resume,
    Wait(Arrival),
    PassBarrier(u32),
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// As the arrivals give it; 0 for all that have not exited.
    threads: u32,
    arrived_warps: u32,
    voters: u32,
    ayes: u32,
    /// A bit for each warp.
    waiting: u32,
}

#[derive(Default)]
pub(super) struct Block {
    warps: Vec<Warp>,
    shared: Vec<u64>,
    barriers: [Barrier; BARRIERS],
    number: u64,
    index: [u32; 3],
    /// A bit for each warp that has not exited, and for each that can run.
    live: u32,
    ready: u32,
    pub executed: u64,
    pub early_releases: u64,
}

impl Block {
    pub fn start(&mut self, grid: &Grid, number: u64) {
        let (inputs, warps) = (grid.inputs, grid.thread_indices.len());
        self.warps.resize_with(warps, Warp::default);
        for (warp, first_thread) in self.warps.iter_mut().zip((0..).step_by(LANES)) {
            warp.registers.resize(inputs.program.register_rows + SPARE_ROWS, Row::default());
            warp.polls.clear();
            warp.polls.resize(inputs.program.poll_sites, Poll::default());
            warp.live = !ALL.unbounded_shl(inputs.threads() - first_thread);
            warp.next = Next::Start;
        }
        self.shared.clear();
        self.shared.resize(inputs.shared_bytes().div_ceil(8) as usize, 0);
        self.barriers = Default::default();
        (self.number, self.index) = (number, coordinates(number, inputs.launch.grid));
        self.live = !ALL.unbounded_shl(warps as u32);
        (self.ready, self.executed, self.early_releases) = (self.live, 0, 0);
    }

    /// Runs for at most `budget` more warp instructions. Returns whether it has finished; if not, it waits for another block.
    pub fn run(&mut self, grid: &Grid, worker: &mut Worker, budget: u64) -> Result<bool, Box<Stop>> {
        let limit = self.executed.saturating_add(budget);
        while self.live != 0 {
            if self.ready == 0 {
                return Err(self.deadlock());
            }
            let mut all_stuck = true;
            for index in lanes_of(self.ready) {
                let status = self.turn(grid, worker, index, limit)?;
                all_stuck &= matches!(status, Status::Stuck);
                match status {
                    Status::Exited => {
                        (self.live, self.ready) = (self.live & !(1 << index), self.ready & !(1 << index));
                        if self.live != self.ready {
                            (0..BARRIERS).for_each(|number| self.open_if_complete(number));
                        }
                    }
                    Status::Barrier(arrival) => self.arrive(index, arrival)?,
                    Status::Yielded | Status::Stuck => {}
                }
            }
            if all_stuck {
                let released = lanes_of(self.ready).filter(|&index| self.warps[index].paths.release_early()).count();
                self.early_releases += released as u64;
                if released == 0 {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn turn(&mut self, grid: &Grid, worker: &mut Worker, index: usize, limit: u64) -> Result<Status, Box<Stop>> {
        let warp = &mut self.warps[index];
        let mut context = Context {
            registers: warp.registers.as_mut_ptr().cast(),
            constants: grid.constants_end(),
            grid,
            worker,
            shared: &mut bytemuck::cast_slice_mut(&mut self.shared)[..grid.inputs.shared_bytes() as usize],
            local: &mut warp.local,
            polls: &mut warp.polls,
            frame: 0..0,
            block_number: self.number,
            block: self.index,
            warp: index,
            live: warp.live,
            executed: self.executed,
            limit,
            meeting: None,
            stop: None,
        };
        match std::mem::replace(&mut warp.next, Next::Resume) {
            Next::Start => warp.paths.start(&mut context),
            Next::PassBarrier(result) => warp.paths.pass_barrier(&mut context, result),
            Next::Resume | Next::Wait(_) => {}
        }
        let status = warp.paths.run(&mut context);
        (warp.live, self.executed) = (context.live, context.executed);
        status
    }

    fn arrive(&mut self, index: usize, arrival: Arrival) -> Result<(), Box<Stop>> {
        let Arrival { number, threads, .. } = arrival;
        let Some(barrier) = self.barriers.get_mut(number as usize).filter(|_| threads % 32 == 0) else {
            let detail =
                format!("barrier {number} for {threads} threads: numbers end at 15, and counts are multiples of 32");
            return Err(self.fault(
                FaultKind::IllegalInstruction,
                detail,
                arrival.origin,
                index,
                first(self.warps[index].live),
            ));
        };
        barrier.threads = threads;
        barrier.arrived_warps += 1;
        barrier.voters += self.warps[index].live.count_ones();
        barrier.ayes += arrival.ayes;
        if arrival.kind == BarrierKind::Arrive {
            self.warps[index].next = Next::PassBarrier(0);
        } else {
            barrier.waiting |= 1 << index;
            self.ready &= !(1 << index);
            self.warps[index].next = Next::Wait(arrival);
        }
        self.open_if_complete(number as usize);
        Ok(())
    }

    fn open_if_complete(&mut self, number: usize) {
        let Barrier { threads, arrived_warps, voters, ayes, waiting } = self.barriers[number];
        let exited = self.warps.len() as u32 - self.live.count_ones();
        // Warps that have exited count as arrived, once no other can come.
        let is_complete = (threads != 0 && arrived_warps * 32 >= threads)
            || (waiting == self.live && (arrived_warps + exited) * 32 >= threads);
        if !is_complete {
            return;
        }
        for index in lanes_of(waiting) {
            let Next::Wait(Arrival { kind, .. }) = self.warps[index].next else { continue };
            self.warps[index].next = Next::PassBarrier(match kind {
                BarrierKind::All => truth(ayes == voters),
                BarrierKind::Any => truth(ayes != 0),
                _ => ayes,
            });
        }
        self.ready |= waiting;
        self.barriers[number] = Barrier::default();
    }

    fn fault(&self, kind: FaultKind, detail: String, origin: u32, warp: usize, lane: usize) -> Box<Stop> {
        Box::new(Stop { kind, detail, origin, block: self.index, thread: (warp * LANES + lane) as u32 })
    }

    fn deadlock(&self) -> Box<Stop> {
        let index = first(self.live);
        let Next::Wait(arrival) = self.warps[index].next else { unreachable!() };
        let barrier = self.barriers[arrival.number as usize];
        let expected = if barrier.threads == 0 { self.live.count_ones() } else { barrier.threads / 32 };
        let others =
            if barrier.waiting == self.live { "the block has no more" } else { "the others wait at other barriers" };
        let detail = format!(
            "deadlock at barrier {}: {} of {expected} warps have arrived, and {others}",
            arrival.number, barrier.arrived_warps
        );
        self.fault(FaultKind::Deadlock, detail, arrival.origin, index, first(self.warps[index].live))
    }

    /// The fault to report if this block, which waits for another, will never go on.
    pub fn spins_for_ever(&self, program: &Program, detail: String) -> Box<Stop> {
        let index = first(self.ready);
        let (origin, lane) = self.warps[index].paths.spinner(program).unwrap_or_default();
        self.fault(FaultKind::Deadlock, detail, origin, index, lane)
    }

    /// Hashes what the warps that can run have computed.
    pub fn hash_state(&self, hasher: &mut impl Hasher) {
        lanes_of(self.ready).for_each(|index| (&self.warps[index].registers, &self.warps[index].local).hash(hasher));
    }
}
