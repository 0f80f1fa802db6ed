//! The files under `/proc` and `/sys` that have to describe the guest rather than the host.

use std::path::Path;

use super::Process;
use crate::Protection;
use crate::memory::{Backing, Region};

impl Process {
    pub(super) fn synthetic_file(&mut self, path: &Path) -> Option<Vec<u8>> {
        if let Some(name) = self.within_own_proc(path) {
            return match name.to_str()? {
                "maps" => Some(self.memory.regions().iter().flat_map(maps_line).collect()),
                "auxv" => Some(bytemuck::cast_slice(&self.image.auxiliary_vector).into()),
                "cmdline" => {
                    let arguments = &self.image.arguments;
                    self.memory.get_array(arguments.start, (arguments.end - arguments.start) as usize).ok()
                }
                "comm" => {
                    Some(self.threads.all[0].name.into_iter().take_while(|&byte| byte != 0).chain(*b"\n").collect())
                }
                _ => None,
            };
        }
        match path.to_str()? {
            "/proc/cpuinfo" => Some(self.cpu_info.clone().into()),
            "/sys/devices/system/cpu/online"
            | "/sys/devices/system/cpu/possible"
            | "/sys/devices/system/cpu/present" => Some(b"0\n".into()),
            _ => None,
        }
    }
}

/// Device and inode numbers are left at zero, so that the text repeats.
fn maps_line(Region { range, protection, shared, backing }: &Region) -> Vec<u8> {
    let letter = |access, letter| if protection.allows(access) { letter } else { '-' };
    let (read, write, execute) =
        (letter(Protection::READ, 'r'), letter(Protection::WRITE, 'w'), letter(Protection::EXECUTE, 'x'));
    let sharing = if *shared { 's' } else { 'p' };
    let (name, offset) = match backing {
        Backing::Anonymous(name) => (name.as_bytes(), 0),
        Backing::File { path, offset, .. } => (path.as_os_str().as_encoded_bytes(), *offset),
    };
    let columns =
        format!("{:08x}-{:08x} {read}{write}{execute}{sharing} {offset:08x} 00:00 0 ", range.start, range.end);
    let width = if name.is_empty() { 0 } else { 73 };
    [format!("{columns:width$}").as_bytes(), name, b"\n"].concat()
}
