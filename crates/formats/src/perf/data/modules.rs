//! The files and other code that a recording's addresses lie in, and their names for those addresses.

use std::cell::OnceCell;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_profile::LocationId;
use whyslow_symbols::{Image, PerfMap};

use super::header::Header;
use crate::binaries::{Binaries, locate};
use crate::native::{KERNEL, Kallsyms, UnwindTables};
use crate::tree::{Tree, some_of, stand_in};

// The modules that always exist.
pub const UNMAPPED: usize = 0;
pub const IN_KERNEL: usize = 1;
pub const IN_GUEST: usize = 2;
pub const IN_HYPERVISOR: usize = 3;

enum Origin<'a> {
    File,
    /// With a symbol and its address.
    Kernel(&'a [u8], u64),
    /// The anonymous memory of a process.
    Anonymous(i32),
    /// One function, such as a BPF program.
    Generated(&'a [u8]),
    Nameless,
}

enum Names {
    Image(Rc<Image>),
    Kernel(Kallsyms),
    Map(PerfMap),
    None,
}

struct Module<'a> {
    path: String,
    build_id: String,
    origin: Origin<'a>,
    names: OnceCell<Names>,
    tables: OnceCell<Option<Rc<UnwindTables>>>,
    /// The samples whose instruction is in it.
    hits: u64,
}

pub struct Modules<'a> {
    header: &'a Header,
    binaries: Binaries,
    list: Vec<Module<'a>>,
    files: FxHashMap<(&'a [u8], Option<String>), usize>,
    anonymous: FxHashMap<i32, usize>,
    /// By module and offset, a range of `levels`.
    places: FxHashMap<(usize, u64), (u32, u32)>,
    levels: Vec<LocationId>,
}

impl<'a> Modules<'a> {
    pub fn new(header: &'a Header, binaries: Binaries) -> Self {
        let (files, anonymous, places) = Default::default();
        let mut modules = Self { header, binaries, list: Vec::new(), files, anonymous, places, levels: Vec::new() };
        for path in ["", KERNEL, "[guest]", "[hypervisor]"] {
            modules.add(path.as_bytes(), None, Origin::Nameless);
        }
        modules.list[IN_KERNEL].origin = Origin::Kernel(b"", 0);
        modules
    }

    fn add(&mut self, path: &[u8], build_id: Option<String>, origin: Origin<'a>) -> usize {
        let build_id = build_id.or_else(|| self.header.build_ids.get(path).cloned()).unwrap_or_default();
        let path = String::from_utf8_lossy(path).into_owned();
        self.list.push(Module { path, build_id, origin, names: OnceCell::new(), tables: OnceCell::new(), hits: 0 });
        self.list.len() - 1
    }

    pub fn place_kernel(&mut self, symbol: &'a [u8], address: u64, build_id: Option<String>) {
        let kernel = &mut self.list[IN_KERNEL];
        kernel.origin = Origin::Kernel(symbol, address);
        kernel.build_id = build_id.unwrap_or(std::mem::take(&mut kernel.build_id));
    }

    pub fn file(&mut self, path: &'a [u8], build_id: Option<String>) -> usize {
        let key = (path, build_id);
        self.files.get(&key).copied().unwrap_or_else(|| {
            let module = self.add(path, key.1.clone(), Origin::File);
            *self.files.entry(key).or_insert(module)
        })
    }

    pub fn anonymous(&mut self, process: i32) -> usize {
        self.anonymous.get(&process).copied().unwrap_or_else(|| {
            let module = self.add(b"[anonymous]", None, Origin::Anonymous(process));
            *self.anonymous.entry(process).or_insert(module)
        })
    }

    pub fn generated_in_kernel(&mut self, name: &'a [u8]) -> usize {
        self.add(name, None, Origin::Generated(name))
    }

