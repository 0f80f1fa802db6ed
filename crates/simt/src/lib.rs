//! Runs PTX kernels on the CPU.

mod error;

use std::ops::Range;

pub use error::{Error, Fault, FaultKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel(usize);

#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub parameters: Vec<Range<usize>>,
    pub shared_bytes: u32,
    pub local_bytes: u32,
    pub max_threads: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub parameters: &'a [u8],
    pub budget: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub warp_instructions: u64,
    pub parallel_blocks: u64,
    pub early_releases: u64,
}

#[derive(Default)]
pub struct Device {}

#[allow(unused_variables)]
impl Device {
    pub fn new() -> Self {
        Self {}
    }
    pub fn set_threads(&mut self, threads: usize) {}
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        Err(Error::OutOfMemory(bytes))
    }
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        Ok(())
    }
    /// # Safety
    /// The bytes must stay readable and writable until `free`.
    pub unsafe fn register(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        Ok(())
    }
    pub fn allocation(&self, address: u64) -> Option<Range<u64>> {
        None
    }
    pub fn bytes(&mut self, address: u64, bytes: u64) -> Result<&mut [u8], Error> {
        Err(Error::NotDeviceMemory { address, bytes })
    }
    pub fn load(&mut self, module: whyslow_ptx::Module) -> Result<ModuleId, Error> {
        Ok(ModuleId(0))
    }
    pub fn kernel(&self, module: ModuleId, name: &str) -> Option<Kernel> {
        None
    }
    pub fn global(&self, module: ModuleId, name: &str) -> Option<Range<u64>> {
        None
    }
    pub fn signature(&mut self, kernel: Kernel) -> Result<Signature, Error> {
        Ok(Signature::default())
    }
    pub fn launch(&mut self, kernel: Kernel, launch: &Launch) -> Result<Statistics, Error> {
        Err(Error::Module("the executor is not written yet".into()))
    }
    pub fn take_output(&mut self) -> Vec<u8> {
        Vec::new()
    }
}
