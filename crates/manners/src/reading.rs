//! Files that people write, and that are read whole.

use std::io::{self, Read};

const MOST_BYTES: u64 = 16 << 20;

/// Text in UTF-8. A trace or a device that was named by mistake is refused before it fills memory.
pub fn read_settings(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        let reason = format!("it is over {} MiB, so it must be the wrong file", MOST_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
    }
    io::read_to_string(bytes.as_slice())
}
