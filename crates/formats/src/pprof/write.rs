//! Writes pprof's format, gzipped.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, LocationId, NodeId, Profile, StringId};

use super::kinds;
use super::schema::{Function, Line, Location, Mapping, Pprof, Sample, ValueType};

/// Everything but the samples, interned.
struct Tables<'a> {
    profile: &'a Profile,
    message: Pprof,
    strings: FxHashMap<&'a str, i64>,
    mappings: FxHashMap<StringId, u64>,
    /// A pprof line has no file of its own, so a function appears once per file that it has lines in.
    functions: FxHashMap<(FunctionId, StringId), u64>,
    /// Keyed also by the pprof location of the frame that this one was inlined into.
    locations: FxHashMap<(LocationId, Option<u64>), u64>,
}

impl<'a> Tables<'a> {
    fn new(profile: &'a Profile, metric: usize) -> Self {
        let mut tables = Self {
            profile,
            message: Pprof::default(),
            strings: FxHashMap::default(),
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
        };
        tables.string("");
        for metric in profile.metrics() {
            let sample_type = ValueType { name: tables.string(&metric.name), unit: tables.string(metric.unit.name()) };
            tables.message.sample_type.push(sample_type);
        }
        tables.message.default_sample_type = tables.message.sample_type[metric].name;
        for comment in kinds::comments(profile.metrics()) {
            tables.message.comment.push(tables.message.string_table.len() as i64);
            tables.message.string_table.push(comment);
        }
        // pprof takes the first mapping for the program.
        let program = profile.run().and_then(|run| run.command.first()).and_then(|path| path.rsplit('/').next());
        let mut modules = profile.functions().map(|(_, function)| function.module);
        if let Some(module) = modules.find(|&module| profile.string(module).rsplit('/').next() == program) {
            tables.mapping(module);
        }
        tables
    }

    fn string(&mut self, text: &'a str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.message.string_table.push(text.to_owned());
            self.message.string_table.len() as i64 - 1
        })
    }

    fn mapping(&mut self, module: StringId) -> u64 {
        // pprof complains of a first mapping without a name.
        let filename = self.string(Some(self.profile.string(module)).filter(|name| !name.is_empty()).unwrap_or("???"));
        *self.mappings.entry(module).or_insert_with(|| {
            let id = self.message.mapping.len() as u64 + 1;
            // The four flags stop pprof from looking for the binary.
            self.message.mapping.push(Mapping {
                id,
                memory_limit: 1 << 63,
                filename,
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
                ..Mapping::default()
            });
            id
        })
    }

    fn function(&mut self, function: FunctionId, file: StringId) -> u64 {
        let name = self.string(self.profile.function_name(function));
        let filename = self.string(self.profile.string(file));
        *self.functions.entry((function, file)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            // With a `system_name` that equals the name, pprof would shorten it, and so merge overloads.
            self.message.function.push(Function { id, name, filename, system_name: 0 });
            id
        })
    }

    fn location(&mut self, location: LocationId, inlined_into: Option<u64>) -> u64 {
        if let Some(&id) = self.locations.get(&(location, inlined_into)) {
            return id;
        }
        let place = self.profile.location(location);
        let mut line = vec![Line { function_id: self.function(place.function, place.file), line: place.line.into() }];
        if let Some(outer) = inlined_into {
            line.extend_from_slice(&self.message.location[outer as usize - 1].line);
        }
        let mapping_id = self.mapping(self.profile.function(place.function).module);
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(Location { id, mapping_id, address: place.address, line });
        self.locations.insert((location, inlined_into), id);
        id
    }
}

/// A node's machine frame, which in pprof is one location for all levels of inlining.
#[derive(Clone, Copy)]
struct Frame {
    location_id: u64,
    caller: Option<NodeId>,
}

/// Writes a profile for `go tool pprof`, with a sample type per metric, addresses, lines and inlining.
pub fn write_pprof(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::new(profile, metric);
    let mut frames: Vec<Frame> = Vec::with_capacity(profile.nodes().len());
    for (_, node) in profile.nodes() {
        let host = node.parent.filter(|_| profile.location(node.location).inlined).map(|host| frames[host.index()]);
        frames.push(Frame {
            location_id: tables.location(node.location, host.map(|host| host.location_id)),
            caller: host.map_or(node.parent, |host| host.caller),
        });
    }
    if tables.message.mapping.is_empty() {
        tables.mapping(StringId::EMPTY);
    }

    // Concatenated messages merge, so the samples, which repeat whole stacks, never have to be in memory together.
    let mut out = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    out.write_all(&tables.message.encode_to_vec())?;
    for (index, leaf) in frames.iter().enumerate() {
        let value: Vec<_> =
            (0..profile.metrics().len()).map(|metric| profile.self_costs(metric)[index] as i64).collect();
        if value.iter().any(|&cost| cost != 0) {
            let stack = std::iter::successors(Some(leaf), |frame| frame.caller.map(|caller| &frames[caller.index()]));
            let sample =
                Sample { location_id: stack.map(|frame| frame.location_id).collect(), value, label: Vec::new() };
            out.write_all(&Pprof { sample: vec![sample], ..Pprof::default() }.encode_to_vec())?;
        }
    }
    out.into_inner()?.finish().map(drop)
}
