//! The metrics that follow cycles and instructions.

use whyslow_machine::Machine;
use whyslow_profile::Metric;
use whyslow_profile::MetricKind::{Counted, Modelled};

pub const LOADS: u8 = 0;
pub const STORES: u8 = 1;
pub const BRANCHES: u8 = 2;
pub const BRANCH_MISSES: u8 = 3;

/// Where each kind of miss is counted. What the machine does not have is left out, and never happens.
#[derive(Clone, Copy)]
pub struct MissColumns {
    pub l1i: u8,
    pub l1d: u8,
    pub llc: u8,
    pub dtlb: u8,
}

pub fn of(machine: &Machine) -> (Vec<Metric>, MissColumns) {
    let always = [("loads", Counted), ("stores", Counted), ("branches", Counted), ("branch_misses", Modelled)];
    let mut metrics: Vec<_> = always.into_iter().map(|(name, kind)| Metric::new(name, kind)).collect();
    let mut column = |name, is_present: bool| {
        metrics.extend(is_present.then(|| Metric::new(name, Modelled)));
        metrics.len() as u8 - 1
    };
    let columns = MissColumns {
        l1i: column("l1i_misses", machine.l1i.is_some()),
        l1d: column("l1d_misses", machine.l1d.is_some()),
        llc: column("llc_misses", machine.l1i.is_some() || machine.l1d.is_some()),
        dtlb: column("dtlb_misses", machine.dtlb.is_some()),
    };
    (metrics, columns)
}
