//! The device: memory, modules and launches.

use std::ops::Range;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use whyslow_ptx::Module;

use crate::memory::{Memory, Ranges};
use crate::module::Loaded;
use crate::run::{self, Inputs, Pool, Program, Stop};
use crate::translate::translate;
use crate::{Engine, Error, Fault, Launch, MAX_SHARED_BYTES, MAX_THREADS, Signature, Statistics};

const DEFAULT_HEAP_BYTES: u64 = 8 << 20;
const MAX_BLOCK: [u32; 3] = [MAX_THREADS, MAX_THREADS, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// Cooperative groups count a grid's arrivals in a workspace, whose address they read from `%envreg1` and `%envreg2`.
const WORKSPACE_BYTES: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    module: usize,
    item: usize,
}

struct Translated {
    program: Program,
    /// Where threads read parameters whose address they take.
    parameter_address: u64,
    /// How many launches in a row had blocks that depended on each other, and how many to run in order before trying again.
    collisions: u32,
    launches_in_order: u32,
}

/// A device's addresses are the host's, so its memory can serve as managed and as pinned memory too.
pub struct Device {
    memory: Memory,
    modules: Vec<Loaded>,
    kernels: FxHashMap<Kernel, Translated>,
    engine: Engine,
    threads: usize,
    pool: Pool,
    heap: Mutex<Ranges>,
    /// None once the heap exists.
    heap_bytes: Option<u64>,
    workspace: Option<u64>,
    output: Vec<u8>,
}

impl Default for Device {
    fn default() -> Self {
        Self::new()
    }
}

impl Device {
    pub fn new() -> Self {
        Self::with_engine(Engine::default())
    }

    pub fn with_engine(engine: Engine) -> Self {
        Self {
            memory: Memory::default(),
            modules: Vec::new(),
            kernels: FxHashMap::default(),
            engine,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            pool: Pool::default(),
            heap: Mutex::default(),
            heap_bytes: Some(DEFAULT_HEAP_BYTES),
            workspace: None,
            output: Vec::new(),
        }
    }

    /// How many host threads a launch may use: by default, one for each processor.
    pub fn set_threads(&mut self, threads: usize) {
        self.threads = threads.max(1);
    }

    /// The size of the heap that kernels `malloc` from. Returns false once such a kernel has been launched.
    pub fn set_heap_bytes(&mut self, bytes: u64) -> bool {
        self.heap_bytes = self.heap_bytes.map(|_| bytes);
        self.heap_bytes.is_some()
    }

