//! The memory hierarchy, for a front end that logs its accesses and has them modelled later.

#[cfg(target_arch = "x86_64")]
mod x86 {
    mod lanes;
    mod lists;
    mod lookups;
    pub mod passes;
    mod units;
}

use std::io;

use super::memory::MemoryModel;
use super::stalls::{Misses, Served};
use crate::description::Machine;
#[cfg(target_arch = "x86_64")]
use x86::passes::{FEWEST_FOR_PASSES, Host, Passes};

/// Addresses are taken modulo this, so that a line and its side fit 32 bits.
pub(super) const SPAN: u64 = 1 << 37;

/// One access.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub address: u64,
    /// The address of the [`Misses`] to charge, plus the kind of access.
    pub site: u64,
}

impl Record {
    pub const LOAD: u64 = 0;
    pub const STORE: u64 = 1;
    pub const FETCH: u64 = 2;
    const KIND: u64 = 3;

    #[inline(always)]
    fn kind(self) -> u64 {
        self.site & Self::KIND
    }

    #[inline(always)]
    fn misses(self) -> *mut Misses {
        std::ptr::with_exposed_provenance_mut((self.site & !Self::KIND) as usize)
    }
}

/// Its results depend neither on the host nor on how the accesses are cut into batches.
pub struct BatchModel(Method);

enum Method {
    Whole(Box<MemoryModel>),
    /// Behind the first level, for any machine on any host.
    MissByMiss(Box<MemoryModel>),
    #[cfg(target_arch = "x86_64")]
    Passes(Box<Passes>),
}

impl BatchModel {
    /// Models every level. Fails if the host refuses the address space for the tables.
    pub fn new(machine: &Machine) -> io::Result<Self> {
        Ok(Self(Method::Whole(Box::new(MemoryModel::unprobed(machine)?))))
    }

    /// For a front end that models both first-level caches itself, without write-backs. Every record counts as a miss
    /// of theirs, and the TLBs see nothing else.
    pub fn behind_first_level(machine: &Machine) -> io::Result<Self> {
        Self::all_behind_first_level(machine).next().expect("one method fits every machine")
    }

    /// A model by each method that fits the machine and the host, from the fastest.
    pub(super) fn all_behind_first_level(machine: &Machine) -> impl Iterator<Item = io::Result<Self>> {
        let methods = std::iter::once_with(|| MemoryModel::unprobed(machine).map(Box::new).map(Method::MissByMiss));
        #[cfg(target_arch = "x86_64")]
        let methods = Host::available()
            .filter_map(|unit| Passes::new(machine, unit).transpose())
            .map(|passes| passes.map(Method::Passes))
            .chain(methods);
        methods.map(|method| method.map(Self))
    }

    /// Models the records in order, adds what each met to its site, and returns their stall cycles.
    ///
    /// # Safety
    /// Each record's site must be a [`Misses`] that nothing else refers to meanwhile.
    pub unsafe fn drain(&mut self, records: &[Record]) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if let Method::Passes(passes) = &mut self.0
            && records.len() >= FEWEST_FOR_PASSES
        {
            // SAFETY: the caller vouches for the sites.
            return unsafe { passes.drain(records) };
        }
        // SAFETY: the caller vouches for the sites.
        records.iter().map(|&record| u64::from(unsafe { self.access(record) }.stall)).sum()
    }

    /// As [`BatchModel::drain`]. It also shows `watch` each record, in order, with what that met.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn drain_watched(&mut self, records: &[Record], mut watch: impl FnMut(Record, &Misses)) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if let Method::Passes(passes) = &mut self.0
            && records.len() >= FEWEST_FOR_PASSES
        {
            // SAFETY: the caller vouches for the sites.
            return unsafe { passes.drain_watched(records, watch) };
        }
        // SAFETY: the caller vouches for the sites.
        records.iter().map(|&record| u64::from(unsafe { self.access_watched(record, &mut watch) }.stall)).sum()
    }

    /// As [`BatchModel::drain_watched`], for one record.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn access_watched(&mut self, record: Record, watch: impl FnOnce(Record, &Misses)) -> Served {
        let mut met = Misses::default();
        let served = self.serve(record, &mut met);
        // SAFETY: the caller vouches for the site.
        unsafe { &mut *record.misses() }.add(&met);
        watch(record, &met);
        served
    }

    /// Drains one record, and says how it was served.
    ///
    /// # Safety
    /// As for [`BatchModel::drain`].
    #[inline]
    pub unsafe fn access(&mut self, record: Record) -> Served {
        // SAFETY: the caller vouches for the site.
        self.serve(record, unsafe { &mut *record.misses() })
    }

    #[inline]
    fn serve(&mut self, record: Record, misses: &mut Misses) -> Served {
        match &mut self.0 {
            #[cfg(target_arch = "x86_64")]
            Method::Passes(passes) => passes.access(record, misses),
            Method::Whole(model) => model.serve(record.address % SPAN, record.kind(), misses),
            Method::MissByMiss(model) => model.serve_miss(record.address % SPAN, record.kind(), misses),
        }
    }
}
