//! The one way in: from a file, a pipe or memory, gzipped or not, to the reader of its format.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use memmap2::Mmap;
use whyslow_profile::Profile;

use crate::binaries::Binaries;
use crate::error::{Error, Kind, Position};
use crate::labelled::Labelled;
use crate::recognise::{Format, GZIP, HEAD_BYTES, decoded, recognise};
use crate::unpack::unpacked_size;
use crate::{callgrind, folded, perf, pprof};

/// Reads a profile in any format that whyslow knows. `-` is standard input, and a folder is the sum of its profiles.
///
/// Addresses without names are looked up in this computer's binaries, where their build ids match.
pub fn load(path: &Path) -> Result<Profile, Error> {
    open(path, false).map(|read| read.profile)
}

/// As [`load`], keeping the labels and the time of a format that has them.
pub fn load_labelled(path: &Path) -> Result<Labelled, Error> {
    open(path, true)
}

fn open(path: &Path, keeps_labels: bool) -> Result<Labelled, Error> {
    let input = Input { name: path, binaries: Binaries::local(), keeps_labels };
    if path == Path::new("-") {
        return Input { name: Path::new("standard input"), ..input }.read(io::stdin().lock(), None);
    }
    let file = File::open(path).map_err(|cause| input.unreadable(cause))?;
    if let Some(parts) = perf::directory_parts(path) {
        let parts: io::Result<Vec<_>> = parts.iter().map(|part| map(&File::open(part)?)).collect();
        let parts = parts.map_err(|cause| input.unreadable(cause))?;
        let parts: Vec<&[u8]> = parts.iter().map(AsRef::as_ref).collect();
        let read = perf::read_data(parts[0], &parts[1..], input.binaries).map(Labelled::from);
        return read.map_err(|fault| Kind::Faulty { name: name_of(path), format: Format::PerfData, fault }.into());
    }
    if path.is_dir()
        && let Some(profile) = crate::folder::read(path)?
    {
        return Ok(profile.into());
    }
    let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
    input.read(&file, is_regular.then(|| map(&file).ok()).flatten().as_deref())
}

/// As [`load`], from memory. It opens no file, so it suits profiles from other people. Errors call the bytes `name`.
pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Profile, Error> {
    let input = Input { name: Path::new(name), binaries: Binaries::none(), keeps_labels: false };
    input.read(bytes, Some(bytes)).map(|read| read.profile)
}

fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only. Like perf itself, we rely on nobody rewriting a recording while it is read.
    unsafe { Mmap::map(file) }
}

fn name_of(path: &Path) -> String {
    path.display().to_string()
}

struct Input<'a> {
    name: &'a Path,
    binaries: Binaries,
    keeps_labels: bool,
}

impl Input<'_> {
    /// `whole` is all that `reader` will give, if that is at hand.
    fn read(self, mut reader: impl Read, whole: Option<&[u8]>) -> Result<Labelled, Error> {
        let head = head_of(&mut reader).map_err(|cause| self.unreadable(cause))?;
        let mut reader = head.as_slice().chain(reader);
        if !head.starts_with(GZIP) {
            let format = self.format(&head)?;
            return self.parse(format, &mut reader, whole);
        }
        let packed = self.all_of(&mut reader, whole)?;
        // A foreign file is refused before it is unpacked, and a damaged stream before it can confuse a parser.
        let format = head_of(MultiGzDecoder::new(&*packed)).map(|head| self.format(&head));
        if let Ok(Err(foreign)) = format {
            return Err(foreign);
        }
        let mut rest = &*packed;
        if let Err(cause) = unpacked_size(MultiGzDecoder::new(&mut rest), false) {
            let fault = cause.at(Position::Byte(packed.len() - rest.len()));
            return Err(Kind::Gzip { name: name_of(self.name), fault }.into());
        }
        let format = format.map_err(|cause| self.unreadable(cause))??;
        self.parse(format, &mut MultiGzDecoder::new(&*packed), None)
    }

    fn format(&self, head: &[u8]) -> Result<Format, Error> {
        recognise(head).map_err(|reason| Kind::Foreign { name: name_of(self.name), reason }.into())
    }

    fn parse(self, format: Format, reader: &mut dyn Read, whole: Option<&[u8]>) -> Result<Labelled, Error> {
        let faulty = |fault| Kind::Faulty { name: name_of(self.name), format, fault }.into();
        let parsed = match format {
            Format::Whyslow => return Ok(Profile::read(self.name, BufReader::new(reader))?.into()),
            Format::Pprof => {
                let options = pprof::Options { keeps_labels: self.keeps_labels, most_frames: usize::MAX };
                return pprof::read(&self.all_of(reader, whole)?, self.binaries, options).map_err(faulty);
            }
            Format::PerfData => perf::read_data(&self.all_of(reader, whole)?, &[], self.binaries),
            Format::PerfScript { is_timed } => perf::read_script(decoded(reader), is_timed),
            Format::Folded(counts) => folded::read(decoded(reader), counts, usize::MAX),
            Format::Callgrind => callgrind::read(decoded(reader)),
        };
        parsed.map(Labelled::from).map_err(faulty)
    }

    fn all_of<'a>(&self, reader: &mut dyn Read, whole: Option<&'a [u8]>) -> Result<Cow<'a, [u8]>, Error> {
        let mut bytes = Vec::new();
        if whole.is_none() {
            reader.read_to_end(&mut bytes).map_err(|cause| self.unreadable(cause))?;
        }
        Ok(whole.map_or(bytes.into(), Cow::from))
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        let path = self.name.to_owned();
        match cause.kind() {
            ErrorKind::NotFound => whyslow_profile::Error::Missing { path }.into(),
            _ => whyslow_profile::Error::Read { path, cause }.into(),
        }
    }
}

fn head_of(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}
