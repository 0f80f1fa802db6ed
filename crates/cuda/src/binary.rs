//! Finds the CUDA runtime and the GPU code in a program or shared library.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use memmap2::Mmap;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::fatbin;

const RUNTIME_FUNCTIONS: &str = include_str!("../runtime-functions.txt");
/// Every file with kernels calls this, and every copy of the runtime defines it.
const REGISTER: &str = "__cudaRegisterFatBinary";
const ALIGNMENT: u64 = 16;

pub struct Binary(Mmap);

/// A function of the runtime, at its link-time address.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub address: u64,
    pub size: u64,
    /// Its size with the padding after it.
    pub room: u64,
}

pub enum Runtime {
    /// The file has no runtime of its own. It may use the shared one.
    Elsewhere,
    /// The file is the shared runtime, or was linked with the static one.
    Here(Vec<Function>),
    /// The file has kernels and a static runtime, but no symbols that say where.
    Stripped,
}

impl Binary {
    /// `None` for anything but a readable 64-bit ELF file.
    pub fn open(path: &Path) -> Option<Binary> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        // SAFETY: The loader maps this file too, so nothing may change it while the program runs.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        ElfFile64::<object::Endianness>::parse(&*map).is_ok().then_some(Binary(map))
    }

    fn elf(&self) -> ElfFile64<'_> {
        ElfFile64::parse(&*self.0).expect("`open` has parsed it")
    }

    pub fn has_gpu_code(&self) -> bool {
        self.elf().section_by_name(".nvFatBinSegment").is_some()
    }

    pub fn has_ptx(&self) -> Result<bool, String> {
        let elf = self.elf();
        for section in [".nv_fatbin", "__nv_relfatbin"].iter().filter_map(|name| elf.section_by_name(name)) {
            if !fatbin::ptx_entries(section.data().map_err(|error| error.to_string())?)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the loader starts it, and so can preload the shim.
    pub fn is_dynamic(&self) -> bool {
        self.elf().section_by_name(".interp").is_some()
    }

    /// Whether it launches kernels through the driver API, which only the SASS level watches.
    pub fn launches_through_driver(&self) -> bool {
        self.elf().dynamic_symbols().any(|symbol| {
            symbol.is_undefined()
                && symbol.name().is_ok_and(|name| name.starts_with("cuLaunch") && name.contains("Kernel"))
        })
    }

    /// In the order of their addresses.
    fn functions(&self, is_wanted: fn(&str) -> bool) -> Vec<Function> {
        let elf = self.elf();
        let symbols = || elf.symbols().chain(elf.dynamic_symbols());
        let is_code = |symbol: &ElfSymbol64| symbol.kind() == SymbolKind::Text && !symbol.is_undefined();
        let mut starts: Vec<u64> = symbols().filter(is_code).map(|symbol| symbol.address()).collect();
        starts.sort_unstable();
        let function = |symbol: ElfSymbol64| {
            let name = symbol.name().ok().filter(|name| is_wanted(name))?;
            let (address, size) = (symbol.address(), symbol.size());
            let next = starts.get(starts.partition_point(|&start| start <= address)).copied().unwrap_or(u64::MAX);
            let padded = size.saturating_add(address.wrapping_add(size).wrapping_neg() % ALIGNMENT);
            Some(Function { name: name.to_owned(), address, size, room: padded.min(next - address) })
        };
        let mut functions: Vec<Function> = symbols().filter(is_code).filter_map(function).collect();
        functions.sort_by(|a, b| (a.address, &a.name).cmp(&(b.address, &b.name)));
        functions.dedup_by(|a, b| (a.address, &a.name) == (b.address, &b.name));
        functions
    }

    /// If this is NVIDIA's driver. A function with several names has the first of them.
    pub fn driver_functions(&self) -> Vec<Function> {
        let mut functions = self.functions(|name| name.starts_with("cu"));
        functions.dedup_by_key(|function| function.address);
        functions
    }

    pub fn runtime(&self) -> Runtime {
        let elf = self.elf();
        let Some(register) =
            elf.symbols().chain(elf.dynamic_symbols()).find(|symbol| symbol.name_bytes() == Ok(REGISTER.as_bytes()))
        else {
            return if self.has_gpu_code() { Runtime::Stripped } else { Runtime::Elsewhere };
        };
        if register.is_undefined() {
            return Runtime::Elsewhere;
        }

        let functions = self.functions(looks_like_api);
        // The runtime is one object file. A name that is not listed belongs to a newer runtime if it lies among
        // listed ones, and otherwise to the program.
        let listed: HashSet<&str> = RUNTIME_FUNCTIONS.split_whitespace().collect();
        let is_listed = |function: &Function| listed.contains(&*function.name);
        match (functions.iter().position(is_listed), functions.iter().rposition(is_listed)) {
            (Some(first), Some(last)) => Runtime::Here(functions[first..=last].to_vec()),
            _ => Runtime::Stripped,
        }
    }
}

fn looks_like_api(name: &str) -> bool {
    let rest = name.trim_start_matches('_').strip_prefix("cuda").unwrap_or_default();
    // nvcc generates the first for each program, and the runtime uses the second itself.
    let is_helper =
        ["RegisterLinkedBinary", "GetProcAddress", "UnregisterBinaryUtil"].iter().any(|h| rest.starts_with(h));
    rest.starts_with(char::is_uppercase) && !rest.contains('.') && !is_helper
}