    /// `None` where the binary is not at hand.
    pub fn unwind_tables(&mut self, module: usize) -> Option<Rc<UnwindTables>> {
        self.open(module);
        let Module { origin, names, tables, .. } = &self.list[module];
        let find = || match (origin, names.get()) {
            (Origin::Anonymous(_), _) => Some(Rc::default()),
            (_, Some(Names::Image(image))) => Some(Rc::new(UnwindTables::of(image))),
            _ => None,
        };
        tables.get_or_init(find).clone()
    }

    fn open(&mut self, module: usize) {
        let Module { path, build_id, origin, names, .. } = &self.list[module];
        let mut find = || match *origin {
            Origin::File => self.binaries.image(path, build_id).map(Names::Image),
            Origin::Kernel(symbol, address) => {
                Kallsyms::find(&self.binaries, build_id, (str::from_utf8(symbol).ok()?, address)).map(Names::Kernel)
            }
            // A map has no build id, so all that can be asked is that it be on the computer that made the recording.
            Origin::Anonymous(process) if self.binaries.is_local() => {
                let host = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
                let path = format!("/tmp/perf-{process}.map");
                (host.trim_end() == self.header.host).then(|| PerfMap::read(Path::new(&path)).map(Names::Map))?
            }
            _ => None,
        };
        names.get_or_init(|| find().unwrap_or(Names::None));
    }

    pub fn hit(&mut self, module: usize) {
        self.list[module].hits += 1;
    }

    /// The function at an offset in a module, then each one inlined there.
    pub fn locate(&mut self, tree: &mut Tree, module: usize, offset: u64) -> &[LocationId] {
        let (start, end) = self.places.get(&(module, offset)).copied().unwrap_or_else(|| {
            let (start, levels) = (self.levels.len() as u32, self.look_up(tree, module, offset));
            self.levels.extend(levels);
            *self.places.entry((module, offset)).or_insert((start, self.levels.len() as u32))
        });
        &self.levels[start as usize..end as usize]
    }

    fn look_up(&mut self, tree: &mut Tree, module: usize, offset: u64) -> Vec<LocationId> {
        self.open(module);
        let module = &self.list[module];
        let path = tree.builder.string(&module.path);
        let name = match (module.names.get(), &module.origin) {
            (Some(Names::Image(image)), _) => match image.address_of_offset(offset) {
                Some(address) => return locate(&mut tree.builder, image, path, address),
                None => None,
            },
            (Some(Names::Kernel(symbols)), _) => symbols.name(offset).map(|name| tree.builder.string(name)),
            (Some(Names::Map(map)), _) => map.function_at(offset).ok().map(|it| tree.builder.string(&it.name)),
            (_, Origin::Generated(name)) => Some(tree.text(name)),
            _ => None,
        };
        vec![match name {
            Some(name) => tree.named(name, path, offset),
            None => tree.unnamed(path, &module.path, offset),
        }]
    }

    /// Says which of the code that was hit has no names, and what to do about it.
    pub fn warnings(&self) -> Vec<String> {
        let lacks_names = |module: &&Module| {
            let could_have = matches!(module.origin, Origin::File | Origin::Kernel(..));
            module.hits > 0 && could_have && matches!(module.names.get(), Some(Names::None))
        };
        let mut nameless: Vec<_> = self.list.iter().filter(lacks_names).collect();
        nameless.sort_by_key(|module| std::cmp::Reverse(module.hits));
        let (unproven, absent): (Vec<_>, Vec<_>) = nameless.into_iter().partition(|module| module.build_id.is_empty());
        let warn = |modules: Vec<&Module>, reason: &str| {
            let names = some_of(modules.iter().map(|module| stand_in(&module.path)));
            (!modules.is_empty()).then(|| format!("no function names in {names}: {reason}"))
        };
        let unproven = warn(
            unproven,
            "the recording has no build ids to check binaries by; record with --buildid-mmap, or read `perf script`'s text",
        );
        let absent = warn(
            absent,
            "no symbols with the recorded build ids are here; bring them with `perf archive`, or read `perf script`'s text",
        );
        unproven.into_iter().chain(absent).collect()
    }
}
