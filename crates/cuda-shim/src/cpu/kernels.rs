//! Launches, and questions about kernels.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;
use std::slice;

use whyslow_cuda::driver::{Handle, LaunchAttribute, function_attribute};
use whyslow_gpu::ModuleId;
use whyslow_simt::{Error, FaultKind, Signature};

use super::modules::device_architecture;
use super::properties::{
    BLOCKS_PER_MULTIPROCESSOR, MOST_SHARED_BYTES, MULTIPROCESSORS, RESERVED_SHARED_BYTES, THREADS_PER_MULTIPROCESSOR,
    USUAL_SHARED_BYTES,
};
use super::state::{Runtime, call, call_without_context};
use crate::abi::{Arguments, Code, Configuration, Dim3, Out, WARP};
use crate::registry::{Symbol, registry};
use crate::study;

/// PTX has no fixed number of registers. With this many they never limit occupancy.
const NOMINAL_REGISTERS: c_int = 32;

/// A registered kernel, as it was compiled.
struct Kernel {
    symbol: Symbol,
    module: ModuleId,
    signature: Signature,
    most_dynamic_shared_bytes: u32,
}

impl Kernel {
    fn resident_blocks(&self, threads: u64, dynamic_shared_bytes: usize) -> u32 {
        if threads > self.signature.max_threads.into() || dynamic_shared_bytes > self.most_dynamic_shared_bytes as usize
        {
            return 0;
        }
        let by_threads = THREADS_PER_MULTIPROCESSOR / (threads as u32).next_multiple_of(WARP);
        let shared_bytes = self.signature.shared_bytes + dynamic_shared_bytes as u32 + RESERVED_SHARED_BYTES;
        by_threads.min((MOST_SHARED_BYTES + RESERVED_SHARED_BYTES) / shared_bytes).min(BLOCKS_PER_MULTIPROCESSOR)
    }

    /// Why a GPU would reject this launch.
    fn objection(&self, configuration: &Configuration) -> Option<(Code, String)> {
        let Configuration { grid, block, shared_bytes, .. } = *configuration;
        let (most_threads, most_bytes) = (self.signature.max_threads, self.most_dynamic_shared_bytes);
        let is_cooperative = |each: &LaunchAttribute| each.id == LaunchAttribute::COOPERATIVE && each.value[0] != 0;
        if !configuration.has_valid_shape() {
            Some((Code::INVALID_CONFIGURATION, format!("no device takes a grid {:?} of blocks {:?}", grid.0, block.0)))
        } else if block.volume() > most_threads.into() {
            Some((Code::INVALID_VALUE, format!("its launch bounds allow only {most_threads} threads in a block")))
        } else if shared_bytes > most_bytes as usize {
            let remedy = "cudaFuncSetAttribute raises that";
            Some((
                Code::INVALID_VALUE,
                format!("it may have only {most_bytes} bytes of dynamic shared memory; {remedy}"),
            ))
        } else {
            let most = self.resident_blocks(block.volume(), shared_bytes) * MULTIPROCESSORS;
            let is_too_large = configuration.attributes().iter().any(is_cooperative) && grid.volume() > most.into();
            is_too_large.then(|| (Code::COOPERATIVE_TOO_LARGE, format!("only {most} of its blocks can cooperate")))
        }
    }
}

impl Runtime {
    fn kernel(&mut self, host: usize) -> Result<Kernel, Code> {
        let symbol = registry().kernel(host).ok_or(Code::INVALID_FUNCTION)?;
        let module = self.module_of(&symbol);
        let entry = self.device.kernel(self.modules[module.0].loaded, &symbol.name);
        let signature = self.device.signature(entry.unwrap_or_else(|| symbol.refuse_without_ptx()));
        let signature = signature.unwrap_or_else(|error| symbol.image.refuse(&naming(error, &symbol).to_string()));
        let usual = USUAL_SHARED_BYTES.saturating_sub(signature.shared_bytes);
        let most_dynamic_shared_bytes = self.context.shared_limits.get(&host).copied().unwrap_or(usual);
        Ok(Kernel { symbol, module, signature, most_dynamic_shared_bytes })
    }

