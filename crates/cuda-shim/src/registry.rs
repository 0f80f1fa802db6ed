//! What a program's constructors tell the runtime: its fatbins, and the kernels and variables in each.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard};

use whyslow_cuda::fatbin::{self, NO_PTX_REMEDY, Ptx};

use crate::{ptx, study};

/// `__fatBinC_Wrapper_t`.
#[repr(C)]
pub struct Wrapper {
    magic: c_int,
    version: c_int,
    fatbin: *const u8,
    /// With `-rdc`: each source file's own fatbin, and then null.
    units: *const *const u8,
}

const LINKED_VERSION: c_int = 2;
const WRAPPER_MAGIC: c_int = 0x4662_43b1;

impl Wrapper {
    /// The fatbin, if `start` points at a wrapper.
    ///
    /// # Safety
    /// It must point at a wrapper, or at four bytes that are not its magic number.
    pub unsafe fn fatbin_of(start: *const u8) -> Option<*const u8> {
        // SAFETY: Four bytes are readable, and the rest is read only if they show a wrapper.
        unsafe {
            (start.cast::<c_int>().read_unaligned() == WRAPPER_MAGIC)
                .then(|| start.cast::<Wrapper>().read_unaligned().fatbin)
        }
    }
}

/// The GPU code of one source file, or of all that were linked with `-rdc`.
pub struct Image {
    /// Never reused, unlike a handle.
    pub id: usize,
    handle: usize,
    wrapper: *const Wrapper,
}

// SAFETY: An image is only read, and its wrapper stays mapped while it is registered.
unsafe impl Send for Image {}
// SAFETY: Nothing writes through its pointer.
unsafe impl Sync for Image {}

/// A kernel or a variable.
#[derive(Clone)]
pub struct Symbol {
    pub image: Arc<Image>,
    /// The host address that stands for it.
    pub host: usize,
    /// As the PTX spells it.
    pub name: Arc<str>,
    /// The address of that name as a C string.
    pub registered_name: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Variable,
    /// The host reaches it through a pointer, which the runtime fills in.
    Managed,
}

pub struct Registry {
    registered: usize,
    /// By handle, each with its keys in `symbols`.
    images: BTreeMap<usize, (Arc<Image>, Vec<usize>)>,
    /// By the host address that stands for each.
    symbols: BTreeMap<usize, Symbol>,
}

pub fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { registered: 0, images: BTreeMap::new(), symbols: BTreeMap::new() });
    REGISTRY.lock().unwrap()
}

impl Registry {
    pub fn add_image(&mut self, handle: usize, wrapper: &Wrapper) {
        self.images.insert(handle, (Arc::new(Image { id: self.registered, handle, wrapper }), Vec::new()));
        self.registered += 1;
    }

    pub fn remove_image(&mut self, handle: usize) {
        for key in self.images.remove(&handle).map(|(_, keys)| keys).unwrap_or_default() {
            self.symbols.remove(&key);
        }
    }

    /// Each file that instantiates a template may register it under one address. The first stays loaded the longest.
    fn add(&mut self, key: usize, symbol: Symbol) {
        if let (Entry::Vacant(entry), Some((_, keys))) =
            (self.symbols.entry(key), self.images.get_mut(&symbol.image.handle))
        {
            keys.push(key);
            entry.insert(symbol);
        }
    }

    /// # Safety
    /// `name` must be a C string.
    pub unsafe fn add_symbol(&mut self, handle: usize, host: usize, name: *const c_char, kind: Kind) {
        let registered_name = name as usize;
        // SAFETY: The caller vouches that it is a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into();
        if let Some(image) = self.image(handle) {
            self.add(host, Symbol { image, host, name, registered_name, kind });
        }
    }

    /// Lets a `cudaKernel_t` stand for a kernel too.
    pub fn add_alias(&mut self, alias: usize, host: usize) {
        if let Some(symbol) = self.symbol(host) {
            self.add(alias, symbol);
        }
    }

