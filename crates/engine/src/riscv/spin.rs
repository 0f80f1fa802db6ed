//! Tells whether a hart is in a loop that only someone else can end, by running ahead and then undoing that.

use std::ops::Range;

use whyslow_guest::board::Stub;
use whyslow_guest::{Hart, Memory};
use whyslow_isa::Xlen;
use whyslow_isa::riscv::{CsrOp, Kind};

use super::SP;
use super::block::decode_at;
use super::outside::{Outside, bytes_of};
use super::semantics::{complete_access, effective_address, execute};
use crate::attached::Target;

/// Instructions in which the hart may settle into its loop, and the longest loop that is noticed.
const SETTLING: usize = 300;
const LONGEST_LOOP: usize = 1000;
/// This much above the stack pointer is taken to be the hart's own, wherever it lies.
const OWN_STACK: u64 = 1024;
const MIP: i32 = 0x344;

/// The access that such a loop repeats.
#[derive(Clone, Copy)]
pub struct Poll {
    pub pc: u64,
    pub address: Option<u64>,
}

struct Rehearsal<'a> {
    xlen: Xlen,
    outside: &'a Outside,
    memory: &'a mut Memory,
    peek: &'a dyn Fn(usize, u64) -> Option<u64>,
    stubs: &'a [Stub],
    mip: Option<u64>,
    hart: Hart,
    /// Addresses, widths and earlier values.
    overwritten: Vec<(u64, u8, u64)>,
    poll: Poll,
}

/// `peek` gives what a load from a region and address of a device would read, if it would change nothing. `mip` is
/// absent if it may change by itself.
pub fn spins(
    hart: Hart,
    xlen: Xlen,
    outside: &Outside,
    memory: &mut Memory,
    peek: &dyn Fn(usize, u64) -> Option<u64>,
    stubs: &[Stub],
    mip: Option<u64>,
) -> Option<Poll> {
    let poll = Poll { pc: hart.pc, address: None };
    let mut rehearsal = Rehearsal { xlen, outside, memory, peek, stubs, mip, hart, overwritten: Vec::new(), poll };
    let found = rehearsal.find_loop();
    for &(address, bytes, value) in rehearsal.overwritten.iter().rev() {
        rehearsal.memory.store(address, bytes, value);
    }
    found
}

impl Rehearsal<'_> {
    fn find_loop(&mut self) -> Option<Poll> {
        (0..SETTLING).try_for_each(|_| self.step())?;
        let (start, earlier) = (self.hart.clone(), self.overwritten.len());
        for _ in 0..LONGEST_LOOP {
            self.step()?;
            if self.hart.pc == start.pc && self.hart == start && self.is_restored(earlier..self.overwritten.len()) {
                return Some(self.poll);
            }
        }
        None
    }

    /// Whether these stores, taken together, have changed nothing.
    fn is_restored(&self, stores: Range<usize>) -> bool {
        let stores = &self.overwritten[stores];
        stores.iter().enumerate().all(|(index, &(address, bytes, value))| {
            stores[..index].iter().any(|earlier| (earlier.0, earlier.1) == (address, bytes))
                || self.memory.load(address, bytes) == Some(value)
        })
    }

    /// `None` if the next instruction could matter to anyone else.
    fn step(&mut self) -> Option<()> {
        let insn = decode_at(self.hart.pc, self.xlen, self.memory).ok()?;
        if matches!(insn.kind, Kind::Csr { op: CsrOp::Set | CsrOp::Clear, .. }) && insn.rs1 == 0 && insn.imm == MIP {
            let value = self.mip?;
            if insn.rd != 0 {
                self.hart.x[usize::from(insn.rd)] = value;
            }
            self.poll = Poll { pc: self.hart.pc, address: None };
            self.hart.pc += u64::from(insn.len);
            return Some(());
        }
        let (address, bytes) = (effective_address(&insn, self.xlen, &self.hart), bytes_of(&insn));
        let Some(access) = insn.op().memory else { return execute(&insn, self.xlen, &mut self.hart, self.memory).ok() };
        let is_on_stack = address.wrapping_sub(self.xlen.address(self.hart.x[SP])) < OWN_STACK;
        let region = self.outside.region_at(address);
        if access.reads && region.is_some() && !(is_on_stack && self.poll.address.is_some()) {
            self.poll = Poll { pc: self.hart.pc, address: Some(address) };
        }
        if let Some(index) = region.filter(|&index| self.outside.regions[index].target == Target::Device) {
            let value = (self.peek)(index, address).filter(|_| !access.writes)?;
            complete_access(&insn, self.xlen, &mut self.hart, address, value);
            return Some(());
        }
        let stub = self.stubs.iter().find(|stub| stub.holds(address) && !access.writes);
        if let Some(value) = stub.map(|stub| stub.load(address, bytes)) {
            self.poll = Poll { pc: self.hart.pc, address: Some(address) };
            complete_access(&insn, self.xlen, &mut self.hart, address, value);
            return Some(());
        }
        let before = self.memory.load(address, bytes)?;
        execute(&insn, self.xlen, &mut self.hart, self.memory).ok()?;
        if self.memory.load(address, bytes) == Some(before) {
            return Some(());
        }
        self.overwritten.push((address, bytes, before));
        (region.is_none() || is_on_stack).then_some(())
    }
}
