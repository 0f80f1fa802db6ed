//! What a modelled compiler made of a program on a VLIW machine.

use prost::Message;

/// The slots that a run used, and its innermost loops.
#[derive(Clone, PartialEq, Message)]
pub struct Packets {
    /// In each packet.
    #[prost(uint32, tag = "1")]
    pub slots: u32,
    /// The operations that took a slot, over the whole run.
    #[prost(uint64, tag = "2")]
    pub operations: u64,
    /// The cycles in which they ran.
    #[prost(uint64, tag = "3")]
    pub cycles: u64,
    /// From the costliest.
    #[prost(message, repeated, tag = "4")]
    pub loops: Vec<Loop>,
}

/// An innermost loop that ran.
#[derive(Clone, PartialEq, Message)]
pub struct Loop {
    /// The function that it was compiled into.
    #[prost(string, tag = "1")]
    pub function: String,
    /// The source of its closing branch. Empty if that is unknown.
    #[prost(string, tag = "2")]
    pub file: String,
    /// The line there, or 0.
    #[prost(uint32, tag = "3")]
    pub line: u32,
    /// The link-time address of that branch.
    #[prost(uint64, tag = "4")]
    pub address: u64,
    /// Over the whole run, without its callees.
    #[prost(uint64, tag = "5")]
    pub cycles: u64,
    /// Over the whole run. A lap of an unrolled loop is several of the source's.
    #[prost(uint64, tag = "6")]
    pub laps: u64,
    /// Of one lap, if all take the same path.
    #[prost(uint32, optional, tag = "7")]
    pub lap_operations: Option<u32>,
    /// Of one lap, without stalls.
    #[prost(uint32, optional, tag = "8")]
    pub lap_cycles: Option<u32>,
    /// What each start costs besides: setting it up, and filling and draining its pipeline.
    #[prost(uint32, tag = "9")]
    pub start_cycles: u32,
    /// The core counts its laps.
    #[prost(bool, tag = "10")]
    pub zero_overhead: bool,
    /// What sets its pace: `slots`, `recurrence`, `registers` or `unit NAME`. Empty if no one thing does.
    #[prost(string, tag = "11")]
    pub bound: String,
    /// Why it is not pipelined: `call`, `exits`, `count`, `barrier`, `branches`, `off` or `no gain`. Empty if it is.
    #[prost(string, tag = "12")]
    pub obstacle: String,
}

impl Packets {
    /// `2.9 of 4 filled`
    pub fn usage(&self) -> String {
        format!("{:.1} of {} filled", self.operations as f64 / self.cycles.max(1) as f64, self.slots)
    }
}

impl Loop {
    /// `fir.c:7 in filter`
    pub fn place(&self) -> String {
        match self.line {
            0 => format!("{:#x} in {}", self.address, self.function),
            line => format!("{}:{line} in {}", self.file.rsplit('/').next().unwrap_or_default(), self.function),
        }
    }

    /// `pipelined; 3 operations in 1 cycle a lap; bound by the slots`
    pub fn verdict(&self) -> String {
        let fate = match self.obstacle.as_str() {
            "" => "pipelined",
            "call" => "not pipelined, as it makes a call",
            "exits" => "not pipelined, as it has several ways out",
            "count" => "not pipelined, as its laps cannot be counted beforehand",
            "barrier" => "not pipelined, as one of its operations stops all others",
            "branches" => "not pipelined, as it has a conditional that is not predicated",
            "no gain" => "not pipelined, as that would gain nothing",
            _ => "not pipelined",
        };
        let counted = |count: u32, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let lap = self.lap_operations.zip(self.lap_cycles).map(|(operations, cycles)| {
            format!("{} in {} a lap", counted(operations, "operation"), counted(cycles, "cycle"))
        });
        let bound = match self.bound.as_str() {
            "" => None,
            "recurrence" => Some("bound by a chain from lap to lap".to_owned()),
            resource => Some(format!("bound by the {resource}")),
        };
        [fate.to_owned()].into_iter().chain(lap).chain(bound).collect::<Vec<_>>().join("; ")
    }
}
