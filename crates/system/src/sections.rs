//! Checks that each section `.NAME` fits its memory, and that the programs agree on what lies in it.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::description::Memory;

#[derive(PartialEq, Eq)]
struct Variable {
    name: String,
    range: Range<u64>,
}

/// What one program has in one memory.
struct Section {
    program: String,
    memory: usize,
    variables: Vec<Variable>,
}

#[derive(Default)]
pub struct Sections(Vec<Section>);

impl Sections {
    pub fn add(&mut self, program: &str, path: &Path, memories: &[Memory]) -> Result<()> {
        let cannot = || format!("cannot read {}", path.display());
        let bytes = fs::read(path).with_context(cannot)?;
        let file = object::File::parse(bytes.as_slice()).with_context(cannot)?;
        for (index, memory) in memories.iter().enumerate() {
            let (name, Some(range)) = (&memory.name, &memory.range) else { continue };
            let found = file.section_by_name(&format!(".{name}"));
            let Some(section) = found.filter(|it| range.contains(&it.address())) else { continue };
            let needed = (section.address() - range.start).saturating_add(section.size());
            ensure!(
                needed <= range.end - range.start,
                "its section `.{name}` needs {needed} bytes, and memory `{name}` has {}; raise `memories.{name}.size`",
                range.end - range.start
            );
            let mut variables = Vec::new();
            for symbol in file.symbols() {
                if symbol.section_index() == Some(section.index()) && symbol.kind() == SymbolKind::Data {
                    let range = symbol.address()..symbol.address().saturating_add(symbol.size());
                    variables.push(Variable { name: symbol.name().unwrap_or_default().to_owned(), range });
                }
            }
            variables.retain(|variable| !variable.range.is_empty());
            for earlier in self.0.iter().filter(|earlier| earlier.memory == index) {
                if let Some((ours, theirs)) = clash(&variables, &earlier.variables) {
                    bail!(
                        "in memory `{name}` it has `{}` at {:#x?}, but program `{}` has `{}` at {:#x?}; each is linked \
                         alone, so put all of `.{name}` in one struct, in a header that both include",
                        ours.name,
                        ours.range,
                        earlier.program,
                        theirs.name,
                        theirs.range
                    );
                }
            }
            self.0.push(Section { program: program.to_owned(), memory: index, variables });
        }
        Ok(())
    }
}

/// Two variables that have the same name or overlap, and yet are not the same.
fn clash<'a>(ours: &'a [Variable], theirs: &'a [Variable]) -> Option<(&'a Variable, &'a Variable)> {
    let only_theirs: Vec<&Variable> = theirs.iter().filter(|&it| !ours.contains(it)).collect();
    for a in ours.iter().filter(|&it| !theirs.contains(it)) {
        for &b in &only_theirs {
            if a.name == b.name || (a.range.start < b.range.end && b.range.start < a.range.end) {
                return Some((a, b));
            }
        }
    }
    None
}
