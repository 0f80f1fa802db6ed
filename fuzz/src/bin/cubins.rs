//! A cubin. After [`LISTING`] may follow what `nvdisasm` says of it, and then its kernel is rewritten too.

#![no_main]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use object::{Object, ObjectSymbol, SymbolKind};
use tempfile::TempDir;
use whyslow_fuzz::{accepted, split};
use whyslow_sass::{Cubin, Kernel, Options, Shards, Site, Tools, rewrite};

const LISTING: &[u8] = b"\n--- listing\n";

/// Holds a stand-in for `nvdisasm`, which takes half a second to start.
static TOOLKIT: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let script = folder.path().join("nvdisasm");
    fs::write(&script, "#!/bin/sh\nexec cat \"$0.txt\"\n").unwrap();
    fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    folder
});

whyslow_fuzz::target!(check);

fn check(input: &[u8]) {
    let (bytes, listing) = split(input, LISTING);
    _ = bytes.first_chunk().map(Cubin::size);
    let Some(mut cubin) = accepted(Cubin::parse(bytes.into())) else { return };
    let names: Vec<_> = cubin.variables().map(|variable| variable.name.to_owned()).collect();
    accepted(cubin.bind(|name| names.iter().position(|it| it == name).map(|index| !(index as u64))));

    let Ok(file) = object::File::parse(bytes) else { return };
    let Some(Ok(name)) = file.symbols().filter(|it| it.kind() == SymbolKind::Text).last().map(|it| it.name()) else {
        return;
    };
    let nvdisasm = TOOLKIT.path().join(if listing.is_empty() { "absent" } else { "nvdisasm" });
    fs::write(nvdisasm.with_extension("txt"), listing).unwrap();
    if let Some(kernel) = accepted(Kernel::read(&cubin, name, &Tools { ptxas: nvdisasm.clone(), nvdisasm })) {
        check_kernel(&cubin, &kernel);
    }
}

fn check_kernel(cubin: &Cubin, kernel: &Kernel) {
    for instruction in &kernel.instructions {
        _ = (instruction.access(), instruction.jump_register(), instruction.has_readable_results());
    }
    let is_movable =
        |&index: &usize| kernel.places[index].pinned.is_none() && kernel.instructions[index].is_reachable();
    let sites = (0..kernel.instructions.len()).filter(is_movable).map(|index| (index, Site::default())).collect();
    let options = Options { most_registers: 255, shards: Shards { address: 1 << 40, bytes: 4096, mask: 7 } };
    accepted(rewrite(cubin, kernel, &sites, options));
}
