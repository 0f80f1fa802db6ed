//! Builds the programs, and loads each into its cores with the addresses that they share.

use std::ffi::OsString;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use whyslow_compile::{Executable, Recipe};
use whyslow_compile_cache::{Built, Product, find_or_build};
use whyslow_engine::attached::{Core, Region, Setup, Target};
use whyslow_guest::elf::{self, ProgramKind};
use whyslow_guest::{Memory, SharedRam};

use crate::description::{Code, Description, Program, Sharing};
use crate::sections::Sections;
use crate::simulation::{Route, Seat, metrics};

/// Above every address, so that it can tell address spaces apart.
const SPACE_SHIFT: u32 = 40;

pub struct Loaded {
    /// In the order of their cores.
    pub seats: Vec<Seat>,
    /// Their files must stay until the profile has been assembled.
    _compiled: Vec<Executable>,
}

struct Loader<'a> {
    description: &'a Description,
    interpret: bool,
    /// By memory. Main memory has none.
    contents: Vec<Option<SharedRam>>,
    compiled: Vec<Executable>,
    sections: Sections,
    warn: &'a mut dyn FnMut(&str),
}

/// What sources know a memory or a channel by, before `_BASE`.
pub fn macro_name(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

pub fn load(description: &Description, interpret: bool, warn: &mut dyn FnMut(&str)) -> Result<Loaded> {
    let ranges = description.memories.iter().map(|memory| memory.range.as_ref());
    let contents = ranges.map(|range| range.map(|range| SharedRam::new(range.end - range.start)).transpose());
    let contents = contents.collect::<Result<_, _>>().context("cannot make the shared memories")?;
    let mut loader =
        Loader { description, interpret, contents, compiled: Vec::new(), sections: Sections::default(), warn };
    let mut seats = Vec::new();
    for (index, program) in description.programs.iter().enumerate() {
        seats.extend(loader.load(index).with_context(|| format!("{}: program `{}`", program.origin, program.name))?);
    }
    seats.sort_by_key(|seat| seat.place);
    Ok(Loaded { seats, _compiled: loader.compiled })
}

impl Loader<'_> {
    fn load(&mut self, index: usize) -> Result<Vec<Seat>> {
        let description = self.description;
        let program = &description.programs[index];
        let (cores, is_threaded) = (program.cores(), program.sharing == Sharing::Threads);
        let mut built: Vec<elf::Program> = Vec::new();
        for (position, &core) in cores.iter().enumerate() {
            let text = |core: usize| &description.cores[core].machine.text;
            let alike = cores[..position].iter().position(|&other| is_threaded || text(other) == text(core));
            built.push(match alike {
                Some(earlier) => built[earlier].clone(),
                None => {
                    let new = self.build(program, core)?;
                    if new.kind == ProgramKind::BareMetal {
                        self.sections.add(&program.name, &new.path, &description.memories)?;
                    }
                    new
                }
            });
        }
        let is_linux = built[0].kind == ProgramKind::Linux;
        let mut ends = description
            .channels
            .iter()
            .filter(|it| cores.contains(&it.reader) || it.writer.is_some_and(|it| cores.contains(&it)));
        if let Some(channel) = ends.next().filter(|_| is_linux) {
            anyhow::bail!(
                "a Linux program cannot reach {} `{}`; make it a bare-metal one",
                channel.kind(),
                channel.name
            );
        }
        ensure!(
            is_linux || cores.len() == program.mapping.len(),
            "a bare-metal program has one thread on each core; list each core once"
        );

        let shares_ram = is_threaded && cores.len() > 1;
        let mut own_ram = Vec::new();
        for range in description.cores[cores[0]].machine.board.ram.iter().filter(|_| shares_ram && !is_linux) {
            own_ram.push((range.start, SharedRam::new(range.end - range.start).context("cannot make its RAM")?));
        }
        let (mut setups, mut routes) = (Vec::new(), Vec::new());
        for (hart, (&core, built)) in cores.iter().zip(built).enumerate() {
            let space = (1 + if is_threaded { cores[0] } else { core } as u64) << SPACE_SHIFT;
            let (regions, own_routes) = self.regions(core, space, shares_ram, is_linux).into_iter().unzip();
            let addressed = description.memories.iter().zip(&self.contents);
            let addressed = addressed.filter_map(|(memory, ram)| Some((memory.range.as_ref()?.start, ram.clone()?)));
            setups.push(Setup {
                args: program.args.iter().map(OsString::from).collect(),
                hart: hart as u32,
                regions,
                shared_ram: addressed.chain(own_ram.iter().cloned()).collect(),
                metrics: metrics(description),
                interpret: self.interpret,
                must_exit: !program.is_background && (hart == 0 || !is_threaded),
                overrides_key: Some(format!("cores.{}.set", description.cores[core].group)),
                ..Setup::new(built, description.cores[core].machine.clone())
            });
            routes.push(own_routes);
        }
        let loaded: Vec<Core> = if is_linux && is_threaded {
            let position = |core| cores.iter().position(|other| other == core).unwrap_or(0);
            Core::for_threads(setups, &program.mapping.iter().map(position).collect::<Vec<_>>(), Vec::new())?
        } else {
            let alone = |setup| {
                if is_linux {
                    Core::for_threads(vec![setup], &[0], Vec::new()).map(|mut one| one.remove(0))
                } else {
                    Core::new(setup)
                }
            };
            setups.into_iter().map(alone).collect::<Result<_, _>>()?
        };
        let seat = |((core, routes), &place)| Seat::new(core, place, index, routes, is_linux);
        Ok(loaded.into_iter().zip(routes).zip(&cores).map(seat).collect())
    }

    fn build(&mut self, program: &Program, core: usize) -> Result<elf::Program> {
        let (sources, own_flags, is_for_linux) = match &program.code {
            Code::Executable(path) => return Ok(elf::inspect(path)?),
            Code::Sources { files, flags, is_for_linux } => (files.clone(), flags, *is_for_linux),
        };
        let folder = self.description.path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut flags = vec![format!("-I{}", folder.display()), format!("-L{}", folder.display())];
        flags.extend(if is_for_linux { vec!["-pthread".into()] } else { self.address_flags() });
        let has_own_script =
            own_flags.iter().any(|flag| ["-T", "-Wl,-T", "-Wl,--script"].iter().any(|it| flag.starts_with(it)));
        let script = if is_for_linux || has_own_script { None } else { self.section_script()? };
        flags.extend(
            script.iter().flat_map(|script| ["-Xlinker".into(), format!("--script={}", script.path().display())]),
        );
        flags.extend(own_flags.iter().cloned());
        let recipe = Recipe { sources, flags, bare_metal: !is_for_linux, ..Recipe::default() };
        let executable = whyslow_compile::compile(&recipe, &self.description.cores[core].machine)?;
        (self.warn)(&executable.warnings);
        let built = elf::Program { name: program.name.clone().into(), ..elf::inspect(executable.path())? };
        self.compiled.push(executable);
        Ok(built)
    }

    /// An addition to picolibc's linker script, which gives each addressed memory a section and a segment.
    fn section_script(&self) -> Result<Option<Product>> {
        let (mut segments, mut sections) = (String::new(), String::new());
        for (index, memory) in self.description.memories.iter().enumerate() {
            let (name, Some(Range { start, .. })) = (&memory.name, &memory.range) else { continue };
            segments += &format!("memory{index} PT_LOAD;\n");
            sections += &format!("\".{name}\" {start:#x} : AT({start:#x}) {{ KEEP(*(\".{name}\")) }} :memory{index}\n");
        }
        let text = format!("PHDRS {{\n{segments}}}\nSECTIONS {{\n{sections}}}\n");
        let write = |scratch: &Path| {
            let file = scratch.join("memories.ld");
            fs::write(&file, &text)?;
            Ok(Built { file, inputs: Vec::new() })
        };
        (!sections.is_empty()).then(|| find_or_build("linker-scripts", &text, write)).transpose()
    }

    /// Tell a source where the memories and channels are.
    fn address_flags(&self) -> Vec<String> {
        let define = |name: &str, what: &str, value: u64| format!("-D{}_{what}={value:#x}", macro_name(name));
        let mut flags = Vec::new();
        for memory in &self.description.memories {
            let (name, Some(range)) = (&memory.name, &memory.range) else { continue };
            flags.extend([define(name, "BASE", range.start), define(name, "SIZE", range.end - range.start)]);
        }
        for channel in &self.description.channels {
            flags.push(define(&channel.name, "BASE", channel.address));
            flags.push(define(&channel.name, "DEPTH", channel.depth.into()));
        }
        flags
    }

    /// The addresses at which a core needs the system, and where each leads.
    fn regions(&self, core: usize, space: u64, shares_ram: bool, is_linux: bool) -> Vec<(Region, Route)> {
        let Description { cores, memories, channels, .. } = self.description;
        let in_memory = |range, memory: usize, space, is_shared| {
            let target = if memories[memory].is_cached { Target::Cached { is_shared } } else { Target::Uncached };
            (Region { range, target }, Route::Memory { memory, space, is_shared })
        };
        let (board, mut regions) = (&cores[core].machine.board, Vec::new());
        if let Some(memory) = cores[core].ram {
            let ram = if is_linux { std::iter::once(0..Memory::SIZE).collect() } else { board.ram.clone() };
            regions.extend(ram.into_iter().map(|range| in_memory(range, memory, space, shares_ram)));
        }
        if is_linux {
            return regions;
        }
        let addressed = memories.iter().enumerate();
        regions.extend(addressed.filter_map(|(index, memory)| Some(in_memory(memory.range.clone()?, index, 0, true))));
        let device = |range, route| (Region { range, target: Target::Device }, route);
        regions.extend(channels.iter().enumerate().map(|(index, it)| device(it.range(), Route::Channel(index))));
        if let Some((base, program)) = board.clint.zip(self.description.program_on(core)).filter(|_| shares_ram) {
            let harts = self.description.programs[program].mapping.len() as u64;
            regions.push(device(base..base + 4 * harts, Route::SoftwareInterrupts { base }));
        }
        regions
    }
}
