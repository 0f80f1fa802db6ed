//! The section `run`.

use prost::Message;

use crate::{Exit, Packets, RunDetails};

#[derive(Message)]
pub(super) struct Run {
    #[prost(string, repeated, tag = "1")]
    command: Vec<String>,
    #[prost(string, tag = "2")]
    machine: String,
    #[prost(uint64, tag = "3")]
    clock_hz: u64,
    #[prost(string, tag = "4")]
    detail: String,
    #[prost(int32, optional, tag = "5")]
    exit_code: Option<i32>,
    #[prost(int32, optional, tag = "6")]
    exit_signal: Option<i32>,
    #[prost(string, repeated, tag = "7")]
    warnings: Vec<String>,
    #[prost(bool, tag = "8")]
    repeatable: bool,
    #[prost(fixed64, tag = "9")]
    inputs_fingerprint: u64,
    #[prost(uint32, tag = "10")]
    threads: u32,
    #[prost(uint32, tag = "11")]
    processes: u32,
    #[prost(double, tag = "12")]
    host_seconds: f64,
    #[prost(fixed64, tag = "13")]
    machine_fingerprint: u64,
    #[prost(string, repeated, tag = "14")]
    idealised: Vec<String>,
    #[prost(string, tag = "15")]
    source: String,
    #[prost(message, repeated, tag = "16")]
    facts: Vec<Fact>,
    #[prost(message, optional, tag = "30")]
    packets: Option<Packets>,
}

#[derive(Message)]
struct Fact {
    #[prost(string, tag = "1")]
    label: String,
    #[prost(string, tag = "2")]
    value: String,
}

impl From<RunDetails> for Run {
    fn from(run: RunDetails) -> Self {
        let (exit_code, exit_signal) = match run.exit {
            Some(Exit::Code(code)) => (Some(code), None),
            Some(Exit::Signal(signal)) => (None, Some(signal)),
            None => (None, None),
        };
        Self {
            command: run.command,
            machine: run.machine,
            clock_hz: run.clock_hz,
            detail: run.detail,
            exit_code,
            exit_signal,
            warnings: run.warnings,
            repeatable: run.repeatable,
            inputs_fingerprint: run.inputs_fingerprint,
            threads: run.threads,
            processes: run.processes,
            host_seconds: run.host_seconds,
            machine_fingerprint: run.machine_fingerprint,
            idealised: run.idealised,
            source: run.source,
            facts: run.facts.into_iter().map(|(label, value)| Fact { label, value }).collect(),
            packets: run.packets,
        }
    }
}

impl From<Run> for RunDetails {
    fn from(run: Run) -> Self {
        Self {
            command: run.command,
            machine: run.machine,
            clock_hz: run.clock_hz,
            detail: run.detail,
            exit: run.exit_signal.map(Exit::Signal).or(run.exit_code.map(Exit::Code)),
            warnings: run.warnings,
            repeatable: run.repeatable,
            inputs_fingerprint: run.inputs_fingerprint,
            threads: run.threads,
            processes: run.processes,
            host_seconds: run.host_seconds,
            machine_fingerprint: run.machine_fingerprint,
            idealised: run.idealised,
            source: run.source,
            facts: run.facts.into_iter().map(|fact| (fact.label, fact.value)).collect(),
            packets: run.packets,
        }
    }
}
