//! Fatbins: the containers in which nvcc embeds a source file's code, compiled for several architectures.

pub const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
pub const HEADER_BYTES: usize = 16;
const LEAST_ENTRY_HEADER_BYTES: usize = 64;
const PTX: u16 = 1;
const CUBIN: u16 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// `compute_90a`: runs on that architecture alone.
const ONE_ARCHITECTURE: u64 = 0x10_0000;
/// `compute_100f`: runs on later members of its major version.
const ONE_FAMILY: u64 = 0x20_0000;
const MOST_BYTES: u64 = 1 << 30;

const DAMAGED: &str = "its embedded GPU code is damaged, or comes from an unknown version of nvcc; rebuild it";
pub const NO_PTX_REMEDY: &str =
    "build it with `-arch=sm_90`, or add `-gencode arch=compute_90,code=compute_90` (or your own architecture)";

pub type Ptx<'a> = Entry<'a>;

/// Code for one architecture, perhaps compressed.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// 90 for `compute_90`.
    pub architecture: u32,
    flags: u64,
    stored: &'a [u8],
    plain_bytes: u64,
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], String> {
    bytes.get(offset..).and_then(|rest| rest.first_chunk()).copied().ok_or_else(|| DAMAGED.to_owned())
}

/// Splits off a header and the payload that follows it.
fn split(bytes: &[u8], header: usize, payload: u64) -> Result<(&[u8], &[u8]), String> {
    let parts = bytes.get(header..).and_then(|rest| rest.split_at_checked(payload.try_into().ok()?));
    parts.ok_or_else(|| DAMAGED.to_owned())
}

/// The size of the whole fatbin that starts with this header.
pub fn size(header: &[u8]) -> Result<usize, String> {
    let header_bytes = usize::from(u16::from_le_bytes(field(header, 6)?));
    let known = field(header, 0)? == MAGIC && header_bytes == HEADER_BYTES;
    let total = usize::from_le_bytes(field(header, 8)?).checked_add(header_bytes);
    total.filter(|_| known).ok_or_else(|| DAMAGED.to_owned())
}

/// The PTX entries of a fatbin, or of a section full of them.
pub fn ptx_entries(bytes: &[u8]) -> Result<Vec<Ptx<'_>>, String> {
    entries(bytes, PTX)
}

/// The machine code for exactly this architecture, if the fatbin has any.
pub fn cubin(bytes: &[u8], architecture: u32) -> Result<Option<Vec<u8>>, String> {
    let fitting = entries(bytes, CUBIN)?.into_iter().filter(|entry| entry.architecture == architecture);
    fitting.max_by_key(|entry| entry.flags & ONE_ARCHITECTURE).map(|entry| entry.bytes()).transpose()
}

fn entries(mut bytes: &[u8], kind: u16) -> Result<Vec<Entry<'_>>, String> {
    let mut found = Vec::new();
    // The linker pads between fatbins with zeros.
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        let fatbin = &bytes[start..];
        let mut entries;
        (entries, bytes) = split(fatbin, HEADER_BYTES, (size(fatbin)? - HEADER_BYTES) as u64)?;
        while !entries.is_empty() {
            let header = entries;
            let header_bytes = u32::from_le_bytes(field(header, 4)?) as usize;
            if header_bytes < LEAST_ENTRY_HEADER_BYTES {
                return Err(DAMAGED.into());
            }
            let mut stored;
            (stored, entries) = split(header, header_bytes, u64::from_le_bytes(field(header, 8)?))?;
            if u16::from_le_bytes(field(header, 0)?) != kind {
                continue;
            }
            let flags = u64::from_le_bytes(field(header, 40)?);
            if flags & (LZ4 | ZSTD) != 0 {
                stored = split(stored, 0, u32::from_le_bytes(field(header, 16)?).into())?.0;
            }
            let architecture = u32::from_le_bytes(field(header, 28)?);
            found.push(Entry { architecture, flags, stored, plain_bytes: u64::from_le_bytes(field(header, 56)?) });
        }
    }
    Ok(found)
}

/// The newest PTX that a device of this architecture can run.
pub fn choose<'a>(entries: &[Ptx<'a>], device: u32) -> Option<Ptx<'a>> {
    let runnable = entries.iter().filter(|ptx| ptx.runs_on(device));
    runnable.max_by_key(|ptx| (ptx.architecture, ptx.flags & ONE_ARCHITECTURE, ptx.flags & ONE_FAMILY)).copied()
}

impl Entry<'_> {
    fn runs_on(&self, device: u32) -> bool {
        self.architecture <= device
            && (self.flags & ONE_ARCHITECTURE == 0 || self.architecture == device)
            && (self.flags & ONE_FAMILY == 0 || self.architecture / 10 == device / 10)
    }

    pub fn text(&self) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end_matches('\0').to_owned())
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        if self.plain_bytes > MOST_BYTES {
            return Err("one of its source files has more than 1 GiB of code; split that file".into());
        }
        let bytes = match self.flags & (LZ4 | ZSTD) {
            0 => Some(self.stored.to_vec()),
            LZ4 => lz4_flex::decompress(self.stored, self.plain_bytes as usize).ok(),
            _ => zstd::bulk::decompress(self.stored, self.plain_bytes as usize).ok(),
        };
        bytes.ok_or_else(|| DAMAGED.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fatbin of uncompressed PTX entries, each with its architecture and flags.
    fn fatbin(entries: &[(u32, u64)]) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &[1, 0, 16, 0], &(entries.len() * 72).to_le_bytes()].concat();
        for (architecture, flags) in entries {
            let mut entry = [0; 72];
            (entry[0], entry[4], entry[8]) = (1, 64, 8);
            entry[28..32].copy_from_slice(&architecture.to_le_bytes());
            entry[40..48].copy_from_slice(&flags.to_le_bytes());
            bytes.extend(entry);
        }
        bytes
    }

    #[test]
    fn the_newest_ptx_that_runs_is_chosen() {
        let bytes = fatbin(&[(80, 0), (90, ONE_ARCHITECTURE), (100, ONE_FAMILY), (86, 0)]);
        let entries = ptx_entries(&bytes).unwrap();
        let chosen = [75, 80, 89, 90, 103, 120].map(|device| choose(&entries, device).map(|ptx| ptx.architecture));
        assert_eq!(chosen, [None, Some(80), Some(86), Some(90), Some(100), Some(86)]);
    }

    #[test]
    fn no_damage_causes_a_panic_or_a_hang() {
        let whole = fatbin(&[(80, LZ4), (90, ZSTD)]);
        for index in 1..whole.len() {
            assert!(ptx_entries(&whole[..index]).is_err());
            for byte in [0, 1, 0x80, 0xff] {
                let mut bytes = whole.clone();
                bytes[index] = byte;
                assert!(ptx_entries(&bytes).unwrap_or_default().iter().filter(|ptx| ptx.text().is_ok()).count() <= 2);
            }
        }
    }
}
