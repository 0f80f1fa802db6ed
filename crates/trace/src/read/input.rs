//! The bytes of a file or pipe, decompressed, a buffer at a time.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Small enough to stay in the second-level cache between the kernel's copy and the parser.
const READ_BYTES: usize = 128 << 10;
const CACHE_LINE: usize = 64;
const INTERRUPT_POLL_MILLISECONDS: i32 = 100;
/// The largest window that `zstd --long` uses.
const ZSTD_WINDOW_LOG: u32 = 31;

/// Is this the name of standard input?
pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What messages call a file.
pub(super) fn name_of(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

pub(super) struct Input {
    source: Box<dyn Read>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Of `start` in the whole input.
    position: u64,
    has_ended: bool,
    interrupt: Arc<AtomicBool>,
    compression: Option<&'static str>,
    plain_file: Option<PathBuf>,
    /// Why the input ended early.
    pub failure: Option<String>,
}

impl Input {
    pub fn open(path: &Path, interrupt: &Arc<AtomicBool>) -> io::Result<Self> {
        let file = if is_stdin(path) {
            File::from(io::stdin().as_fd().try_clone_to_owned()?)
        } else {
            // Opening a named pipe would otherwise wait for its writer, deaf to Ctrl-C.
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?
        };
        let is_regular = file.metadata()?.is_file();
        let mut raw: Box<dyn Read> =
            if is_regular { Box::new(file) } else { Box::new(Pipe { file, interrupt: interrupt.clone() }) };
        let mut magic = Vec::new();
        raw.by_ref().take(6).read_to_end(&mut magic)?;
        let (compression, bytes) = decompress(&magic, Cursor::new(magic.clone()).chain(raw))?;
        Ok(Self {
            source: Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)),
            buffer: Vec::new(),
            start: 0,
            end: 0,
            position: 0,
            has_ended: false,
            interrupt: interrupt.clone(),
            compression,
            plain_file: (is_regular && compression.is_none() && !is_stdin(path)).then(|| path.to_owned()),
            failure: None,
        })
    }

    /// What has been read and not yet consumed.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
        self.position += count as u64;
    }

    /// How much has been consumed.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// There is nothing beyond [`Self::buffered`].
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
    }

    /// The path, if these are simply the bytes of a file.
    pub fn plain_file(&self) -> Option<&Path> {
        self.plain_file.as_deref()
    }

    /// Adds to [`Self::buffered`], or returns false at the end. An error ends the input too, and sets `failure`.
    pub fn fill(&mut self) -> bool {
        let kept = self.end - self.start;
        if self.buffer.len() < CACHE_LINE + kept + READ_BYTES {
            self.buffer.resize(CACHE_LINE + kept + READ_BYTES, 0);
        }
        // The kernel copies twice as fast if a byte has the same place in a cache line on both sides.
        let start = (self.position as usize).wrapping_sub(self.buffer.as_ptr().addr()) % CACHE_LINE;
        if start != self.start {
            self.buffer.copy_within(self.start..self.end, start);
            (self.start, self.end) = (start, start + kept);
        }
        let room = self.end..self.end + READ_BYTES;
        while !self.has_ended && !self.is_interrupted() {
            match self.source.read(&mut self.buffer[room.clone()]) {
                Ok(0) => break,
                Ok(count) => {
                    self.end += count;
                    return true;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) if self.is_interrupted() => break,
                Err(error) => {
                    self.failure = Some(match self.compression {
                        Some(name) => format!("its {name} stream is cut off or damaged ({error})"),
                        None => format!("reading it failed ({error})"),
                    });
                    break;
                }
            }
        }
        self.has_ended = true;
        false
    }

    /// Reads until [`Self::buffered`] has `count`, or returns false at the end.
    pub fn fill_to(&mut self, count: usize) -> bool {
        while self.buffered().len() < count && self.fill() {}
        self.buffered().len() >= count
    }
}

impl Read for Input {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        self.fill_to(1);
        let count = self.buffered().read(target)?;
        self.consume(count);
        Ok(count)
    }
}

fn decompress(magic: &[u8], raw: impl Read + 'static) -> io::Result<(Option<&'static str>, Box<dyn Read>)> {
    let buffered = |raw| BufReader::with_capacity(READ_BYTES, raw);
    Ok(match magic {
        [0x1f, 0x8b, 8, ..] => (Some("gzip"), Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw)))),
        b"\xfd7zXZ\0" => (Some("xz"), Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(buffered(raw)))),
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(buffered(raw))?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            (Some("zstd"), Box::new(decoder))
        }
        _ => (None, Box::new(raw)),
    })
}

/// A pipe or device that ends on an interrupt, even if its writer is silent.
struct Pipe {
    file: File,
    interrupt: Arc<AtomicBool>,
}

impl Read for Pipe {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        while !self.interrupt.load(Ordering::Relaxed) {
            let mut wanted = libc::pollfd { fd: self.file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: `wanted` is the one entry that the count promises.
            if unsafe { libc::poll(&raw mut wanted, 1, INTERRUPT_POLL_MILLISECONDS) } > 0 {
                match self.file.read(target) {
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                    outcome => return outcome,
                }
            }
        }
        Ok(0)
    }
}