    fn launch(&mut self, host: usize, configuration: &Configuration, arguments: Arguments) -> Result<(), Code> {
        let kernel = self.kernel(host)?;
        let (name, readable) = (&*kernel.symbol.name, || kernel.symbol.readable());
        self.stream(configuration.stream)?;
        let is_cluster =
            |each: &LaunchAttribute| each.id == LaunchAttribute::CLUSTER_DIMENSION && each.value[..3] != [1; 3];
        if configuration.attributes().iter().any(is_cluster) {
            super::lacks(&format!("launched {} in clusters", readable()), "clusters of blocks");
        }
        if let Some((code, reason)) = kernel.objection(configuration) {
            study::warn(&format!("a launch of {} was rejected, as a GPU would reject it: {reason}", readable()));
            return Err(code);
        }
        let parameters = pack(&kernel.signature, arguments)?;

        let (grid, block) = (configuration.grid.0, configuration.block.0);
        let launch = whyslow_gpu::Launch { module: kernel.module, kernel: name, grid, block };
        let twin = study::with(|session| session.before_launch(self, &launch)).flatten();
        let entry = self.device.kernel(self.modules[kernel.module.0].loaded, twin.as_deref().unwrap_or(name));
        let entry = entry.unwrap_or_else(|| study::refuse(&format!("{} has no instrumented twin", readable())));
        let shared_bytes = configuration.shared_bytes as u32;
        let launch = whyslow_simt::Launch { grid, block, shared_bytes, parameters: &parameters, budget: None };
        match self.device.launch(entry, &launch) {
            Ok(statistics) if statistics.early_releases > 0 => study::warn(&format!(
                "threads of {} wait for others in their warp, so some went on before their warp had reconverged",
                readable()
            )),
            Ok(_) => {}
            Err(error) => self.fail(naming(error, &kernel.symbol)),
        }
        if twin.is_some() {
            study::with(|session| session.after_launch(self));
        }
        if study::is_exiting() {
            self.flush();
        }
        // As on a GPU, it is the next call that fails.
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        study::print(&self.device.take_output());
        let Error::Fault(fault) = error else { study::refuse(&error.to_string()) };
        let code = match fault.kind {
            FaultKind::OutOfBounds => Code::ILLEGAL_ADDRESS,
            FaultKind::Misaligned => Code::MISALIGNED,
            FaultKind::IllegalInstruction => Code::ILLEGAL_INSTRUCTION,
            FaultKind::StackOverflow => Code::STACK,
            FaultKind::Trap => Code::LAUNCH_FAILURE,
            FaultKind::Assert => Code::ASSERT,
            FaultKind::Deadlock | FaultKind::Budget => Code::TIMEOUT,
            FaultKind::Unsupported => study::refuse(&fault.to_string()),
        };
        study::report_kernel_failure(&fault.to_string());
        self.context.failure = Some((code, fault.to_string()));
    }
}

/// The executor knows a kernel only by its mangled name, or its twin's.
fn naming(mut error: Error, symbol: &Symbol) -> Error {
    match &mut error {
        Error::Launch { kernel, .. } => *kernel = symbol.readable(),
        Error::Fault(fault) => fault.kernel = symbol.readable(),
        _ => {}
    }
    error
}

/// A kernel's arguments, side by side.
fn pack(signature: &Signature, arguments: Arguments) -> Result<Vec<u8>, Code> {
    let mut bytes = vec![0; signature.parameters.last().map_or(0, |range| range.end)];
    for (index, range) in signature.parameters.iter().enumerate() {
        if arguments.is_null() {
            return Err(Code::INVALID_VALUE);
        }
        // SAFETY: The program passes a pointer to a value for each of the kernel's parameters.
        bytes[range.clone()]
            .copy_from_slice(unsafe { slice::from_raw_parts((*arguments.add(index)).cast(), range.len()) });
    }
    Ok(bytes)
}

