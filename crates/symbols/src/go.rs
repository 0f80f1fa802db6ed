//! The function table of a Go program. Its runtime needs the table, so stripping leaves it in place.

use std::ffi::CStr;
use std::ops::Range;

use object::{File, Object, ObjectSection};

/// Of Go 1.18 and of Go 1.20, which agree in all that is read here.
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

pub(crate) fn functions<'data>(file: &File<'data>) -> Option<impl Iterator<Item = (Range<u64>, &'data str)>> {
    let section = file.section_by_name(".gopclntab").or_else(|| file.section_by_name(".data.rel.ro.gopclntab"))?;
    let table = section.data().ok()?;
    if !file.is_64() || !MAGIC_NUMBERS.contains(&u32_at(table, 0)?) {
        return None;
    }
    let header = |index: usize| Some(u64::from_le_bytes(*table.get(8 * index..)?.first_chunk()?));
    let part = |index| table.get(header(index)? as usize..);
    let (count, names, functions) = (header(1)? as usize, part(4)?, part(8)?);
    // The field is zero where it is left to a relocation.
    let text = header(3).filter(|&start| start != 0).or_else(|| Some(file.section_by_name(".text")?.address()))?;
    // Pairs of an entry point and the offset of a description, and then the end of the last function.
    let entry = move |index: usize| Some(text.wrapping_add(u32_at(functions, 8 * index)?.into()));
    Some((0..count).map_while(move |index| {
        let description = u32_at(functions, 8 * index + 4)? as usize;
        let name = CStr::from_bytes_until_nul(names.get(u32_at(functions, description + 4)? as usize..)?).ok()?;
        Some((entry(index)?..entry(index + 1)?, name.to_str().ok()?))
    }))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
