//! Made-up profiles.

use whyslow_fleet_upload::{Series, Upload};
use whyslow_profile::COUNTERS_NODE;

use crate::support::{HOUR, MONDAY, Server};

pub const SECOND: i64 = 1_000_000_000;
pub const WEEK: i64 = 7 * 24 * HOUR;
pub const KERNEL: &str = "[kernel.kallsyms]";

/// An upload in the making.
pub struct Sent(Upload);

impl Sent {
    /// `time` is in milliseconds.
    pub fn at(time: i64, seconds: i64) -> Self {
        let key = format!("{:x}", fastrand::u128(..));
        Self(Upload { key, time: time * 1_000_000, duration: seconds * SECOND, ..Upload::default() })
    }

    fn text(&mut self, text: &str) -> u32 {
        self.0.strings.push(text.to_owned());
        self.0.strings.len() as u32 - 1
    }

    /// Begins a series. `metric` is its name, unit and kind.
    pub fn series(mut self, metric: [&str; 3], labels: &[(&str, &str)]) -> Self {
        let gauge = whyslow_fleet_upload::is_gauge(metric[0]);
        let [metric, unit, kind] = metric.map(|text| self.text(text));
        let labels = labels.iter().flat_map(|&(name, value)| [name, value]).map(|text| self.text(text)).collect();
        let profile_type = self.text("");
        self.0.series.push(Series { metric, unit, kind, labels, gauge, profile_type, ..Series::default() });
        self
    }

    pub fn cpu(self, labels: &[(&str, &str)]) -> Self {
        self.series(["cpu", "nanoseconds", "measured"], labels)
    }

    /// A stack is written `main;work`. The module and the address are its leaf's.
    pub fn sample(mut self, stack: &str, module: &str, address: u64, value: i64) -> Self {
        let module = self.text(module);
        for (depth, name) in stack.split(';').enumerate() {
            let function = self.text(name);
            self.0.callers.push(u32::from(depth > 0));
            self.0.functions.push(function);
            self.0.modules.push(module);
            self.0.addresses.push(if depth == stack.matches(';').count() { address } else { 0 });
        }
        let series = self.0.series.last_mut().unwrap();
        series.frames.push(self.0.callers.len() as u32 - 1);
        series.values.push(value);
        self
    }

    pub fn spends(self, stack: &str, module: &str, seconds: i64) -> Self {
        self.sample(stack, module, 0, seconds * SECOND)
    }

    pub fn counters(self, kind: &str, labels: &[(&str, &str)], readings: &[(&str, i64)]) -> Self {
        readings.iter().fold(self, |sent, &(name, value)| {
            let unit = if name.ends_with("_bytes") { "bytes" } else { "count" };
            sent.series([name, unit, kind], labels).sample(COUNTERS_NODE, "", 0, value)
        })
    }

    pub fn to(self, server: &Server) {
        server.send(&self.0);
    }
}

/// 400 seconds of CPU time in 200 seconds: 200 in the last hour of one week, and 200 at the start of the next.
pub fn two_services(server: &Server) {
    let api = [("service", "api"), ("host", "a"), ("binary", "apid")];
    Sent::at(MONDAY + WEEK - HOUR, 100)
        .cpu(&api)
        .spends("main;handle", "/bin/apid", 40)
        .spends("main;handle;malloc", "/lib/libc.so.6", 10)
        .spends("main;handle;memcpy", "/lib/libc.so.6", 10)
        .spends("main;write;tcp_sendmsg", KERNEL, 15)
        .spends("main;read;schedule;rb_next", KERNEL, 5)
        .to(server);
    Sent::at(MONDAY + WEEK - HOUR, 100)
        .cpu(&[("service", "db"), ("host", "b"), ("binary", "dbd")])
        .spends("main;query", "/bin/dbd", 60)
        .spends("main;query;malloc", "/usr/lib/libc.so.6", 22)
        .spends("main;flush;libzstd.so.1+0x4f00", "/lib/libzstd.so.1", 28)
        .spends("main;reply;EVP_EncryptUpdate", "/lib/libcrypto.so.3", 10)
        .to(server);
    Sent::at(MONDAY + WEEK, 100)
        .cpu(&api)
        .spends("main;handle", "/bin/apid", 100)
        .spends("main;handle;memcpy", "/lib/libc.so.6", 100)
        .to(server);
}

/// Adds `lines` cache lines from `first` on, each sampled at two addresses.
pub fn touching(sent: Sent, module: &str, first: u64, lines: u64, each: i64) -> Sent {
    let addresses = (first..first + lines).flat_map(|line| [64 * line, 64 * line + 63]);
    addresses.fold(sent, |sent, address| sent.sample("main;work", module, address, each))
}
