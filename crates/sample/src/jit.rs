//! Finds the map in which a process names the code that it generates.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use whyslow_symbols::PerfMap;

use crate::binaries::under_root;
use crate::procfs;

pub struct JitMap {
    paths: [PathBuf; 2],
    /// The users whose file is believed: anyone may write to /tmp.
    owners: [u32; 3],
    file: Option<File>,
}

impl JitMap {
    /// Opens it now, since a container's /tmp is out of reach once the process has ended.
    pub fn of(process: u32) -> Self {
        let path = |id| PathBuf::from(format!("/tmp/perf-{id}.map"));
        let paths = [under_root(process, &path(procfs::status(process, "NSpid").unwrap_or(process))), path(process)];
        // SAFETY: `geteuid` has no preconditions.
        let owners = [0, unsafe { libc::geteuid() }, procfs::status(process, "Uid").unwrap_or(0)];
        let mut map = Self { paths, owners, file: None };
        map.file = map.open();
        map
    }

    fn open(&self) -> Option<File> {
        let is_believed = |file: fs::Metadata| file.is_file() && self.owners.contains(&file.uid());
        let path = self.paths.iter().find(|path| path.symlink_metadata().is_ok_and(is_believed))?;
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
        file.metadata().is_ok_and(is_believed).then_some(file)
    }

    /// The entries around `addresses`, which are sorted, in the last `most_bytes` of the map.
    pub fn read(self, addresses: &[u64], most_bytes: u64) -> Option<PerfMap> {
        // Some runtimes write theirs only as they end.
        let mut file = self.open().or(self.file)?;
        let skipped = file.metadata().ok()?.len().saturating_sub(most_bytes);
        file.seek(SeekFrom::Start(skipped)).ok()?;
        let mut text = BufReader::new(std::io::Read::take(file, most_bytes));
        if skipped > 0 {
            text.skip_until(b'\n').ok()?;
        }
        Some(PerfMap::around(text, addresses))
    }
}
