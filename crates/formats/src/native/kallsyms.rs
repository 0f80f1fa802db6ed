//! The kernel's symbols: those of the running one, or perf's copy, if it is the build that was recorded.

use std::fs;

use object::NativeEndian;
use object::elf::{FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
use whyslow_symbols::hex;

use crate::binaries::Binaries;

/// The module of the kernel's code, as perf names it.
pub const KERNEL: &str = "[kernel.kallsyms]";

/// The names of the kernel's functions.
pub struct Kallsyms {
    /// The functions by recorded address, ascending. The last only marks the end.
    functions: Vec<(u64, Box<str>)>,
}

impl Kallsyms {
    /// Those of the running kernel and its modules, unless their addresses are hidden from this user.
    pub fn running() -> Option<Self> {
        let text = fs::read_to_string("/proc/kallsyms").ok()?;
        let mut symbols = Self::of_code(text.lines().filter_map(fields).filter(|&(address, _)| address != 0), 0);
        const LONGEST_FUNCTION: u64 = 64 << 10;
        let end = symbols.functions.last()?.0.saturating_add(LONGEST_FUNCTION);
        symbols.functions.push((end, "".into()));
        Some(symbols)
    }

    /// Where the kernel's own code begins.
    pub fn start(&self) -> u64 {
        self.functions.iter().find(|(_, name)| &**name == "_stext").map_or(0, |&(address, _)| address)
    }

    /// `anchor` is a symbol and its address in the recording, since each boot puts the kernel somewhere else.
    pub(crate) fn find(binaries: &Binaries, build_id: &str, anchor: (&str, u64)) -> Option<Self> {
        let cached = binaries.cache_folder(build_id)?.join("kallsyms");
        let running = (running_build_id().as_deref() == Some(build_id)).then(|| "/proc/kallsyms".into());
        running.into_iter().chain([cached]).find_map(|path| Self::parse(&fs::read_to_string(path).ok()?, anchor))
    }

    fn parse(text: &str, (anchor, recorded_at): (&str, u64)) -> Option<Self> {
        // A module's symbols have a fourth column, and a build id and an address of their own.
        let symbols = text.lines().filter(|line| !line.ends_with(']')).filter_map(fields);
        // A user without the privilege sees zeros.
        let (anchor_at, _) = symbols.clone().find(|&(address, (_, name))| name == anchor && address != 0)?;
        Some(Self::of_code(symbols, recorded_at.wrapping_sub(anchor_at))).filter(|_| recorded_at != 0)
    }

    fn of_code<'a>(symbols: impl Iterator<Item = (u64, (&'a str, &'a str))>, shift: u64) -> Self {
        let code = symbols.filter(|(_, (kind, _))| matches!(*kind, "t" | "T" | "w" | "W"));
        let mut functions: Vec<_> =
            code.map(|(address, (_, name))| (address.wrapping_add(shift), name.into())).collect();
        functions.sort_by_key(|&(address, _)| address);
        Self { functions }
    }

    /// Of several names for one address this gives the last, as perf does.
    pub fn name(&self, address: u64) -> Option<&str> {
        let next = self.functions.partition_point(|&(start, _)| start <= address);
        (1..self.functions.len()).contains(&next).then(|| &*self.functions[next - 1].1)
    }
}

/// A symbol's address, kind and name.
fn fields(line: &str) -> Option<(u64, (&str, &str))> {
    let (address, rest) = line.split('\t').next()?.split_once(' ')?;
    Some((u64::from_str_radix(address, 16).ok()?, rest.split_once(' ')?))
}

fn running_build_id() -> Option<String> {
    let notes = fs::read("/sys/kernel/notes").ok()?;
    let mut notes = NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, 4, &notes).ok()?;
    let mut notes = std::iter::from_fn(|| notes.next().ok()?);
    notes
        .find(|note| note.name() == b"GNU" && note.n_type(NativeEndian) == NT_GNU_BUILD_ID)
        .map(|note| hex(note.desc()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_move_to_where_the_kernel_was() {
        let text = "1000 T _text\n1010 t read\n1018 d data\n1020 T _etext\n9000 t ext4_read\t[ext4]\n";
        let symbols = Kallsyms::parse(text, ("_text", 0x5000)).unwrap();
        assert_eq!(
            [0x1010, 0x501f, 0x5020, 0xd000].map(|address| symbols.name(address)),
            [None, Some("read"), None, None]
        );
        assert!(Kallsyms::parse("0 T _text\n0 t read\n", ("_text", 0x5000)).is_none());
    }
}
