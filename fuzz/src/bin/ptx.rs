//! PTX text. What parses must print as the same module, and its kernels are translated and run for a moment.

#![no_main]

use whyslow_fuzz::accepted;
use whyslow_ptx::{Item, Module, parse, parse_statements};
use whyslow_simt::{Device, Launch};

const BUFFER_BYTES: u64 = 4096;

whyslow_fuzz::target!(check);

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Some(module) = accepted(parse(&text)) else { return drop(accepted(parse_statements(&text))) };
    let printed = module.to_string();
    assert_eq!(parse(&printed).unwrap_or_else(|error| panic!("{error}\n{printed}")).to_string(), printed);
    _ = (module.files(), module.debug_strings());
    run(module);
}

fn run(module: Module) {
    let name = |item: &Item| if let Item::Function(function) = item { Some(function.name.clone()) } else { None };
    let names: Vec<_> = module.items.iter().filter_map(name).collect();
    let mut device = Device::new();
    device.set_threads(1);
    let buffer = device.allocate(BUFFER_BYTES).unwrap();
    let Some(module) = accepted(device.load(module)) else { return };
    for name in names {
        let Some(kernel) = device.kernel(module, &name) else { continue };
        let parameters = &buffer.to_le_bytes().repeat(16);
        let launch = Launch { grid: [1; 3], block: [33, 1, 1], shared_bytes: 64, parameters, budget: Some(1000) };
        accepted(device.launch(kernel, &launch));
    }
}