    /// Zeroed memory, aligned to 256 bytes.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        self.memory.allocate(bytes)
    }

    /// Undoes `allocate` or `register`.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        self.memory.free(address)
    }

    /// Lets kernels use memory of the host.
    ///
    /// # Safety
    /// The bytes must stay readable and writable until [`Self::free`].
    pub unsafe fn register(&mut self, address: u64, bytes: u64) -> Result<(), Error> {
        // SAFETY: the caller keeps the bytes valid until they are freed.
        unsafe { self.memory.register(address, bytes) }
    }

    /// The allocation that holds an address.
    pub fn allocation(&self, address: u64) -> Option<Range<u64>> {
        self.memory.region(address)
    }

    /// Bytes that must lie within one allocation.
    pub fn bytes(&mut self, address: u64, bytes: u64) -> Result<&mut [u8], Error> {
        self.memory.bytes(address, bytes)
    }

    /// Allocates a module's variables. Its kernels are translated when first used.
    pub fn load(&mut self, module: Module) -> Result<ModuleId, Error> {
        self.modules.push(Loaded::new(module, self.modules.len(), &mut self.memory)?);
        Ok(ModuleId(self.modules.len() - 1))
    }

    pub fn kernel(&self, ModuleId(module): ModuleId, name: &str) -> Option<Kernel> {
        let &item = self.modules[module].items.get(name)?;
        self.modules[module].function(item).filter(|f| f.is_kernel && f.body.is_some()).map(|_| Kernel { module, item })
    }

    /// A variable in global or constant memory.
    pub fn global(&self, ModuleId(module): ModuleId, name: &str) -> Option<Range<u64>> {
        self.modules[module].globals.get(name).cloned()
    }

    pub fn signature(&mut self, kernel: Kernel) -> Result<Signature, Error> {
        Ok(self.translated(kernel)?.program.signature.clone())
    }

    fn translated(&mut self, kernel: Kernel) -> Result<&Translated, Error> {
        if !self.kernels.contains_key(&kernel) {
            let module = &self.modules[kernel.module];
            let function = module.function(kernel.item).expect("a kernel is a function");
            let program = translate(module, kernel.item, function, self.engine)
                .map_err(|problem| Error::Launch { kernel: function.name.clone(), problem })?;
            let parameter_address = self.memory.allocate(parameter_bytes(&program) as u64)?;
            self.kernels.insert(kernel, Translated { program, parameter_address, collisions: 0, launches_in_order: 0 });
        }
        Ok(&self.kernels[&kernel])
    }

    /// Runs a kernel to its end.
    pub fn launch(&mut self, kernel: Kernel, launch: &Launch) -> Result<Statistics, Error> {
        let Translated { program, parameter_address, .. } = self.translated(kernel)?;
        check(program, launch).map_err(|problem| Error::Launch { kernel: program.name.clone(), problem })?;
        let (parameter_address, parameters) = (*parameter_address, &launch.parameters[..parameter_bytes(program)]);
        if program.uses_heap
            && let Some(bytes) = self.heap_bytes
        {
            let start = self.memory.allocate(bytes)?;
            (self.heap, self.heap_bytes) = (Ranges::new(start..start + bytes).into(), None);
        }
        self.memory.bytes(parameter_address, parameters.len() as u64)?.copy_from_slice(parameters);
        let workspace = self.workspace.map_or_else(|| self.memory.allocate(WORKSPACE_BYTES), Ok)?;
        self.workspace = Some(workspace);
        self.memory.bytes(workspace, WORKSPACE_BYTES)?.fill(0);

        let translated = self.kernels.get_mut(&kernel).expect("it has just been translated");
        let program = &translated.program;
        let inputs = Inputs { program, launch, memory: &self.memory, heap: &self.heap, parameter_address, workspace };
        let threads = if translated.launches_in_order > 0 { 1 } else { self.threads };
        let outcome = run::run(&inputs, &mut self.pool, threads, &mut self.output);
        if let Some(stop) = outcome.stop {
            return Err(Error::Fault(fault(&self.modules[kernel.module], &inputs, *stop).into()));
        }
        translated.launches_in_order = translated.launches_in_order.saturating_sub(1);
        if outcome.collided {
            translated.launches_in_order = (1 << translated.collisions) - 1;
            translated.collisions = (translated.collisions + 1).min(8);
        } else if outcome.statistics.parallel_blocks > 0 {
            translated.collisions = 0;
        }
        Ok(outcome.statistics)
    }

    /// What kernels have printed since the last call.
    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }
}

fn parameter_bytes(program: &Program) -> usize {
    program.signature.parameters.last().map_or(0, |last| last.end)
}

fn check(program: &Program, launch: &Launch) -> Result<(), String> {
    let Launch { grid, block, .. } = *launch;
    let fits =
        |sizes: [u32; 3], limits: [u32; 3]| sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size));
    let max_threads = program.signature.max_threads;
    let shared =
        program.dynamic_shared_address + u64::from(launch.shared_bytes) - u64::from(program.reserved_shared_bytes);
    Err(if !fits(grid, MAX_GRID) {
        format!("its grid is {grid:?}, but the sizes must be from 1 to {MAX_GRID:?}")
    } else if !fits(block, MAX_BLOCK) || block.iter().product::<u32>() > max_threads {
        format!("its block is {block:?}, but must have from 1 to {max_threads} threads, and at most 64 along z")
    } else if let Some(required) = program.required_block.filter(|&required| required != block) {
        format!("its block is {block:?}, but it was compiled for {required:?}")
    } else if shared > MAX_SHARED_BYTES.into() {
        format!("it asks for {shared} bytes of shared memory; the limit is {MAX_SHARED_BYTES}")
    } else if launch.parameters.len() < parameter_bytes(program) {
        format!("it takes {} bytes of parameters, but got {}", parameter_bytes(program), launch.parameters.len())
    } else {
        return Ok(());
    })
}

fn fault(module: &Loaded, inputs: &Inputs, stop: Stop) -> Fault {
    let origins = &inputs.program.origins;
    let mut chain =
        std::iter::successors(Some(origins[stop.origin as usize]), |origin| Some(origins[origin.caller? as usize]));
    let (instruction, ptx_line, mut source) = chain.next().map(|origin| module.locate(origin)).unwrap_or_default();
    source.extend(chain.flat_map(|origin| module.locate(origin).2));
    let (kernel, thread) = (inputs.program.name.clone(), inputs.thread_index(stop.thread));
    Fault { kind: stop.kind, detail: stop.detail, kernel, block: stop.block, thread, source, instruction, ptx_line }
}
