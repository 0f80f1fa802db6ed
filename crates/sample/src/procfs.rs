//! What /proc and /sys say. A process may end at any moment, so nothing here is an error.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::records::{FileId, Mapped};

pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

pub fn online_cpus() -> Vec<i32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<i32>().ok()?..=last.parse().ok()?)
    };
    match fs::read_to_string("/sys/devices/system/cpu/online") {
        Ok(list) => list.trim().split(',').filter_map(range).flatten().collect(),
        // SAFETY: `sysconf` takes a plain integer.
        Err(_) => (0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as i32).collect(),
    }
}

/// The last word of a line of a task's status.
pub fn status(task: u32, key: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.split_whitespace().last()?.parse().ok()
}

pub struct Stat {
    pub parent: u32,
    /// With its id, this tells it from a later process.
    pub started: u64,
    pub has_ended: bool,
}

pub fn stat(process: u32) -> Option<Stat> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name before them may hold anything.
    let fields: Vec<_> = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?.split_whitespace().collect();
    let (state, parent, threads, started) = (*fields.first()?, fields.get(1)?, *fields.get(17)?, fields.get(19)?);
    let has_ended = matches!(state, "Z" | "X") && threads == "1";
    Some(Stat { parent: parent.parse().ok()?, started: started.parse().ok()?, has_ended })
}

fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn threads(process: u32) -> impl Iterator<Item = u32> {
    numbered(&format!("/proc/{process}/task"))
}

/// `roots` and all below them, except for this process.
pub fn families(roots: &[u32]) -> Vec<u32> {
    let others = numbered("/proc").filter(|process| *process != std::process::id() && !roots.contains(process));
    let parents: Vec<_> = others.filter_map(|process| Some((process, stat(process)?.parent))).collect();
    let (mut family, mut next) = (roots.to_vec(), 0);
    while let Some(&member) = family.get(next) {
        family.extend(parents.iter().filter(|&&(_, parent)| parent == member).map(|&(child, _)| child));
        next += 1;
    }
    family
}

pub fn name(task: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{task}/comm")).ok()?).trim_end().to_owned())
}

pub fn command(process: u32) -> Vec<String> {
    let words = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).trim_end_matches('\0').split_terminator('\0').map(str::to_owned).collect()
}

/// `None` for a task that has ended, and for the kernel's own.
pub fn executable(task: u32) -> Option<PathBuf> {
    Some(undeleted(fs::read_link(format!("/proc/{task}/exe")).ok()?.as_os_str().as_bytes()).into())
}

/// A path as it was before the kernel marked it as deleted.
pub fn undeleted(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
}

/// The executable mappings.
pub fn mappings(task: u32) -> Vec<Mapped> {
    let maps = fs::read(format!("/proc/{task}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}

fn mapping(line: &[u8]) -> Option<Mapped> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let (range, _) = (word()?, word().filter(|permissions| permissions.contains('x'))?);
    let (offset, (major, minor), inode) = (word()?, word()?.split_once(':')?, word()?.parse().ok()?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-')?;
    let path = fields.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty()).unwrap_or(b"//anon");
    let file = FileId {
        path: undeleted(&with_newlines(path)).into(),
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
    };
    Some(Mapped { addresses: hex(start)?..hex(end)?, offset: hex(offset)?, file })
}

/// A newline is all that /proc/PID/maps escapes.
fn with_newlines(mut path: &[u8]) -> Vec<u8> {
    const ESCAPE: &[u8] = br"\012";
    let mut lines = Vec::new();
    while let Some(end) = memchr::memmem::find(path, ESCAPE) {
        lines.push(&path[..end]);
        path = &path[end + ESCAPE.len()..];
    }
    lines.push(path);
    lines.join(&b'\n')
}

/// The bytes of files that this process has in its resident set.
pub fn resident_file_bytes() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(2)?.parse().ok()?;
    Some(pages * page_bytes() as u64)
}

pub fn page_bytes() -> usize {
    // SAFETY: `sysconf` takes a plain integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_maps() {
        let mapped = mapping(b"1000-3000 r-xp 0000a000 fe:01 77      /opt/my app/a\xff.so (deleted)").unwrap();
        assert_eq!((mapped.addresses, mapped.offset, mapped.file.inode), (0x1000..0x3000, 0xa000, 77));
        assert_eq!(mapped.file.path.as_os_str().as_bytes(), b"/opt/my app/a\xff.so");
        assert_eq!(mapping(b"1000-3000 rwxp 00000000 00:00 0 ").unwrap().file.path.as_os_str(), "//anon");
        assert_eq!(mapping(br"1000-3000 r-xp 0 0:0 7 /a\012b\c\012").unwrap().file.path.as_os_str(), "/a\nb\\c\n");
        assert!(mapping(b"1000-3000 rw-p 00000000 00:00 0  [heap]").is_none());
    }
}
