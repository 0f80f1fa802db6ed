//! From a kernel's PTX to a [`Program`]: lower and inline, find the joins, optimise, allocate registers, encode.

mod access;
mod allocate;
mod builder;
mod calls;
mod compute;
mod copies;
mod encode;
mod flow;
mod fuse;
pub(crate) mod ir;
mod leader;
mod operands;
mod optimise;
mod warp;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_ptx::{Function, Variable};

use crate::module::{Loaded, Origin};
use crate::run::Program;
use crate::scalar::Pure;
use crate::{Engine, MAX_PARAMETER_BYTES, MAX_SHARED_BYTES, MAX_THREADS, Signature};

/// The scratch that cooperative groups expect for tiles of several warps. It does not count as the kernel's.
const RESERVED_SHARED_BYTES: u32 = 288;

/// Why an instruction cannot be translated.
type Refusal = String;

/// What a kernel and the functions that it calls have in common.
struct Unit<'m> {
    module: &'m Loaded,
    parameters: Vec<Range<usize>>,
    library: FxHashMap<String, Option<Arc<Pure>>>,
    origins: Vec<Origin>,
    shared_addresses: FxHashMap<*const Variable, u64>,
    shared_bytes: u64,
    reserved_shared: Option<u64>,
    dynamic_alignment: u64,
    /// The items of the functions that need code of their own, the kernel first.
    functions: Vec<usize>,
    sizes: FxHashMap<usize, usize>,
    calls_indirectly: bool,
    uses_heap: bool,
}

impl Unit<'_> {
    /// Only kernels that ask get this memory, so that the others' overruns do not land in it.
    fn reserved_shared_address(&mut self) -> u64 {
        *self.reserved_shared.get_or_insert_with(|| {
            let start = self.shared_bytes.next_multiple_of(8);
            self.shared_bytes = start + u64::from(RESERVED_SHARED_BYTES);
            start
        })
    }
}

pub(crate) fn translate(module: &Loaded, item: usize, kernel: &Function, engine: Engine) -> Result<Program, String> {
    let mut unit = Unit {
        module,
        parameters: parameter_layout(kernel)?,
        library: FxHashMap::default(),
        origins: Vec::new(),
        shared_addresses: FxHashMap::default(),
        shared_bytes: 0,
        reserved_shared: None,
        dynamic_alignment: 16,
        functions: vec![item],
        sizes: FxHashMap::default(),
        calls_indirectly: false,
        uses_heap: false,
    };
    let mut bodies = Vec::new();
    while let Some(&item) = unit.functions.get(bodies.len()) {
        let mut body = builder::lower(&mut unit, item)?;
        flow::order_blocks(&mut body);
        flow::find_joins(&mut body.blocks);
        if engine != Engine::Reference {
            optimise::optimise(&mut body);
        }
        bodies.push(body);
    }
    if unit.shared_bytes > MAX_SHARED_BYTES.into() {
        return Err(format!(
            "it declares {} bytes of shared memory; the limit is {MAX_SHARED_BYTES}",
            unit.shared_bytes
        ));
    }
    let extent = |name: &str| {
        let mut sizes = kernel.directives.iter().find(|directive| directive.name == name)?.arguments();
        Some([(); 3].map(|()| sizes.next().and_then(|size| size.parse().ok()).unwrap_or(1u32)))
    };
    let bound = extent("maxntid").or(extent("reqntid")).map(|sizes| sizes.into_iter().fold(1, u32::saturating_mul));
    let reserved_shared_bytes = unit.reserved_shared.map_or(0, |_| RESERVED_SHARED_BYTES);
    let signature = Signature {
        parameters: unit.parameters.clone(),
        shared_bytes: unit.shared_bytes as u32 - reserved_shared_bytes,
        local_bytes: bodies[0].frame_bytes,
        max_threads: bound.unwrap_or(MAX_THREADS).min(MAX_THREADS),
    };
    let mut program = Program {
        name: kernel.name.clone(),
        signature,
        required_block: extent("reqntid"),
        dynamic_shared_address: unit.shared_bytes.next_multiple_of(unit.dynamic_alignment),
        reserved_shared_bytes,
        uses_heap: unit.uses_heap,
        origins: unit.origins,
        ..Program::default()
    };
    let addresses = unit.functions.iter().map(|&item| module.function_address(item));
    encode::encode(&mut program, addresses.zip(bodies).collect(), engine);
    Ok(program)
}

fn parameter_layout(kernel: &Function) -> Result<Vec<Range<usize>>, String> {
    let mut end = 0u64;
    let place = |parameter: &Variable| {
        let start = end.next_multiple_of(parameter.alignment());
        end = start.saturating_add(parameter.bytes());
        if end > MAX_PARAMETER_BYTES {
            return Err(format!("its parameters take more than {MAX_PARAMETER_BYTES} bytes"));
        }
        Ok(start as usize..end as usize)
    };
    kernel.parameters.iter().map(place).collect()
}
