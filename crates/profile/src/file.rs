//! The container: a magic number, a version, and one gzip stream that holds the message of `schema`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use prost::Message;

use crate::{Defect, Error, Profile, schema};

const MAGIC: &[u8; 8] = b"WHYSLOW\0";
pub(crate) const VERSION: u32 = 1;
/// The limit on the uncompressed message, which allows some 30 million nodes of ten metrics.
pub(crate) const MAX_BYTES: usize = 512 << 20;

impl Profile {
    /// Writes the profile under a temporary name and renames it, so `path` never holds half of one.
    /// A device, a pipe or a link, such as `/dev/null` or `/dev/stdout`, is written in place.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let message = schema::encode(self);
        if message.len() > MAX_BYTES {
            return Err(Error::TooLarge { path: path.to_owned() });
        }
        whyslow_manners::replace_whole(path, |out| write_container(&message, out))
            .map_err(|cause| Error::Write { path: path.to_owned(), cause })
    }

    /// As [`Self::save`], to any writer.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let message = Some(schema::encode(self)).filter(|message| message.len() <= MAX_BYTES);
        write_container(&message.ok_or(io::ErrorKind::FileTooLarge)?, out)
    }

    /// Reads a profile and checks every cross-reference in it.
    pub fn load(path: &Path) -> Result<Profile, Error> {
        match File::open(path) {
            Ok(file) => Self::read(path, BufReader::new(file)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::Missing { path: path.to_owned() }),
            Err(cause) => Err(Error::Read { path: path.to_owned(), cause }),
        }
    }

    /// As [`Self::load`], from a stream that errors call `path`.
    pub fn read(path: &Path, reader: impl BufRead) -> Result<Profile, Error> {
        let message = read_container(path, reader, MAX_BYTES)?;
        let decoded = schema::Profile::decode(message.as_slice()).map_err(Defect::from);
        drop(message);
        decoded.and_then(schema::unpack).map_err(|defect| Error::Damaged { path: path.to_owned(), defect })
    }
}

fn write_container(message: &[u8], mut out: impl Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&VERSION.to_le_bytes())?;
    let mut encoder = GzEncoder::new(out, Compression::fast());
    encoder.write_all(message)?;
    encoder.finish().map(drop)
}

fn read_container(path: &Path, mut reader: impl BufRead, limit: usize) -> Result<Vec<u8>, Error> {
    let path = path.to_owned();
    let (mut magic, mut version) = ([0; 8], [0; 4]);
    match reader.read_exact(&mut magic).and_then(|()| reader.read_exact(&mut version)) {
        Ok(()) if &magic == MAGIC => {}
        Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => return Err(Error::Read { path, cause }),
        Err(cause) if &magic == MAGIC => return Err(Error::Damaged { path, defect: Defect::Compression(cause) }),
        _ => return Err(Error::NotAProfile { path }),
    }
    let version = u32::from_le_bytes(version);
    if version != VERSION {
        return Err(Error::Version { path, version });
    }
    let mut message = Vec::new();
    match GzDecoder::new(reader).take(limit as u64 + 1).read_to_end(&mut message) {
        Ok(length) if length > limit => Err(Error::TooLarge { path }),
        Ok(_) => Ok(message),
        Err(cause) => Err(Error::Damaged { path, defect: Defect::Compression(cause) }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacking_stops_at_the_limit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("large");
        write_container(&[0; 1000], File::create(&path).unwrap()).unwrap();
        let read = |limit| read_container(&path, std::fs::read(&path).unwrap().as_slice(), limit);
        assert_eq!(read(1000).unwrap().len(), 1000);
        assert!(matches!(read(999), Err(Error::TooLarge { .. })));
    }
}