    pub fn image(&self, handle: usize) -> Option<Arc<Image>> {
        self.images.get(&handle).map(|(image, _)| image.clone())
    }

    pub fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.images.values().map(|(image, _)| image)
    }

    pub fn symbol(&self, host: usize) -> Option<Symbol> {
        self.symbols.get(&host).cloned()
    }

    pub fn kernel(&self, host: usize) -> Option<Symbol> {
        self.symbol(host).filter(|symbol| symbol.kind == Kind::Kernel)
    }

    /// None, once the image has been unloaded.
    pub fn variables(&self, image: &Image) -> Vec<Symbol> {
        let keys = self.images.get(&image.handle).filter(|(known, _)| known.id == image.id).map(|(_, keys)| keys);
        let symbols = keys.into_iter().flatten().map(|key| &self.symbols[key]);
        symbols.filter(|symbol| symbol.kind != Kind::Kernel).cloned().collect()
    }
}

impl Image {
    /// The program or library that holds it.
    pub fn file(&self) -> String {
        let mut found = MaybeUninit::uninit();
        // SAFETY: On success the loader has described the file, with a C string for its name.
        let name = unsafe {
            let is_found = libc::dladdr(self.wrapper.cast(), found.as_mut_ptr()) != 0;
            is_found.then(|| CStr::from_ptr(found.assume_init().dli_fname))
        };
        name.unwrap_or(c"a library").to_string_lossy().into_owned()
    }

    /// The PTX entries of each source file.
    pub fn units(&self) -> Vec<Vec<Ptx<'_>>> {
        // SAFETY: Only registered images are asked for their code.
        let Wrapper { version, fatbin, units, .. } = unsafe { self.wrapper.read() };
        let starts = if version == LINKED_VERSION && !units.is_null() {
            // SAFETY: nvcc ends the list with null.
            (0..).map(|index| unsafe { *units.add(index) }).take_while(|start| !start.is_null()).collect()
        } else {
            vec![fatbin]
        };
        let entries = |start: *const u8| {
            // SAFETY: nvcc points at a fatbin, whose header gives its size.
            let bytes = unsafe {
                slice::from_raw_parts(start, fatbin::size(slice::from_raw_parts(start, fatbin::HEADER_BYTES))?)
            };
            fatbin::ptx_entries(bytes)
        };
        starts.into_iter().map(|start| entries(start).unwrap_or_else(|error| self.refuse(&error))).collect()
    }

    /// One module's text, from the entry that `choose` picks for each source file. `None` if it picks none.
    pub fn ptx(&self, choose: impl for<'a> Fn(&[Ptx<'a>]) -> Option<Ptx<'a>>) -> Option<String> {
        let units = self.units();
        let chosen = units.iter().filter_map(|entries| choose(entries));
        let mut texts: Vec<_> = chosen.map(|ptx| ptx.text().unwrap_or_else(|error| self.refuse(&error))).collect();
        if texts.len() > 1 {
            return Some(ptx::link(texts.iter().map(|text| self.parse(text)).collect()).to_string());
        }
        texts.pop()
    }

    pub fn parse(&self, text: &str) -> whyslow_ptx::Module {
        let remedy = "build it with CUDA 13.0, whose PTX whyslow is tested with";
        whyslow_ptx::parse(text).unwrap_or_else(|error| self.refuse(&format!("{error}; {remedy}")))
    }

    pub fn refuse(&self, problem: &str) -> ! {
        study::refuse(&format!("{}: {problem}", self.file()))
    }
}

impl Symbol {
    /// As the source spells it.
    pub fn readable(&self) -> String {
        let name = whyslow_symbols::demangled(&self.name);
        name.strip_prefix("void ").unwrap_or(&name).to_owned()
    }

    pub fn refuse_without_ptx(&self) -> ! {
        self.image.refuse(&format!("there is no PTX for {} that can run here; {NO_PTX_REMEDY}", self.readable()))
    }
}
