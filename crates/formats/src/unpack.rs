//! Measures compressed data before any memory is spent on it.

use std::io::{self, ErrorKind, Read};

use crate::error::Cause;
use crate::limits;

/// Runs `decoder` to its end or the limit. A stream that just stops is an error unless it `may_be_open`.
pub fn unpacked_size(decoder: impl Read, may_be_open: bool) -> Result<usize, Cause> {
    let mut limited = decoder.take(limits::UNPACKED_BYTES + 1);
    match io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut limited), &mut io::sink()) {
        _ if limited.limit() == 0 => Err(Cause::UnpackedSize),
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(Cause::Malformed(error.to_string())),
        Err(_) if !may_be_open => Err(Cause::Truncated("the compressed stream has no end".to_owned())),
        _ => Ok((limits::UNPACKED_BYTES + 1 - limited.limit()) as usize),
    }
}
