//! Source lines, from a cubin's DWARF. `nvdisasm` would give them too, but not the names of inlined functions.

use gimli::{DebugLine, DebugLineOffset, EndianSlice, LineInstruction, LineRow, LittleEndian, Reader};
use rustc_hash::FxHashMap;

use crate::cubin::Cubin;

/// NVIDIA's extension of line programs: what follows is inlined at a row of this sequence, from a function in `.debug_str`.
const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// Mangled. Only an inlined one is named.
    pub function: String,
    pub file: String,
    pub line: u32,
}

struct Row {
    address: u64,
    position: Position,
    /// The row of the call that it was inlined at.
    host: Option<usize>,
}

/// The rows of some sections, each in the order of their addresses.
#[derive(Default)]
pub(crate) struct Lines(FxHashMap<usize, Vec<Row>>);

impl Lines {
    /// What cannot be read has no lines.
    pub fn read(cubin: &Cubin, wanted: &[usize]) -> Lines {
        let mut lines = Lines::default();
        _ = lines.add(cubin, wanted);
        lines
    }

    fn add(&mut self, cubin: &Cubin, wanted: &[usize]) -> Option<()> {
        let section = cubin.section(".debug_line")?;
        let names = cubin.section(".debug_str").map(|it| cubin.data(it)).unwrap_or_default();
        // Each sequence begins with an address that is relocated to its function.
        let mut starts: Vec<_> = cubin.relocations().filter(|it| it.section == section).collect();
        starts.sort_by_key(|it| it.offset);
        let mut starts = starts.iter().map(|it| &cubin.symbols[it.symbol]);
        let (data, mut at) = (cubin.data(section), 0);
        while at < data.len() {
            let mut program = DebugLine::new(data, LittleEndian).program(DebugLineOffset(at), 8, None, None).ok()?;
            let header = program.header().clone();
            // The header ends with where this program's names begin.
            let end = at + header.header_length() + 10;
            let first_name = u32::from_le_bytes(*data.get(..end)?.last_chunk()?) as usize;
            at += header.unit_length() + 4;
            let (mut row, mut instructions) = (LineRow::new(&header), header.instructions());
            let (mut rows, mut first_row, mut base, mut inlined) = (None, 0, 0, (None, String::new()));
            while let Some(instruction) = instructions.next_instruction(&header).ok()? {
                match instruction {
                    LineInstruction::SetAddress(_) => {
                        let symbol = starts.next()?;
                        rows = wanted.contains(&symbol.section).then(|| self.0.entry(symbol.section).or_default());
                        (first_row, base) = (rows.as_ref().map_or(0, |rows| rows.len()), symbol.value);
                        inlined = (None, String::new());
                    }
                    LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                        let (host, name) = (operands.read_uleb128().ok()?, operands.read_uleb128().ok()?);
                        let name = names.get(first_name.saturating_add(name as usize)..).unwrap_or_default();
                        let name = name.split(|&byte| byte == 0).next().filter(|_| host > 0).unwrap_or_default();
                        let host = (host as usize).checked_sub(1).and_then(|host| host.checked_add(first_row));
                        inlined = (host, String::from_utf8_lossy(name).into_owned());
                    }
                    _ => {}
                }
                if !row.execute(instruction, &mut program).ok()? {
                    continue;
                }
                if let Some(rows) = rows.as_mut().filter(|_| !row.end_sequence()) {
                    let line = row.line().map_or(0, |line| line.get() as u32);
                    let position =
                        Position { function: inlined.1.clone(), file: path(&header, &row).unwrap_or_default(), line };
                    let host = inlined.0.filter(|&host| host < rows.len());
                    rows.push(Row { address: base.wrapping_add(row.address()), position, host });
                }
                row.reset(&header);
            }
        }
        Some(())
    }

    /// For each of these addresses, its positions from the outermost inwards.
    pub fn at(&self, section: usize, addresses: impl Iterator<Item = u32>) -> Vec<Vec<Position>> {
        let rows = self.0.get(&section).map_or(&[][..], Vec::as_slice);
        let mut order: Vec<_> = (0..rows.len()).collect();
        order.sort_by_key(|&index| rows[index].address);
        let positions = |address: u32| {
            let last = order.partition_point(|&index| rows[index].address <= address.into()).checked_sub(1);
            let chain = std::iter::successors(last.map(|last| order[last]), |&index| rows[index].host);
            let mut positions: Vec<_> = chain.map(|index| rows[index].position.clone()).collect();
            positions.reverse();
            positions
        };
        addresses.map(positions).collect()
    }
}

fn path(header: &gimli::LineProgramHeader<EndianSlice<LittleEndian>>, row: &LineRow) -> Option<String> {
    let text = |value| match value {
        gimli::AttributeValue::String(text) => Some(EndianSlice::to_string_lossy(&text).into_owned()),
        _ => None,
    };
    let file = row.file(header)?;
    let folder = file.directory(header).and_then(text).unwrap_or_default();
    Some(std::path::Path::new(&folder).join(text(file.path_name())?).to_string_lossy().into_owned())
}
