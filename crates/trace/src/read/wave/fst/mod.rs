//! GTKWave's FST waveforms, read a block at a time and only for the tapped signals.
//!
//! The crates that read FST panic on damaged files and unpack wrapped ones into memory, so this reads what it needs itself.

mod bytes;
mod changes;

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use self::bytes::{Bytes, inflate, unpack_lz4};
use super::sampler::Sampler;
use super::signals::{Hierarchy, Signals};
use crate::read::Problem;
use crate::read::input::Input;
use crate::read::output::Output;

const HEADER_START: [u8; 9] = [0, 0, 0, 0, 0, 0, 0, 1, 0x49];
/// A block's kind and its length, which counts itself.
const BLOCK_START: usize = 9;
const MAX_BLOCK_BYTES: u64 = 2 << 30;
const WRAPPER_START: usize = BLOCK_START + 8;

const CHANGES: u8 = 1;
const HIERARCHY_GZIP: u8 = 4;
const CHANGES_WITH_ALIASES: u8 = 5;
const HIERARCHY_LZ4: u8 = 6;
const HIERARCHY_LZ4_TWICE: u8 = 7;
const CHANGES_WITH_SHORT_ALIASES: u8 = 8;
const WRAPPER: u8 = 254;

pub(in crate::read) fn is_fst(sample: &[u8]) -> bool {
    sample.starts_with(&HEADER_START) || is_wrapped(sample)
}

fn is_wrapped(sample: &[u8]) -> bool {
    sample.first() == Some(&WRAPPER) && sample.get(WRAPPER_START..WRAPPER_START + 2) == Some(&[0x1f, 0x8b])
}

fn damaged(what: &str) -> Problem {
    Problem::Damaged(format!("{what} cannot be read; dump the waveform again"))
}

/// Returns false if it is no such waveform.
pub(in crate::read) fn read(input: &mut Input, signals: &Signals, output: &mut Output) -> Result<bool, Problem> {
    if !is_fst(input.buffered()) {
        return Ok(false);
    }
    let file = seekable(input)?;
    let (blocks, is_whole) = list_blocks(&file)?;
    let names =
        match blocks.iter().find(|block| matches!(block.kind, HIERARCHY_GZIP | HIERARCHY_LZ4 | HIERARCHY_LZ4_TWICE)) {
            Some(block) => {
                unpack_hierarchy(block.kind, &block.load(&file)?).ok_or_else(|| damaged("its list of signals"))?
            }
            None => {
                output.notes.warnings.push("it was never closed, so its last part is missing".to_owned());
                hierarchy_beside(input.plain_file())?
            }
        };
    let (hierarchy, widths) = parse_hierarchy(&names)?;
    let taps = hierarchy.taps(signals)?;
    drop((hierarchy, names));
    if taps.iter().any(|tap| widths.get(tap.id).is_none_or(|&width| width < tap.bits.end as usize)) {
        return Err(damaged("its list of signals"));
    }
    let mut sampler = Sampler::new("an FST waveform", &taps, signals, output);
    let handles: Vec<_> = taps.iter().map(|tap| tap.id).collect();
    let holds_changes =
        |block: &&Block| matches!(block.kind, CHANGES | CHANGES_WITH_ALIASES | CHANGES_WITH_SHORT_ALIASES);
    for (index, block) in blocks.iter().filter(holds_changes).enumerate() {
        let reader = changes::Reader { handles: &handles, widths: &widths, sampler: &mut sampler, output, input };
        if reader.read(&block.load(&file)?, block.kind == CHANGES_WITH_SHORT_ALIASES, index == 0).is_none() {
            input.failure = Some(format!("its block at byte {} is damaged", block.start));
        }
        if input.failure.is_some() || input.is_interrupted() {
            break;
        }
    }
    if !is_whole && output.notes.warnings.is_empty() {
        input.failure.get_or_insert_with(|| "its last block is cut off".to_owned());
    }
    sampler.finish(output).map(|()| true)
}

