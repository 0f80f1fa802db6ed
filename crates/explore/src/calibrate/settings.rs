//! Turns readings into the keys of a description.

use whyslow_isa::Class;
use whyslow_machine::{Cache, Machine, OutOfOrder};

use super::readings::{Operation, Readings};

/// The instructions of the probe's own chains that are still in the window when its filler runs out of room.
const CHAIN_IN_WINDOW: f64 = 16.0;
/// A description has room for this many.
const MOST_PORTS: usize = 32;

/// One key, with what was seen.
pub struct Setting {
    pub key: String,
    /// As `--set` takes it.
    pub value: String,
    pub note: String,
}

#[derive(Default)]
pub struct Settings {
    pub found: Vec<Setting>,
    pub unclear: Vec<&'static str>,
}

pub fn infer(base: &Machine, readings: &Readings) -> Settings {
    let mut settings = Settings::default();
    settings.set("clock", format!("{:.2}GHz", readings.hertz / 1e9), "from a chain of multiplications".into());
    if let Some(core) = &base.out_of_order {
        settings.pipeline(core, readings);
        settings.operations(core, &readings.operations);
    }
    settings.caches(base, readings);
    settings.translation(readings);
    settings
}

fn whole(number: f64) -> u32 {
    number.round() as u32
}

/// The ways of the set-associative structure whose capacity is nearest to `entries`, and that capacity.
fn nearest_geometry(entries: f64, ways: impl Iterator<Item = u64>) -> (u64, u64) {
    let fitted = |ways: u64| (ways, ways << (entries / ways as f64).log2().round().max(0.0) as u32);
    let distance = |&(_, capacity): &(u64, u64)| (capacity as f64 / entries).ln().abs();
    ways.map(fitted).min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("there are ways to choose from")
}

impl Settings {
    fn set(&mut self, key: &str, value: impl ToString, note: String) {
        self.found.push(Setting { key: key.into(), value: value.to_string(), note });
    }

    fn rounded(&mut self, key: &str, measured: f64, least: u32) {
        self.set(key, whole(measured).max(least), format!("{measured:.1}"));
    }

    fn pipeline(&mut self, core: &OutOfOrder, readings: &Readings) {
        let key = |name: &str| format!("out_of_order.{name}");
        let pipeline = &readings.pipeline;
        // No loop quite reaches the width.
        let width = whole(pipeline.width + 0.25).max(1);
        self.set(&key("dispatch_width"), width, format!("{:.1} instructions a cycle", pipeline.width));
        for (name, described) in [("fetch_width", core.fetch_width), ("commit_width", core.commit_width)] {
            if described < width {
                self.set(&key(name), width, "at least the dispatch width".into());
            }
        }
        self.rounded(&key("taken_branches"), 1.0 / pipeline.taken_branch, 1);
        if let Some((bytes, cycles)) = pipeline.across.into_iter().find(|across| across.1 > pipeline.taken_branch + 0.5)
        {
            self.set(&key("fetch_bytes"), bytes, format!("{cycles:.1} cycles for a jump to code that spans two"));
        }
        self.rounded(&key("call_bubble"), (pipeline.call - pipeline.taken_branch).max(0.0), 0);
        self.rounded(&key("varying_call_bubble"), pipeline.varying_call.max(0.0), 0);
        let renames = pipeline.word_forwarding < pipeline.byte_forwarding / 2.0;
        self.set(&key("renames_memory"), renames, format!("{:.1} cycles for a word", pipeline.word_forwarding.abs()));
        self.rounded(&key("store_forwarding"), pipeline.byte_forwarding, 0);
        self.rounded(&key("float_store_forwarding"), pipeline.float_forwarding, 0);
        if let Some(hit) = readings.operations.iter().find(|op| op.class == Class::Load).and_then(|op| op.latency) {
            self.rounded(&key("index_latency"), (pipeline.indexed_load - hit).max(0.0), 0);
        }
        // The graph itself adds a cycle between an operation's dispatch and its start.
        self.rounded("predictor.mispredict_penalty", pipeline.misprediction - 1.0, 1);

        let queues = &readings.queues;
        for (key, curve, others) in [
            ("out_of_order.window", &queues.window, CHAIN_IN_WINDOW),
            ("out_of_order.load_queue", &queues.loads, 0.0),
            ("out_of_order.store_queue", &queues.stores, 0.0),
        ] {
            match curve.step() {
                Some(gap) => self.set(key, whole(gap + others), format!("chains {gap:.0} apart no longer overlap")),
                None => self.unclear.push(key),
            }
        }
    }