thread_local! {
    /// What stands between `<<<` and `>>>`. Never dropped, because destructors launch kernels after a thread's own have run.
    static CONFIGURATIONS: ManuallyDrop<RefCell<Vec<Configuration>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

pub extern "C" fn push_configuration(grid: Dim3, block: Dim3, shared_bytes: usize, stream: Handle) -> Code {
    CONFIGURATIONS.with(|stack| stack.borrow_mut().push(Configuration::new(grid, block, shared_bytes, stream)));
    Code::SUCCESS
}

pub extern "C" fn pop_configuration(
    grid: Out<Dim3>,
    block: Out<Dim3>,
    shared: Out<usize>,
    stream: Out<Handle>,
) -> Code {
    call_without_context(|| {
        let top = CONFIGURATIONS.with(|stack| stack.borrow_mut().pop()).ok_or(Code::MISSING_CONFIGURATION)?;
        grid.set(top.grid)?;
        block.set(top.block)?;
        shared.set(top.shared_bytes)?;
        stream.set(top.stream)
    })
}

/// A kernel's host address serves as its `cudaKernel_t`.
pub extern "C" fn handle(handle: Out<usize>, host: usize) -> Code {
    call_without_context(|| registry().kernel(host).ok_or(Code::INVALID_FUNCTION).and_then(|_| handle.set(host)))
}

pub extern "C" fn launch_plain(
    host: usize,
    grid: Dim3,
    block: Dim3,
    arguments: Arguments,
    shared_bytes: usize,
    stream: Handle,
) -> Code {
    launch_configured(Some(&Configuration::new(grid, block, shared_bytes, stream)), host, arguments)
}

pub extern "C" fn launch_cooperative(
    host: usize,
    grid: Dim3,
    block: Dim3,
    arguments: Arguments,
    shared_bytes: usize,
    stream: Handle,
) -> Code {
    launch_configured(Some(&Configuration::new(grid, block, shared_bytes, stream).cooperative()), host, arguments)
}

pub extern "C" fn launch_configured(configuration: Option<&Configuration>, host: usize, arguments: Arguments) -> Code {
    call(|runtime| runtime.launch(host, configuration.ok_or(Code::INVALID_VALUE)?, arguments))
}

/// `cudaFuncAttributes`.
#[derive(Default)]
#[repr(C)]
pub struct Attributes {
    shared_bytes: usize,
    constant_bytes: usize,
    local_bytes: usize,
    most_threads: u32,
    registers: c_int,
    ptx_architecture: u32,
    binary_architecture: u32,
    cache_mode: c_int,
    most_dynamic_shared_bytes: u32,
    preferred_carveout: c_int,
    clusters: [c_int; 6],
    reserved: [c_int; 16],
}

pub extern "C" fn attributes(attributes: Out<Attributes>, host: usize) -> Code {
    call(|runtime| {
        let kernel = runtime.kernel(host)?;
        attributes.set(Attributes {
            shared_bytes: kernel.signature.shared_bytes as usize,
            local_bytes: kernel.signature.local_bytes as usize,
            most_threads: kernel.signature.max_threads,
            registers: NOMINAL_REGISTERS,
            ptx_architecture: runtime.modules[kernel.module.0].architecture,
            binary_architecture: device_architecture(),
            most_dynamic_shared_bytes: kernel.most_dynamic_shared_bytes,
            preferred_carveout: -1,
            ..Attributes::default()
        })
    })
}

pub extern "C" fn set_attribute(host: usize, attribute: c_int, value: u32) -> Code {
    call(|runtime| {
        let most = MOST_SHARED_BYTES.saturating_sub(runtime.kernel(host)?.signature.shared_bytes);
        match attribute {
            function_attribute::MOST_DYNAMIC_SHARED_BYTES if value > most => return Err(Code::INVALID_VALUE),
            function_attribute::MOST_DYNAMIC_SHARED_BYTES => _ = runtime.context.shared_limits.insert(host, value),
            _ if !function_attribute::SETTABLE.contains(&attribute) => return Err(Code::INVALID_VALUE),
            _ if function_attribute::CLUSTER_SIZE.contains(&attribute) && value > 1 => {
                super::lacks("set the size of a kernel's clusters", "clusters of blocks");
            }
            _ => {}
        }
        Ok(())
    })
}

pub extern "C" fn name(name: Out<*const c_char>, host: usize) -> Code {
    call_without_context(|| {
        let symbol = registry().kernel(host).ok_or(Code::INVALID_FUNCTION)?;
        name.set(symbol.registered_name as *const c_char)
    })
}

pub extern "C" fn parameter(host: usize, index: usize, offset: Out<usize>, size: Out<usize>) -> Code {
    call(|runtime| {
        let range = runtime.kernel(host)?.signature.parameters.get(index).cloned().ok_or(Code::INVALID_VALUE)?;
        size.offer(range.len());
        offset.set(range.start)
    })
}

pub extern "C" fn resident_blocks(blocks: Out<u32>, host: usize, threads: c_int, shared_bytes: usize) -> Code {
    call(|runtime| {
        let threads = u64::try_from(threads).ok().filter(|&threads| threads > 0).ok_or(Code::INVALID_VALUE)?;
        blocks.set(runtime.kernel(host)?.resident_blocks(threads, shared_bytes))
    })
}

pub extern "C" fn available_shared_bytes(bytes: Out<usize>, host: usize, blocks: u32, threads: u32) -> Code {
    call(|runtime| {
        let kernel = runtime.kernel(host)?;
        if threads == 0 || !(1..=kernel.resident_blocks(threads.into(), 0)).contains(&blocks) {
            return Err(Code::INVALID_VALUE);
        }
        let share = (MOST_SHARED_BYTES + RESERVED_SHARED_BYTES) / blocks;
        bytes.set((share - RESERVED_SHARED_BYTES - kernel.signature.shared_bytes).min(kernel.most_dynamic_shared_bytes)
            as usize)
    })
}
