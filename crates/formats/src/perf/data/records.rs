//! Finds the records that matter, and puts them in order of time. perf writes one CPU's buffer after another.

use super::cursor::Cursor;
use super::header::Header;
use crate::error::{Cause, Fault};
use crate::unpack::unpacked_size;

// The kernel's records.
pub const MMAP: u32 = 1;
const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
pub const KSYMBOL: u32 = 17;
// perf's own.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const AUXTRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;
/// Far above the highest in use.
const IMPOSSIBLE: u32 = 256;

const HEADER_BYTES: u16 = 8;
/// In `misc`: the samples were dropped because `--filter` said so.
const IS_FILTERED: u16 = 1 << 15;

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub event: u16,
    pub time: u64,
    pub body: Cursor<'a>,
}

#[derive(Default)]
pub struct Records<'a> {
    pub list: Vec<Record<'a>>,
    pub has_untimed_samples: bool,
    pub has_hardware_trace: bool,
    /// Records that overflowed a buffer, and samples that were dropped for any reason. They may be the same ones.
    pub lost: [u64; 2],
    /// Samples whose id belongs to no event.
    pub strays: u64,
}

impl<'a> Records<'a> {
    /// Takes all of `data`, and returns what its compressed records unpack to.
    pub fn scan(&mut self, header: &mut Header, mut data: Cursor<'a>) -> Result<Vec<u8>, Fault> {
        let (mut packed, mut packed_at) = (Vec::new(), None);
        while !data.is_empty() {
            let start = data;
            let mut record = match next(&mut data) {
                Err(_) if header.is_unfinished => break,
                record => record?,
            };
            match record.kind {
                COMPRESSED | COMPRESSED2 => {
                    let size =
                        if record.kind == COMPRESSED { record.body.rest().len() as u64 } else { record.body.u64()? };
                    packed.extend_from_slice(record.body.bytes(size)?);
                    packed_at.get_or_insert(start);
                }
                TRACING_DATA => drop(data.take("tracing data", record.body.u32()?.into())?),
                AUXTRACE => {
                    self.has_hardware_trace = true;
                    data.take("a hardware trace", record.body.u64()?)?;
                }
                _ => self.take(header, record)?,
            }
        }
        packed_at.map_or(Ok(Vec::new()), |start| unpack(&packed).map_err(|cause| start.fault(cause)))
    }

    fn take(&mut self, header: &mut Header, mut record: Record<'a>) -> Result<(), Fault> {
        let mut body = record.body;
        match record.kind {
            ATTR => {
                let size = body.after(4)?.u32()?;
                header.add_event(body.take("an event", size.into())?, body)?;
            }
            FEATURE => header.add_feature(body.u64()?, body)?,
            BUILD_ID => header.add_build_id(record.misc, body)?,
            EVENT_UPDATE => {
                const NAME: u64 = 2;
                if let (NAME, id) = (body.u64()?, body.u64()?) {
                    header.name_event(id, String::from_utf8_lossy(body.name()).into_owned());
                }
            }
            LOST => self.lost[0] = self.lost[0].saturating_add(body.after(8)?.u64()?),
            LOST_SAMPLES if record.misc & IS_FILTERED != 0 => {}
            LOST_SAMPLES => self.lost[1] = self.lost[1].saturating_add(body.u64()?),
            SAMPLE | MMAP | MMAP2 | COMM | FORK | KSYMBOL => {
                let Some(first) = header.events.first() else {
                    return Err(body.malformed("a record comes before any event is described".to_owned()));
                };
                let time = if record.kind == SAMPLE {
                    let Some(event) = header.event(first.id_of_sample(body)) else {
                        self.strays += 1;
                        return Ok(());
                    };
                    record.event = event;
                    let time = header.events[usize::from(event)].time_of_sample(body);
                    self.has_untimed_samples |= time.is_none();
                    time
                } else {
                    let event = header.event(first.id_of_record(body)).unwrap_or(0);
                    header.events[usize::from(event)].time_of_record(body)
                };
                // One without a time stays behind the one before it.
                record.time = time.unwrap_or_else(|| self.list.last().map_or(0, |previous| previous.time));
                self.list.push(record);
            }
            _ => {}
        }
        Ok(())
    }
}

fn next<'a>(data: &mut Cursor<'a>) -> Result<Record<'a>, Fault> {
    let mut fields = { *data }.take("a record", HEADER_BYTES.into())?;
    let (kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
    if size < HEADER_BYTES || kind == 0 || kind >= IMPOSSIBLE {
        return Err(data.malformed(format!("a record is said to have type {kind} and {size} bytes")));
    }
    let body = data.take("a record", size.into())?.after(HEADER_BYTES.into())?;
    Ok(Record { kind, misc, event: 0, time: 0, body })
}

/// The compressed records are pieces of one Zstandard stream, which perf flushes but never ends.
fn unpack(packed: &[u8]) -> Result<Vec<u8>, Cause> {
    let decoder = || zstd::Decoder::with_buffer(packed);
    let mut unpacked = vec![0; unpacked_size(decoder()?, true)?];
    std::io::Read::read_exact(&mut decoder()?, &mut unpacked)?;
    Ok(unpacked)
}
