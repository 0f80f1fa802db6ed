//! Turns pprof's locations into the profile's, as samples come to use them.

use std::borrow::Cow;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, Location, LocationId, NodeId, StringId};
use whyslow_symbols::{Image, demangled};

use super::fields::{FUNCTION, Field, LOCATION, MAPPING};
use super::schema;
use crate::binaries::{Binaries, locate};
use crate::error::{Cause, Fault};
use crate::limits;
use crate::tree::{Tree, stand_in};

/// Longer than any path or build id.
const LONGEST_PATH: usize = 4096;

#[derive(Default)]
pub struct Strings<'a>(pub Vec<&'a [u8]>);

impl<'a> Strings<'a> {
    pub fn bytes(&self, index: i64) -> Result<&'a [u8], Cause> {
        self.0.get(index as usize).copied().ok_or_else(|| missing("string", index as u64))
    }

    /// A string that is used as a name or path. Many fields may refer to one string, so a huge one is cut.
    pub fn short(&self, index: i64) -> Result<Cow<'a, str>, Cause> {
        self.bytes(index).map(|text| String::from_utf8_lossy(&text[..text.len().min(LONGEST_PATH)]))
    }
}

fn missing(what: &str, id: u64) -> Cause {
    Cause::Truncated(format!("a field refers to {what} {id}, which is not there"))
}

enum Place<'a> {
    Unused(Field<'a>),
    One(LocationId),
    /// Outermost first.
    Inlined(Box<[LocationId]>),
}

#[derive(Clone)]
struct Module {
    path: StringId,
    stand_in: StringId,
    /// Added to an address, it gives the offset in the file.
    to_offset: u64,
    image: Option<Option<Rc<Image>>>,
}

pub struct Places<'a> {
    pub strings: Strings<'a>,
    binaries: Binaries,
    mappings: FxHashMap<u64, (schema::Mapping, Option<Module>)>,
    functions: FxHashMap<u64, schema::Function>,
    locations: FxHashMap<u64, Place<'a>>,
    /// By index, and whether it is a symbol.
    interned: FxHashMap<(i64, bool), StringId>,
    /// The innermost node of a location with inlining under a parent, so that no sample costs more than its length.
    descents: FxHashMap<(Option<NodeId>, u64), NodeId>,
}

impl<'a> Places<'a> {
    pub fn new(binaries: Binaries) -> Self {
        Self {
            strings: Strings::default(),
            binaries,
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            interned: FxHashMap::default(),
            descents: FxHashMap::default(),
        }
    }

    /// Takes a mapping, function or location.
    pub fn define(&mut self, field: Field<'a>) -> Result<(), Fault> {
        /// Each of the three begins so.
        #[derive(prost::Message)]
        struct Identified {
            #[prost(uint64, tag = "1")]
            id: u64,
        }
        let id = field.decode::<Identified>()?.id;
        let is_repeated = match field.tag {
            MAPPING => self.mappings.insert(id, (field.decode()?, None)).is_some(),
            FUNCTION => self.functions.insert(id, field.decode()?).is_some(),
            tag => tag == LOCATION && self.locations.insert(id, Place::Unused(field)).is_some(),
        };
        if is_repeated { Err(field.fault(Cause::Malformed(format!("the id {id} is defined again")))) } else { Ok(()) }
    }

    /// The innermost node of location `id` under `parent`.
    pub fn descend(&mut self, tree: &mut Tree, parent: Option<NodeId>, id: u64) -> Result<NodeId, Cause> {
        match self.locations.get(&id).ok_or_else(|| missing("location", id))? {
            &Place::One(location) => tree.child(parent, location),
            Place::Inlined(levels) => {
                if let Some(&node) = self.descents.get(&(parent, id)) {
                    return Ok(node);
                }
                let outermost = tree.child(parent, levels[0])?;
                let node = levels[1..].iter().try_fold(outermost, |host, &level| tree.child(Some(host), level))?;
                self.descents.insert((parent, id), node);
                Ok(node)
            }
            Place::Unused(field) => {
                let location = field.decode().map_err(|fault| fault.cause)?;
                let levels = self.levels(tree, &location)?;
                let place = if let [only] = levels[..] { Place::One(only) } else { Place::Inlined(levels.into()) };
                self.locations.insert(id, place);
                self.descend(tree, parent, id)
            }
        }
    }

    /// There is at least one.
    fn levels(&mut self, tree: &mut Tree, location: &schema::Location) -> Result<Vec<LocationId>, Cause> {
        if location.line.len() > limits::DEPTH {
            return Err(Cause::Depth);
        }
        let module = self.module(tree, location.mapping_id, location.line.is_empty())?;
        let address = location.address.wrapping_add(module.to_offset);
        if location.line.is_empty() {
            let linked = module.image.flatten().and_then(|image| Some((image.address_of_offset(address)?, image)));
            return Ok(match linked {
                Some((address, image)) => locate(&mut tree.builder, &image, module.path, address),
                None => vec![tree.named(module.stand_in, module.path, address)],
            });
        }
        let level = |(depth, line): (usize, &schema::Line)| {
            let (name, file) = match self.functions.get(&line.function_id) {
                Some(function) if function.name == 0 => (function.system_name, function.filename),
                Some(function) => (function.name, function.filename),
                None if line.function_id == 0 => (0, 0),
                None => return Err(missing("function", line.function_id)),
            };
            let (name, file) = (self.intern(tree, name, true)?, self.intern(tree, file, false)?);
            let name = if name == StringId::EMPTY { module.stand_in } else { name };
            let function = tree.builder.function_of(Function { name, module: module.path, file });
            let line = line.line.try_into().unwrap_or(0);
            Ok(tree.builder.location(Location { function, file, line, address, inlined: depth > 0 }))
        };
        location.line.iter().rev().enumerate().map(level).collect()
    }

    fn module(&mut self, tree: &mut Tree, id: u64, needs_image: bool) -> Result<Module, Cause> {
        // A location need have no mapping, and pprof itself accepts one that is not there.
        let (mapping, module) = self.mappings.entry(id).or_default();
        let path = || self.strings.short(mapping.filename).map(|path| if path == "???" { "".into() } else { path });
        let module = match module {
            Some(module) => module,
            None => module.insert(Module {
                path: tree.builder.string(&path()?),
                stand_in: tree.builder.string(&stand_in(&path()?)),
                to_offset: mapping.file_offset.wrapping_sub(mapping.memory_start),
                image: None,
            }),
        };
        if needs_image && module.image.is_none() {
            module.image = Some(self.binaries.image(&path()?, &self.strings.short(mapping.build_id)?));
        }
        Ok(module.clone())
    }

    fn intern(&mut self, tree: &mut Tree, index: i64, is_symbol: bool) -> Result<StringId, Cause> {
        if let Some(&id) = self.interned.get(&(index, is_symbol)) {
            return Ok(id);
        }
        let text = String::from_utf8_lossy(self.strings.bytes(index)?);
        let id =
            tree.builder.string(&if is_symbol && text.len() <= LONGEST_PATH { demangled(&text).into() } else { text });
        self.interned.insert((index, is_symbol), id);
        Ok(id)
    }
}