    /// Keeps a class's ports if they explain its throughput. If not, it loses some, or gains some that it shares with
    /// the other classes of its kind.
    fn operations(&mut self, core: &OutOfOrder, operations: &[Operation]) {
        let mut all_ports = core.ports.clone();
        for &Operation { class, latency, interval } in operations {
            let key = |name: &str| format!("ops.{}.{name}", class.name());
            if let Some(latency) = latency {
                self.set(&key("latency"), whole(latency).max(1), format!("latency {latency:.1}"));
            }
            let Some(interval) = interval else { continue };
            let mask = core.timings[class as usize].ports;
            let mut ports: Vec<String> = core
                .ports
                .iter()
                .zip(0..)
                .filter(|(_, bit)| mask >> bit & 1 != 0)
                .map(|(name, _)| name.clone())
                .collect();
            let note = format!("one in {interval:.2}");
            if interval > 1.25 {
                self.set(&key("interval"), whole(interval * ports.len() as f64).max(1), note);
                continue;
            }
            self.set(&key("interval"), 1, note);
            // The loop's own branch takes a port now and then.
            let count = whole(1.0 / interval + 0.2).max(1) as usize;
            if count == ports.len() {
                continue;
            }
            ports.truncate(count);
            for extra in 0..count - ports.len() {
                let name = format!("{}{extra}", extra_port_kind(class));
                if !all_ports.contains(&name) && all_ports.len() < MOST_PORTS {
                    all_ports.push(name.clone());
                }
                ports.extend(Some(name).filter(|name| all_ports.contains(name)));
            }
            self.set(&key("ports"), format!("{ports:?}"), String::new());
        }
        if all_ports != core.ports {
            self.set("out_of_order.ports", format!("{all_ports:?}"), "the extra ones explain throughputs".into());
        }
    }

    fn caches(&mut self, base: &Machine, readings: &Readings) {
        let memory = &readings.memory;
        let levels = ["l1d", "l2", "l3"].into_iter().zip(["l1d.size", "l2.size", "l3.size"]);
        let caches = base.l1d.iter().chain(&base.outer).zip(&readings.caches);
        for (index, ((name, size_key), (cache, level))) in levels.zip(caches).enumerate() {
            let next = readings.caches.get(index + 1);
            let miss = next.map_or(memory.extra, |next| next.extra);
            match level.curve.capacity(level.extra, miss) {
                Some(bytes) => self.cache_size(name, cache, bytes),
                None => self.unclear.push(size_key),
            }
            let penalty = (miss - level.extra).max(0.0);
            if next.is_some() {
                self.rounded(&format!("{name}.miss_penalty"), penalty, 0);
            } else {
                self.set(&format!("{name}.miss_penalty"), 0, "counted in memory.latency".into());
                self.rounded("memory.latency", penalty, 0);
            }
            if index == 0 && next.is_some() {
                self.set("l1i.miss_penalty", whole(penalty), "as for data".into());
            }
        }
        if let Some(second) = readings.caches.get(1) {
            let note = format!("{:.1} extra cycles along a stream", memory.in_order.max(0.0));
            self.set("prefetcher.fills_l1d", memory.in_order < second.extra / 2.0, note);
        }
        self.rounded("out_of_order.set_interval", memory.same_set, 0);
        self.rounded("memory.bytes_per_cycle", memory.bytes_per_cycle, 1);
        self.rounded("out_of_order.outstanding_misses", memory.extra / memory.scattered, 1);
    }

    /// The processor's own figure stands, unless much less of the cache was to be had, as when others share it.
    fn cache_size(&mut self, name: &str, cache: &Cache, bytes: f64) {
        let mut size = cache.size;
        if bytes < 0.6 * size as f64 {
            let (ways, lines) = nearest_geometry(bytes / f64::from(cache.line), [16, 12].into_iter());
            size = lines * u64::from(cache.line);
            self.set(&format!("{name}.ways"), ways, "chosen to fit the size".into());
        }
        let note = format!("held {:.0}K of the {}K that it reports", bytes / 1024.0, cache.size >> 10);
        self.set(&format!("{name}.size"), format!("{}K", size >> 10), note);
    }

    /// The curve is flat while the first level covers the pages, flat again while the second does, and then rises.
    fn translation(&mut self, readings: &Readings) {
        /// More pages than any first level holds, and fewer than any second.
        const BETWEEN: f64 = 256.0;
        let curve = &readings.translation;
        let first_miss = curve.at(BETWEEN).unwrap_or(0.0);
        let Some(pages) = curve.crossing(first_miss / 2.0).filter(|_| first_miss >= 2.0) else {
            return self.unclear.extend(["dtlb", "l2tlb"]);
        };
        self.tlb("dtlb", pages, [8, 6].into_iter(), first_miss);
        let walk = curve.at(f64::INFINITY).unwrap_or(0.0) - first_miss;
        // Walks slow down as the tables outgrow the caches, so the first of them are well below half of the last.
        match curve.crossing(first_miss + walk / 4.0).filter(|_| walk >= first_miss) {
            Some(pages) => {
                let walk = curve.at(2.0 * pages).unwrap_or(0.0) - first_miss;
                self.tlb("l2tlb", pages, [8, 12].into_iter(), walk);
            }
            None => self.unclear.push("l2tlb"),
        }
    }

    fn tlb(&mut self, name: &str, pages: f64, ways: impl Iterator<Item = u64>, penalty: f64) {
        let (ways, entries) = nearest_geometry(pages, ways);
        self.set(&format!("{name}.entries"), entries, format!("reached {pages:.0} pages"));
        self.set(&format!("{name}.ways"), ways, "chosen to fit the entries".into());
        self.rounded(&format!("{name}.miss_penalty"), penalty, 0);
    }
}

fn extra_port_kind(class: Class) -> &'static str {
    use Class::*;
    match class {
        Load | LoadNarrow | FloatLoad => "extra_load",
        Store | FloatStore => "extra_store",
        Alu | Shift | Select | ScaledLea | ComplexLea | Mul | Count | Crc | BitDeposit => "extra_integer",
        _ => "extra_vector",
    }
}
