//! `perf.data`, as a file, a pipe or a directory, from a machine of either byte order.

mod cursor;
mod event;
mod header;
mod modules;
mod records;
mod replay;
mod tasks;

use std::path::{Path, PathBuf};

use whyslow_profile::Profile;

use self::cursor::Cursor;
use self::header::Header;
use self::records::Records;
use self::replay::Replay;
use super::recording::Recording;
use crate::binaries::Binaries;
use crate::error::{Cause, Fault, Position};

const MAGIC: &[u8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";

pub fn is_data(head: &[u8]) -> bool {
    head.starts_with(MAGIC) || head.starts_with(BIG_ENDIAN_MAGIC)
}

/// If `path` is the directory that `perf record --threads` or `--kcore` writes: its header's file, then the others.
pub fn directory_parts(path: &Path) -> Option<Vec<PathBuf>> {
    let names = std::iter::once("data".to_owned()).chain((0..).map(|number| format!("data.{number}")));
    let parts: Vec<_> = names.map(|name| path.join(name)).take_while(|part| part.is_file()).collect();
    Some(parts).filter(|parts| !parts.is_empty())
}

/// `others` are the files of a directory that hold only records.
pub fn read_data(file: &[u8], others: &[&[u8]], binaries: Binaries) -> Result<Profile, Fault> {
    if !is_data(file) {
        return Err(Cause::Malformed("the magic number is missing".to_owned()).at(Position::Byte(0)));
    }
    let (is_big_endian, end) = (file.starts_with(BIG_ENDIAN_MAGIC), Position::Byte(file.len()));
    let (mut header, data) = Header::read(Cursor::new(file, is_big_endian))?;
    let mut unpacked = Vec::new();
    let mut records = Records::default();
    for data in std::iter::once(data).chain(others.iter().map(|other| Cursor::new(other, is_big_endian))) {
        unpacked.push(records.scan(&mut header, data)?);
    }
    for data in &unpacked {
        // Nothing is compressed twice.
        records.scan(&mut header, Cursor::unpacked(data, is_big_endian))?;
    }
    if header.events.is_empty() {
        return Err(Cause::Truncated("no event has been described".to_owned()).at(end));
    } else if header.is_of_directory && others.is_empty() {
        return Err(Cause::Unusable("its samples are in the files beside it; name their directory").at(Position::End));
    }
    records.list.sort_by_key(|record| record.time);

    let sizes = others.iter().map(|other| other.len()).chain(unpacked.iter().map(Vec::len));
    let bytes = (file.len() + sizes.sum::<usize>()) as u64;
    let mut recording = describe(&header, &records);
    recording.tree.bound(bytes, 1).map_err(|cause| cause.at(end))?;
    Replay::new(&header, &mut recording, binaries, bytes).play(&records.list)?;
    drop(records);
    recording.finish(bytes).map_err(|cause| cause.at(end))
}

/// A recording with no samples yet.
fn describe(header: &Header, records: &Records) -> Recording {
    let mut recording = Recording::new("perf.data");
    recording.events = header.events.iter().map(|event| event.name.clone()).collect();
    recording.arguments.clone_from(&header.arguments);
    recording.is_untimed = records.has_untimed_samples;
    recording.lost = records.lost[0].max(records.lost[1]);
    for (label, value) in [
        ("host", &header.host),
        ("kernel", &header.kernel),
        ("architecture", &header.architecture),
        ("CPU", &header.cpu),
    ] {
        recording.tree.fact(label, value);
    }
    let warnings = &mut recording.tree.run.warnings;
    if header.is_unfinished {
        warnings.push("perf did not finish this file, so its last samples and its build ids are missing".to_owned());
    }
    if records.has_hardware_trace {
        warnings.push("its hardware trace is not decoded; read the text of `perf script --itrace=i`".to_owned());
    }
    if records.strays > 0 {
        warnings.push(format!("samples of events that it does not describe were left out: {}", records.strays));
    }
    recording
}