/// The names come last in the file, so a stream has to be stored first.
fn seekable(input: &mut Input) -> Result<File, Problem> {
    let is_wrapped = is_wrapped(input.buffered());
    if let Some(path) = input.plain_file().filter(|_| !is_wrapped) {
        return Ok(File::open(path)?);
    }
    let mut file = tempfile::tempfile()?;
    if is_wrapped {
        input.consume(WRAPPER_START);
        let mut unwrapped = BufReader::new(flate2::read::GzDecoder::new(input));
        io::copy(&mut unwrapped, &mut file)
            .map_err(|error| Problem::Damaged(format!("it cannot be unpacked ({error})")))?;
    } else {
        io::copy(input, &mut file)?;
    }
    Ok(file)
}

struct Block {
    kind: u8,
    /// Of what follows its kind and length.
    start: u64,
    length: u64,
}

impl Block {
    fn load(&self, file: &File) -> Result<Vec<u8>, Problem> {
        if self.length > MAX_BLOCK_BYTES {
            return Err(Problem::TooLarge("2 GiB for a block"));
        }
        let mut bytes = vec![0; self.length as usize];
        file.read_exact_at(&mut bytes, self.start)?;
        Ok(bytes)
    }
}

/// The whole blocks, and whether the file ends with the last of them.
fn list_blocks(mut file: &File) -> io::Result<(Vec<Block>, bool)> {
    let size = file.seek(SeekFrom::End(0))?;
    let (mut blocks, mut position) = (Vec::new(), 0);
    let mut start = [0; BLOCK_START];
    while file.read_exact_at(&mut start, position).is_ok() {
        let [kind, length @ ..] = start;
        let start = position + BLOCK_START as u64;
        let Some(length) = u64::from_be_bytes(length).checked_sub(8).filter(|&length| length <= size - start) else {
            break;
        };
        blocks.push(Block { kind, start, length });
        position = start + length;
    }
    Ok((blocks, position == size))
}

/// Until it closes the file, the writer keeps the names in another.
fn hierarchy_beside(path: Option<&Path>) -> Result<Vec<u8>, Problem> {
    let names = path.and_then(|path| fs::read(path.with_added_extension("hier")).ok());
    names.ok_or_else(|| {
        Problem::Damaged(
            "its list of signals, which comes last, is missing; let the simulator close it, or dump a VCD".to_owned(),
        )
    })
}

fn unpack_hierarchy(kind: u8, block: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Bytes(block);
    let length = bytes.big_endian()?;
    match kind {
        HIERARCHY_GZIP => inflate(flate2::bufread::GzDecoder::new(bytes.0), length),
        HIERARCHY_LZ4 => unpack_lz4(bytes.0, length),
        _ => {
            let halfway = bytes.varint()?;
            unpack_lz4(&unpack_lz4(bytes.0, halfway)?, length)
        }
    }
}

/// Signals are known by their handles, counted from 0. Also gives the size of each one's value.
fn parse_hierarchy(names: &[u8]) -> Result<(Hierarchy<usize>, Vec<usize>), Problem> {
    enum Entry<'a> {
        Scope(&'a [u8]),
        EndOfScope,
        Signal { name: &'a [u8], width: u32, alias: Option<usize> },
        Attribute,
    }
    fn entry<'a>(bytes: &mut Bytes<'a>) -> Option<Entry<'a>> {
        Some(match bytes.byte()? {
            254 => {
                let (_kind, name, _module) = (bytes.byte()?, bytes.text()?, bytes.text()?);
                Entry::Scope(name)
            }
            255 => Entry::EndOfScope,
            252 => {
                let (_kinds, _name, _argument) = (bytes.take(2)?, bytes.text()?, bytes.varint()?);
                Entry::Attribute
            }
            253 => Entry::Attribute,
            _ => {
                let (_direction, name, width) = (bytes.byte()?, bytes.text()?, bytes.varint()?.try_into().ok()?);
                Entry::Signal { name, width, alias: (bytes.varint()? as usize).checked_sub(1) }
            }
        })
    }
    let (mut bytes, mut hierarchy, mut widths) = (Bytes(names), Hierarchy::new(), Vec::new());
    while !bytes.0.is_empty() {
        match entry(&mut bytes).ok_or_else(|| damaged("its list of signals"))? {
            Entry::Scope(name) => hierarchy.enter(name)?,
            Entry::EndOfScope => hierarchy.leave(),
            Entry::Signal { name, width, alias } => {
                hierarchy.declare(name, alias.unwrap_or(widths.len()), width)?;
                widths.extend(alias.is_none().then_some(width as usize));
            }
            Entry::Attribute => {}
        }
    }
    Ok((hierarchy, widths))
}
