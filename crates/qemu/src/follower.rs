//! Takes the records of all CPUs, in an order that their tasks' moves allow.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use whyslow_qemu_stream::{Record, Shared, Translation};

use crate::cpu::{Cpu, System};

/// Records taken at a go: few enough that their steps stay in the host's cache.
const BATCH: usize = 2048;

pub struct Follower {
    shared: &'static Shared,
    pub system: System,
    /// By QEMU's number. One appears when it first runs.
    pub cpus: Vec<Option<Cpu>>,
}

impl Follower {
    pub fn new(shared: &'static Shared, system: System) -> Self {
        Self { shared, system, cpus: Vec::new() }
    }

    pub fn is_refused(&self) -> bool {
        self.shared.refused.load(Acquire) != 0
    }

    pub fn instructions(&self) -> u64 {
        self.cpus.iter().flatten().map(|cpu| cpu.instructions).sum()
    }

    /// Takes what each CPU has sent, and says how many records that was. Fails if the host refuses memory for a CPU.
    pub fn catch_up(&mut self) -> io::Result<usize> {
        self.cpus.resize_with(self.shared.cpu_count.load(Acquire) as usize, || None);
        let mut taken = 0;
        for number in 0..self.cpus.len() {
            taken += self.drain(number)?;
        }
        Ok(taken + self.pass_ticket(false)?)
    }

    /// Takes all that is left once QEMU has ended.
    pub fn finish(&mut self) -> io::Result<()> {
        while self.catch_up()? > 0 || self.pass_ticket(true)? > 0 {}
        Ok(())
    }

    /// Gives the next ticket to the CPU that waits for it, again and again. QEMU may have `ended` between drawing a
    /// ticket and sending it.
    fn pass_ticket(&mut self, ended: bool) -> io::Result<usize> {
        let mut taken = 0;
        while taken < 64 * BATCH {
            let waiting = (0..self.cpus.len()).filter_map(|number| Some((self.ticket_of(number)?, number)));
            let Some((ticket, number)) = waiting.min() else { break };
            if ticket != self.system.next_ticket && (!ended || taken > 0) {
                break;
            }
            // All that the last holder did before this ticket was drawn has been sent by now.
            if let Some(holder) = self.system.ticket_holder {
                taken += self.drain(holder)?;
            }
            self.system.next_ticket = self.system.next_ticket.max(ticket);
            self.system.ticket_holder = Some(number);
            taken += self.drain(number)?;
        }
        Ok(taken)
    }

    fn ticket_of(&self, number: usize) -> Option<u64> {
        let ring = &self.shared.cpus[number];
        let next = Record(ring.peek(ring.waiting()).first()?.load(Relaxed));
        next.as_ticket().filter(|_| self.cpus[number].is_some())
    }

    fn drain(&mut self, number: usize) -> io::Result<usize> {
        let ring = &self.shared.cpus[number];
        let waiting = ring.waiting();
        // Each of those blocks was translated before it ran.
        while let Some(translation) = Translation::receive(&self.shared.translations) {
            self.system.blocks.codes.receive(translation);
        }
        if waiting > 0 && self.cpus[number].is_none() {
            self.cpus[number] = Some(Cpu::new(number, &mut self.system)?);
        }
        let mut taken = 0;
        while let Some(cpu) = self.cpus[number].as_mut().filter(|_| taken < waiting) {
            let records = ring.peek((waiting - taken).min(BATCH));
            let followed = cpu.follow(records, &mut self.system);
            ring.consume(followed);
            taken += followed;
            if followed < records.len() {
                break;
            }
        }
        Ok(taken)
    }
}
