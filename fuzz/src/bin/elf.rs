//! An ELF file, or a script. The last byte of the ELF identification, which is padding, chooses who reads it.
//! Nothing in it is executed.

#![no_main]

use std::path::Path;
use std::rc::Rc;

use object::{Object, ObjectSymbol};
use whyslow_formats::native::{Snapshot, UnwindTables, Unwinder};
use whyslow_fuzz::{accepted, file_of, save_and_load};
use whyslow_guest::board::{Board, Layout};
use whyslow_guest::{elf, linux};
use whyslow_profile::{MetricKind, RunDetails};
use whyslow_symbols::Image;
use whyslow_trace::fold::{self, Commit, Folder};

whyslow_fuzz::target!(check);

fn check(input: &[u8]) {
    let file = file_of(input);
    let path = file.path();
    match input.get(15).unwrap_or(&0) % 5 {
        0 => load(path),
        1 => look_up(path, &addresses(input)),
        2 => unwind(path, input),
        3 => fold(path, None, &addresses(input)),
        _ => fold(path, Some(0), &addresses(input)),
    }
}

/// Some that the file speaks of, and both ends of memory.
fn addresses(input: &[u8]) -> Vec<u64> {
    let mut starts = vec![0, u64::MAX - 4];
    if let Ok(file) = object::File::parse(input) {
        starts.extend(file.symbols().take(64).map(|symbol| symbol.address()).chain([file.entry()]));
    }
    starts.into_iter().flat_map(|start| [start, start.wrapping_add(4)]).collect()
}

fn load(path: &Path) {
    accepted(elf::inspect(path));
    accepted(linux::Process::start(linux::Options { program: path.into(), ..Default::default() }));
    let layout = Layout {
        ram: vec![0..0x10_0000, 0x8000_0000..0x8010_0000],
        clint: None,
        plic: None,
        uart: None,
        uart_stride: 1,
        uart_irq: 1,
        uart_baud: 115_200,
        stubs: Vec::new(),
        cycles_per_tick: 1,
        clock_hz: 1_000_000,
        wiring: None,
    };
    accepted(Board::start(path, &["argument"], layout));
}

fn look_up(path: &Path, addresses: &[u64]) {
    let Some(image) = accepted(Image::open(path)) else { return };
    for &address in addresses.iter().filter(|&&address| address < u64::MAX) {
        assert!(image.function_at(address).range.contains(&address));
        _ = (image.frames(address), image.name_frugally(address), image.address_of_offset(address));
    }
    addresses.iter().rev().take(8).for_each(|&address| drop(image.variable_at(address)));
    _ = (image.function_names(), image.find("main"), image.label_address("main"), image.build_id());
    _ = (image.symbol_extents(), image.section_extents());
}

/// From places all over the file, on a stack of more such places.
fn unwind(path: &Path, input: &[u8]) {
    const INSTRUCTION_POINTER: u32 = 8;
    let Some(image) = accepted(Image::open(path)) else { return };
    let (tables, mut unwinder) = (Rc::new(UnwindTables::of(&Rc::new(image))), Unwinder::default());
    let offsets = (0..input.len().min(4096) as u64).step_by(29);
    let stack: Vec<u8> = offsets.clone().step_by(8).flat_map(u64::to_le_bytes).collect();
    for offset in offsets {
        let snapshot = Snapshot::new(|number| Some(if number == INSTRUCTION_POINTER { offset } else { 64 }), &stack);
        unwinder.unwind(&snapshot.unwrap(), &mut Vec::new(), |address| Some((Some(tables.clone()), address)));
    }
}

fn fold(path: &Path, address: Option<u64>, addresses: &[u64]) {
    let elfs = vec![fold::Elf { path: path.into(), address }];
    let options = fold::Options { elfs, cycles: Some(MetricKind::Counted), ..Default::default() };
    let Some(mut folder) = accepted(Folder::new(options)) else { return };
    let lane = folder.lane("core");
    folder.commits(lane, (1..).zip(addresses).map(|(cycle, &pc)| Commit::at(cycle, pc)));
    if let Some(profile) = accepted(folder.finish(RunDetails::default())) {
        save_and_load(&profile);
    }
}
