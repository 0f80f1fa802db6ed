//! Gives instructions their locations in a profile: functions, inlined frames, files and lines.

use rustc_hash::FxHashMap;
use whyslow_profile::{self as profile, Location, LocationId, ProfileBuilder, StringId};
use whyslow_symbols::{Image, SourceFrame};

use crate::FunctionId;

/// A function as it is in its file.
pub struct Compiled<'a> {
    pub id: FunctionId,
    pub name: &'a str,
    /// The file's path, or empty.
    pub module: &'a str,
    /// Like all addresses here, a link-time one.
    pub entry: u64,
    pub image: Option<&'a Image>,
}

impl Compiled<'_> {
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        self.image.map_or_else(Vec::new, |image| image.frames(address))
    }
}

/// A frame of a compiled function, with its names interned.
struct Named {
    compiled: FunctionId,
    frame: SourceFrame,
    function: profile::FunctionId,
    file: StringId,
}

/// It must always be given the same builder.
#[derive(Default)]
pub struct Namer {
    functions: FxHashMap<FunctionId, profile::FunctionId>,
    /// The latest frame seen at each depth of inlining. The next instruction mostly has the same names.
    latest: Vec<Named>,
}

impl Namer {
    pub fn function(&mut self, builder: &mut ProfileBuilder, compiled: &Compiled) -> profile::FunctionId {
        let known = self.functions.get(&compiled.id).copied();
        known.unwrap_or_else(|| self.function_from(builder, compiled, compiled.frames(compiled.entry)))
    }

    /// As [`Self::function`], for a caller that has the frames of its entry at hand.
    pub fn function_from(
        &mut self,
        builder: &mut ProfileBuilder,
        compiled: &Compiled,
        entry: Vec<SourceFrame>,
    ) -> profile::FunctionId {
        let file = entry.into_iter().next().and_then(|frame| frame.file);
        let function = builder.function(compiled.name, compiled.module, file.as_deref().unwrap_or_default());
        self.functions.insert(compiled.id, function);
        function
    }

    /// The compiled function's location, then that in each function inlined into the last.
    pub fn locations(
        &mut self,
        builder: &mut ProfileBuilder,
        compiled: &Compiled,
        address: u64,
        mut frames: Vec<SourceFrame>,
    ) -> impl Iterator<Item = LocationId> {
        if frames.is_empty() {
            frames.push(SourceFrame { function: None, file: None, line: 0 });
        }
        frames.into_iter().enumerate().map(move |(depth, frame)| {
            let (inlined, line) = (depth > 0, frame.line);
            let is_same = |old: &Named| {
                old.compiled == compiled.id && old.frame.function == frame.function && old.frame.file == frame.file
            };
            if !self.latest.get(depth).is_some_and(is_same) {
                let file = frame.file.as_deref().unwrap_or_default();
                let function = if inlined {
                    builder.function(frame.function.as_deref().unwrap_or("[inlined]"), compiled.module, file)
                } else {
                    self.function(builder, compiled)
                };
                let file = builder.string(file);
                self.latest.truncate(depth);
                self.latest.push(Named { compiled: compiled.id, frame, function, file });
            }
            let Named { function, file, .. } = self.latest[depth];
            builder.location(Location { function, file, line, address, inlined })
        })
    }
}
