//! Instrumentation at the SASS level: handlers run from trampolines in the program's own machine code.
//!
//! A handler is assembled once for each kind of site that it meets. What differs between sites of one kind, such as
//! their registers and the place of their counters, are its inputs.

mod describe;
mod inputs;
mod place;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_sass::{Call, Cubin, Handler, Kernel, Options, Rewritten, Site, Source, Tools};

use self::place::{Placer, Planned};
use crate::filter::Filter;
use crate::placement::Context;
use crate::ptx::{Library, Specialisations};
use crate::site::Code;

/// The handlers that have been assembled in this process, by their PTX.
#[derive(Default)]
pub(crate) struct Assembled(FxHashMap<String, Handler>);

/// A kernel with its handlers placed, for any addresses of its counters and any size of block.
pub(crate) struct Instrumented {
    kernel: Kernel,
    planned: Vec<Planned>,
    /// The PTX of the handlers that `planned` numbers.
    bodies: Vec<String>,
    /// The kernel, and then the functions that it calls.
    pub codes: Vec<Code>,
    /// The length of its counters.
    pub words: usize,
}

/// Where things are on the device.
pub(crate) struct Addresses<'a> {
    pub shards: whyslow_sass::Shards,
    /// The variables that handlers name.
    pub variables: &'a [(String, u64)],
}

impl Instrumented {
    pub fn new(cubin: &Cubin, name: &str, library: &Library, filter: &Filter, tools: &Tools) -> Result<Self, String> {
        let kernel = Kernel::read(cubin, name, tools)?;
        let context = Context { library, filter, architecture: kernel.architecture.number, has_clusters: true };
        let mut placer = Placer::new(context, &kernel, Specialisations::default());
        let codes = kernel.functions.iter().map(|function| placer.place(function)).collect();
        let (planned, bodies, words) = placer.finish();
        Ok(Self { kernel, planned, bodies, codes, words })
    }

    /// The most registers that a thread may have. A launch whose blocks must all run at once can have no more than before.
    pub fn most_registers(&self, threads: u32, is_cooperative: bool) -> u32 {
        if is_cooperative { self.kernel.registers } else { self.kernel.architecture.most_registers(threads) }
    }

    pub fn rewrite(
        &self,
        cubin: &Cubin,
        (library, assembled, tools): (&Library, &mut Assembled, &Tools),
        Addresses { shards, variables }: Addresses,
        most_registers: u32,
    ) -> Result<Rewritten, String> {
        // A register may have any name, so one of the variable's own name stands for its address.
        let bound: String =
            variables.iter().map(|(name, at)| format!(".reg .b64 {name}; mov.u64 {name}, {at};\n")).collect();
        let texts: Vec<_> = self.bodies.iter().map(|body| format!("{bound}{body}")).collect();
        let new: Vec<&str> = texts.iter().filter(|text| !assembled.0.contains_key(*text)).map(String::as_str).collect();
        if !new.is_empty() {
            let handlers = Handler::compile(&new, &library.version, self.kernel.architecture, tools)?;
            assembled.0.extend(new.into_iter().map(str::to_owned).zip(handlers));
        }
        let handlers: Vec<_> = texts.iter().map(|text| &assembled.0[text]).collect();

        let mut sites: BTreeMap<usize, Site> = BTreeMap::new();
        for planned in &self.planned {
            let site = sites.entry(planned.instruction).or_default();
            let Some(body) = planned.body else { continue };
            let mut inputs = planned.inputs.clone();
            inputs[inputs::COUNTERS + 1] = Source::Constant((shards.address >> 32) as u32);
            let call = Call { handler: handlers[body], inputs, value: Some(inputs::VALUE) };
            if planned.is_after { site.after.push(call) } else { site.before.push(call) }
        }
        whyslow_sass::rewrite(cubin, &self.kernel, &sites, Options { most_registers, shards })
    }
}
