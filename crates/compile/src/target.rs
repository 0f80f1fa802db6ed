//! The flags that suit a machine.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use whyslow_isa::Isa;
use whyslow_machine::Machine;

use crate::Recipe;
use crate::language::Language;

/// In a board's only memory, code and initial values get a half, up to this much.
const MAX_CODE: u64 = 16 << 20;
const MAX_STACK: u64 = 8 << 20;

/// Each has a compiler of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    X86Linux,
    RiscvLinux,
    BareMetal,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub platform: Platform,
    pub compile_flags: Vec<String>,
    /// Added to those.
    pub link_flags: Vec<String>,
}

impl Target {
    pub fn new(recipe: &Recipe, machine: &Machine) -> Result<Self> {
        let platform = match machine.isa {
            Isa::X86_64 => {
                ensure!(!recipe.bare_metal, "{} is an x86-64 machine, and --bare-metal is for RISC-V", machine.name);
                Platform::X86Linux
            }
            Isa::Rv64 if !recipe.bare_metal => Platform::RiscvLinux,
            _ => Platform::BareMetal,
        };
        // A description keeps its flags when `--set isa` changes its width.
        let other_width: &[&str] = match machine.isa {
            Isa::X86_64 => &[],
            Isa::Rv64 => &["-march=rv32", "-mabi=ilp32"],
            _ => &["-march=rv64", "-mabi=lp64"],
        };
        let own = machine.compiler.flags.iter().filter(|flag| !other_width.iter().any(|it| flag.starts_with(*it)));
        let added: Vec<String> = own.chain(&recipe.flags).cloned().collect();
        let given = |prefix: &str| added.iter().rev().find_map(|flag| flag.strip_prefix(prefix));
        let mut flags = vec!["-O2".to_owned(), "-g".to_owned()];
        let mut link_flags = Vec::new();
        match platform {
            Platform::X86Linux if given("-march=").is_some() => {}
            Platform::X86Linux => flags.extend(machine.x86_compiler_flags()),
            Platform::RiscvLinux => {
                // Debian's C library needs this much.
                flags.extend(given("-march=").is_none().then(|| "-march=rv64gc".to_owned()));
                link_flags.push("-static".to_owned());
            }
            Platform::BareMetal => {
                let described = format!("rv{}{}", machine.isa.xlen().bits(), machine.compiler.extensions);
                let wanted = given("-march=").unwrap_or(&described);
                let architecture = Architecture::parse(wanted);
                let library = architecture.of_library();
                ensure!(
                    !optimises_at_link(&added) || wanted.replace('g', "imafd") == library,
                    "-flto would make the code for the C library's {library}, and not for {wanted}; \
                     leave it out, or add -march={library}"
                );
                flags.extend(given("-march=").is_none().then(|| format!("-march={described}")));
                flags.extend(given("-mabi=").is_none().then(|| format!("-mabi={}", architecture.abi())));
                // In that edition the base set still has the instructions for control registers.
                flags.extend(["-misa-spec=2.2", "-mcmodel=medany"].map(String::from));
                link_flags.push(format!("-march={library}"));
                link_flags.extend(["--oslib=semihost", "--crt0=semihost"].map(String::from));
                if given("-T").is_none() {
                    let is_free = |name: &str| !added.iter().any(|flag| flag.contains(&format!("{name}=")));
                    let symbols = layout(machine.main_memories())?.into_iter().filter(|(name, _)| is_free(name));
                    link_flags.extend(symbols.map(|(name, value)| format!("-Wl,--defsym={name}={value:#x}")));
                    // The specs would name the script before the symbols, where it does not see `__stack_size`.
                    link_flags.push("-Tpicolibc.ld".to_owned());
                }
            }
        }
        flags.extend(added.iter().cloned());
        Ok(Self { platform, compile_flags: flags, link_flags })
    }

    pub fn flags_for(&self, language: Language) -> &'static [&'static str] {
        match (self.platform, language) {
            // Each of these needs the C++ library, which Debian does not build for picolibc.
            (Platform::BareMetal, Language::Cpp) => {
                &["-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-use-cxa-atexit"]
            }
            _ => &[],
        }
    }

    pub fn libraries(&self, has_cpp: bool) -> &'static [&'static str] {
        if has_cpp && self.platform != Platform::BareMetal { &["-lstdc++", "-lm"] } else { &["-lm"] }
    }
}

/// Whether these flags put off making the code until the link.
pub(crate) fn optimises_at_link(flags: &[String]) -> bool {
    let last = flags.iter().rfind(|flag| matches!(flag.as_str(), "-flto" | "-fno-lto") || flag.starts_with("-flto="));
    last.is_some_and(|flag| flag.as_str() != "-fno-lto")
}

/// The symbols that place picolibc's linker script: code in the first memory, and data in the largest other one.
fn layout(memories: &[Range<u64>]) -> Result<[(&'static str, u64); 5]> {
    let size = |range: &Range<u64>| range.end - range.start;
    let (first, others) = memories.split_first().context("the machine has no memory; describe it in board.ram")?;
    let (code, data) = match others.iter().max_by_key(|range| size(range)) {
        Some(largest) if size(first) < 2 * MAX_CODE || size(largest) >= size(first) => (first.clone(), largest.clone()),
        _ => {
            let border = first.start + (size(first) / 2).min(MAX_CODE);
            (first.start..border, border..first.end)
        }
    };
    Ok([
        ("__flash", code.start),
        ("__flash_size", size(&code)),
        ("__ram", data.start),
        ("__ram_size", size(&data)),
        ("__stack_size", (size(&data) / 8).min(MAX_STACK)),
    ])
}

/// The value of `-march` for RISC-V, less the extensions with long names.
struct Architecture {
    is_64: bool,
    letters: String,
}

impl Architecture {
    fn parse(text: &str) -> Self {
        let short = text.get(4..).unwrap_or_default().split(['z', 'x', 's']).next().unwrap_or_default();
        let short = short.replace('g', "imafd");
        let letters = "iemafdc".chars().filter(|&letter| short.contains(letter)).collect();
        Self { is_64: text.starts_with("rv64"), letters }
    }

    fn abi(&self) -> String {
        let variant = ["d", "f", "e"].into_iter().find(|letter| self.letters.contains(letter)).unwrap_or_default();
        format!("{}{variant}", if self.is_64 { "lp64" } else { "ilp32" })
    }

    /// GCC 12 picks its libraries by this text. It finds none if there is a long name, and for `ima` without `c` it
    /// prefers atomics to the multiplier.
    fn of_library(&self) -> String {
        let letters = if self.letters.contains('c') { self.letters.clone() } else { self.letters.replace("ma", "m") };
        format!("rv{}{letters}", if self.is_64 { 64 } else { 32 })
    }
}
