//! What a recording says of itself: in sections of the file, or when it was piped, in records.

use rustc_hash::FxHashMap;
use whyslow_symbols::hex;

use super::cursor::Cursor;
use super::event::Event;
use super::tasks::{KERNEL_MODE, MODE};
use crate::error::{Cause, Fault};
use crate::limits;
use crate::native::KERNEL;

const PIPE_HEADER_BYTES: u64 = 16;

// The features that are used.
const BUILD_IDS: u64 = 2;
const HOST: u64 = 3;
const RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;
const CPU: u64 = 8;
const ARGUMENTS: u64 = 11;
const EVENT_NAMES: u64 = 12;
const DIRECTORY: u64 = 24;

#[derive(Default)]
pub struct Header {
    pub events: Vec<Event>,
    event_ids: FxHashMap<u64, u16>,
    /// In hexadecimal, by path.
    pub build_ids: FxHashMap<Vec<u8>, String>,
    pub host: String,
    pub kernel: String,
    pub architecture: String,
    pub cpu: String,
    pub arguments: Vec<String>,
    /// Its samples are in the files beside it.
    pub is_of_directory: bool,
    /// perf did not live to write the size of the data or the features.
    pub is_unfinished: bool,
}

impl Header {
    /// Also gives the records.
    pub fn read(file: Cursor<'_>) -> Result<(Self, Cursor<'_>), Fault> {
        let (mut header, mut fields) = (Self::default(), file.after(8)?);
        let size = fields.u64()?;
        if size == PIPE_HEADER_BYTES {
            return Ok((header, fields));
        }
        let attr_size = fields.u64()?;
        if attr_size < 64 {
            return Err(file.after(16)?.malformed(format!("events are said to take {attr_size} bytes each")));
        }
        let mut attrs = fields.section("the list of events", file)?;
        while !attrs.is_empty() {
            let attr = attrs.take("an event", attr_size - 16)?;
            let ids = attrs.section("an event's ids", file)?;
            header.add_event(attr, ids)?;
        }
        let (offset, length) = (fields.after(0)?.u64()?, fields.after(8)?.u64()?);
        let records = fields.section("the data section", file)?;
        if length == 0 {
            header.is_unfinished = true;
            return Ok((header, file.after(offset)?));
        }
        let mut features = fields.after(16)?.u64()?;
        // A 32-bit machine writes the bitmap in words of that size. Every perf writes the host's name.
        if file.is_big_endian() && features >> HOST & 1 == 0 {
            features = features.rotate_left(32);
        }
        let mut sections = file.after(offset.saturating_add(length))?;
        for feature in (0..64).filter(|feature| features >> feature & 1 != 0) {
            header.add_feature(feature, sections.section("a section of the header", file)?)?;
        }
        Ok((header, records))
    }

    pub fn add_event(&mut self, attr: Cursor, ids: Cursor) -> Result<(), Fault> {
        if self.events.len() == limits::EVENTS {
            return Err(attr.fault(Cause::Events));
        }
        for id in ids.numbers() {
            if self.event_ids.insert(id, self.events.len() as u16).is_some() && id != 0 {
                return Err(ids.malformed(format!("the event id {id} is given twice")));
            }
        }
        self.events.push(Event::read(attr)?);
        Ok(())
    }

    /// The event with this id. Without an id it is the first.
    pub fn event(&self, id: Option<u64>) -> Option<u16> {
        id.filter(|&id| id != 0 && self.events.len() > 1).map_or(Some(0), |id| self.event_ids.get(&id).copied())
    }

    pub fn name_event(&mut self, id: u64, name: String) {
        if let Some(event) = self.event(Some(id)).and_then(|event| self.events.get_mut(usize::from(event))) {
            event.name = name;
        }
    }

    pub fn add_feature(&mut self, feature: u64, mut body: Cursor) -> Result<(), Fault> {
        match feature {
            BUILD_IDS => {
                while !body.is_empty() {
                    let (misc, size) = (body.after(4)?.u16()?, body.after(6)?.u16()?);
                    self.add_build_id(misc, body.take("a build id", size.into())?.after(8)?)?;
                }
            }
            // A section may be empty where perf could not find something out.
            _ if body.is_empty() => {}
            HOST => self.host = body.string()?,
            RELEASE => self.kernel = body.string()?,
            ARCHITECTURE => self.architecture = body.string()?,
            CPU => self.cpu = body.string()?,
            ARGUMENTS => self.arguments = (0..body.u32()?).map(|_| body.string()).collect::<Result<_, _>>()?,
            EVENT_NAMES => {
                let (count, attr_size) = (body.u32()?, body.u32()?);
                for index in 0..count as usize {
                    body.take("an event", attr_size.into())?;
                    let (ids, name) = (body.u32()?, body.string()?);
                    body.array("an event's ids", ids.into(), 8)?;
                    if let Some(event) = self.events.get_mut(index).filter(|_| !name.is_empty()) {
                        event.name = name;
                    }
                }
            }
            DIRECTORY => self.is_of_directory = true,
            _ => {}
        }
        Ok(())
    }

    pub fn add_build_id(&mut self, misc: u16, record: Cursor) -> Result<(), Fault> {
        const HAS_SIZE: u16 = 1 << 15;
        let mut record = record.after(4)?;
        let field = record.bytes(24)?;
        let mut id = &field[..if misc & HAS_SIZE == 0 { 20 } else { usize::from(field[20]).min(20) }];
        while let Some(unpadded) = id.strip_suffix(&[0; 4]).filter(|_| misc & HAS_SIZE == 0) {
            id = unpadded;
        }
        // Where perf has found a vmlinux, the kernel goes by that file's path.
        let is_kernel = misc & MODE == KERNEL_MODE && !is_kernel_module(record.name());
        self.build_ids.insert(if is_kernel { KERNEL.as_bytes() } else { record.name() }.to_vec(), hex(id));
        Ok(())
    }
}

/// `[ext4]`, or the path of `ext4.ko` or `ext4.ko.xz`. BPF programs have no build ids.
fn is_kernel_module(path: &[u8]) -> bool {
    path.starts_with(b"[") || path.rsplit(|&byte| byte == b'.').take(2).any(|extension| extension == b"ko")
}
