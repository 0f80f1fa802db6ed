//! The stacks that have been sampled, before their addresses have names.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::binaries::{Binary, KnownFile};
use crate::jit::JitMap;

/// Where a frame's code is.
pub enum Module {
    Kernel,
    File(Rc<KnownFile>, Option<Rc<Binary>>),
    Generated(JitMap),
    /// A frame that stands for no code, with its name.
    Marker(&'static str),
}

/// Tells modules apart. The tree keeps alive what the pointers point to.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Kernel,
    File(*const KnownFile, Option<*const Binary>),
    Generated(u32),
    Marker(&'static str),
}

/// A module, and an offset in it.
pub type Place = (u32, u64);

pub struct Node {
    pub parent: Option<u32>,
    pub place: Place,
    pub samples: u64,
    /// Nanoseconds or cycles.
    pub periods: u64,
}

#[derive(Default)]
pub struct Tree {
    pub modules: Vec<Module>,
    /// Each comes after its parent.
    pub nodes: Vec<Node>,
    module_ids: FxHashMap<Key, u32>,
    node_ids: FxHashMap<(Option<u32>, Place), u32>,
}

impl Tree {
    fn module(&mut self, key: Key, new: impl FnOnce() -> Module) -> u32 {
        *self.module_ids.entry(key).or_insert_with(|| {
            self.modules.push(new());
            self.modules.len() as u32 - 1
        })
    }

    pub fn kernel(&mut self) -> u32 {
        self.module(Key::Kernel, || Module::Kernel)
    }

    pub fn has_kernel(&self) -> bool {
        self.module_ids.contains_key(&Key::Kernel)
    }

    pub fn file(&mut self, file: &Rc<KnownFile>, binary: Option<Rc<Binary>>) -> u32 {
        self.module(Key::File(Rc::as_ptr(file), binary.as_ref().map(Rc::as_ptr)), || {
            Module::File(Rc::clone(file), binary)
        })
    }

    pub fn generated(&mut self, process: u32) -> u32 {
        self.module(Key::Generated(process), || Module::Generated(JitMap::of(process)))
    }

    pub fn marker(&mut self, name: &'static str) -> u32 {
        self.module(Key::Marker(name), || Module::Marker(name))
    }

    pub fn child(&mut self, parent: Option<u32>, place: Place) -> u32 {
        *self.node_ids.entry((parent, place)).or_insert_with(|| {
            self.nodes.push(Node { parent, place, samples: 0, periods: 0 });
            self.nodes.len() as u32 - 1
        })
    }
}
