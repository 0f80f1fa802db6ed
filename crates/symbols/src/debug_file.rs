//! Finds debug information that was moved out of a binary, in the places where GDB looks.
//!
//! Every folder above the binary is tried as the root of a file system, which covers a sysroot without being told of it.

use std::path::{Path, PathBuf};

use object::Object;

use crate::MappedElf;

/// The second serves roots that are themselves a `usr` folder, such as Debian's `/usr/riscv64-linux-gnu`.
const DEBUG_FOLDERS: [&str; 2] = ["usr/lib/debug", "lib/debug"];

/// The separate debug file of `elf`, if it has no DWARF of its own and a matching file exists.
pub(crate) fn find(elf: &MappedElf) -> Option<MappedElf> {
    let file = elf.parse()?;
    if file.has_debug_symbols() {
        return None;
    }
    elf.build_id().and_then(|id| by_build_id(&elf.path, id)).or_else(|| {
        let (name, checksum) = file.gnu_debuglink().ok()??;
        by_debug_link(&elf.path, str::from_utf8(name).ok()?, checksum)
    })
}

/// The path and build ID of the supplement.
pub(crate) fn supplement_link(elf: &MappedElf) -> Option<(&[u8], &[u8])> {
    elf.parse()?.gnu_debugaltlink().ok()?
}

/// The file in which `dwz` put what several debug files share.
pub(crate) fn find_supplement(elf: &MappedElf) -> Option<MappedElf> {
    let (name, id) = supplement_link(elf)?;
    let name = str::from_utf8(name).ok()?.trim_start_matches('/');
    open_existing(roots(&elf.path).map(|root| root.join(name)))
        .find(|candidate| candidate.build_id() == Some(id))
        .or_else(|| by_build_id(&elf.path, id))
}

/// As build ids are written.
pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn by_build_id(binary: &Path, id: &[u8]) -> Option<MappedElf> {
    let hex = hex(id);
    let (folder, rest) = hex.split_at_checked(2)?;
    let name = &format!(".build-id/{folder}/{rest}.debug");
    let paths = roots(binary).flat_map(|root| DEBUG_FOLDERS.map(|debug| root.join(debug).join(name)));
    open_existing(paths).find(|candidate| candidate.build_id() == Some(id))
}

fn by_debug_link(binary: &Path, name: &str, checksum: u32) -> Option<MappedElf> {
    let folder = binary.parent()?;
    let beside = [folder.join(name), folder.join(".debug").join(name)];
    let mirrored = roots(binary).flat_map(|root| {
        let inside_root = folder.strip_prefix(root).unwrap_or(folder);
        DEBUG_FOLDERS.map(|debug| root.join(debug).join(inside_root).join(name))
    });
    open_existing(beside.into_iter().chain(mirrored)).find(|candidate| crc32fast::hash(&candidate.bytes) == checksum)
}

fn roots(binary: &Path) -> impl Iterator<Item = &Path> {
    binary.ancestors().skip(1)
}

fn open_existing(paths: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = MappedElf> {
    paths.filter(|path| path.is_file()).filter_map(|path| MappedElf::open(&path).ok())
}
