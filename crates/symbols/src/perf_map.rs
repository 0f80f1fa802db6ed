//! Names for generated code, from the file that a JIT compiler writes for `perf`: lines of `START SIZE NAME`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::Function;

/// The entries so far of a perf map that is still being written. A later entry replaces all those that it overlaps.
#[derive(Default)]
pub struct PerfMap {
    source: Option<Source>,
    /// The end and name of each entry, by its start.
    entries: BTreeMap<u64, (u64, String)>,
}

struct Source {
    path: PathBuf,
    file: File,
    offset: u64,
    unfinished_line: Vec<u8>,
}

impl PerfMap {
    /// All of a finished map, if `path` is a readable file.
    pub fn read(path: &Path) -> Option<Self> {
        let mut map = Self::default();
        map.follow(path).ok()?;
        map.source.as_mut()?.offset = 0;
        map.refresh();
        Some(Self { source: None, ..map })
    }

    /// Only the entries that hold one of `addresses`, which are sorted, so that a map of any size takes little memory.
    pub fn around(mut text: impl BufRead, addresses: &[u64]) -> Self {
        let (mut map, mut line) = (Self::default(), Vec::new());
        while text.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            if let Some((range, name)) = parse(&String::from_utf8_lossy(&line))
                && addresses.get(addresses.partition_point(|&it| it < range.start)).is_some_and(|it| range.contains(it))
            {
                map.insert(range, name);
            }
            line.clear();
        }
        map
    }

    /// Reads what is added to `path` from now on. What it holds already is from an earlier process with the same ID.
    /// The entries so far stay, since a forked child inherits their code.
    pub fn follow(&mut self, path: &Path) -> io::Result<()> {
        let is_followed = self.source.as_ref().is_some_and(|source| source.path == path);
        if !is_followed && path.is_file() {
            let file = File::open(path)?;
            let offset = file.metadata()?.len();
            self.source = Some(Source { path: path.into(), file, offset, unfinished_line: Vec::new() });
        }
        Ok(())
    }

    /// Reads the new lines, and returns the addresses whose function they change. Malformed lines are skipped.
    pub fn refresh(&mut self) -> Vec<Range<u64>> {
        let Some(lines) = self.source.as_mut().and_then(Source::new_lines) else { return Vec::new() };
        let text = String::from_utf8_lossy(&lines);
        text.lines().filter_map(parse).filter_map(|(range, name)| self.insert(range, name)).collect()
    }

    /// The entry around `address`, or else the stretch between its neighbours.
    pub fn function_at(&self, address: u64) -> Result<Function, Range<u64>> {
        let before = self.entries.range(..=address).next_back();
        if let Some((&entry, (end, name))) = before.filter(|(_, (end, _))| address < *end) {
            return Ok(Function { range: entry..*end, entry, name: name.clone(), is_stub: false });
        }
        let next = self.entries.range(address..).next().map_or(u64::MAX, |(&start, _)| start);
        Err(before.map_or(0, |(_, (end, _))| *end)..next)
    }

    fn insert(&mut self, range: Range<u64>, name: &str) -> Option<Range<u64>> {
        if self.entries.get(&range.start).is_some_and(|(end, old)| *end == range.end && old == name) {
            return None;
        }
        let mut changed = range.clone();
        while let Some((&start, &(end, _))) = self.entries.range(..range.end).next_back()
            && end > range.start
        {
            self.entries.remove(&start);
            changed = changed.start.min(start)..changed.end.max(end);
        }
        self.entries.insert(range.start, (range.end, name.to_owned()));
        Some(changed)
    }
}

impl Source {
    fn new_lines(&mut self) -> Option<Vec<u8>> {
        let length = self.file.metadata().ok()?.len();
        if length < self.offset {
            (self.offset, self.unfinished_line) = (0, Vec::new());
        }
        let mut chunk = [0; 4096];
        while self.offset < length {
            let count = self.file.read_at(&mut chunk, self.offset).ok().filter(|&count| count > 0)?;
            self.unfinished_line.extend(&chunk[..count]);
            self.offset += count as u64;
        }
        let end = self.unfinished_line.iter().rposition(|&byte| byte == b'\n')?;
        Some(self.unfinished_line.drain(..=end).collect())
    }
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (word, rest) = text.trim_start().split_once([' ', '\t'])?;
        let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    let name = name.trim();
    (size > 0 && !name.is_empty()).then_some((start..start.checked_add(size)?, name))
}
