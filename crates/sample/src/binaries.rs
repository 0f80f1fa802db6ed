//! The binaries that processes have mapped. Each is opened when a sample first needs it, and kept once per build ID.

use std::cell::{Cell, RefCell};
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::ops::Range;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use whyslow_formats::native::UnwindTables;
use whyslow_symbols::{Image, hex};

use crate::procfs;
use crate::records::FileId;

const VDSO: &str = "[vdso]";

/// It changes with a file's content.
type Stamp = (u64, u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.dev(), file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}

pub struct Binary {
    pub image: Rc<Image>,
    pub tables: Rc<UnwindTables>,
    /// In hexadecimal, or empty.
    pub build_id: String,
    file: File,
    stamp: Stamp,
    /// In calls of [`Binaries::age`].
    idle_for: Cell<u32>,
    /// By address, and the memory that they take.
    names: RefCell<FxHashMap<u64, Option<Rc<str>>>>,
    name_bytes: Cell<usize>,
}

impl Binary {
    /// The function around a link-time address. The same few callers are in every interval's stacks.
    pub fn name(&self, address: u64) -> Option<Rc<str>> {
        const MOST_BYTES: usize = 4 << 20;
        const ENTRY_BYTES: usize = 64;
        let mut names = self.names.borrow_mut();
        if self.name_bytes.get() > MOST_BYTES {
            names.clear();
            self.name_bytes.set(0);
        }
        let look_up = || {
            let name = self.image.name_frugally(address);
            self.name_bytes.update(|bytes| bytes + ENTRY_BYTES + name.as_ref().map_or(0, String::len));
            name.map(Rc::from)
        };
        names.entry(address).or_insert_with(look_up).clone()
    }

    fn is_intact(&self) -> bool {
        self.file.metadata().is_ok_and(|now| stamp(&now) == self.stamp)
    }
}

#[derive(PartialEq, Eq, Hash, Clone)]
enum Content {
    /// With the file's size, since stripping keeps the ID.
    Build(String, u64),
    File(Stamp),
}

/// A file that some process has mapped.
pub struct KnownFile {
    pub path: PathBuf,
    inode: u64,
    /// What it held when it was last opened.
    latest: RefCell<(Stamp, Weak<Binary>)>,
}

/// One mapping of a file.
pub struct MappedFile {
    pub file: Rc<KnownFile>,
    addresses: Range<u64>,
    binary: RefCell<Weak<Binary>>,
    /// The process through which it could not be reached.
    hidden_from: Cell<Option<u32>>,
}

#[derive(Default)]
pub struct Binaries {
    files: FxHashMap<FileId, Rc<KnownFile>>,
    by_content: FxHashMap<Content, Rc<Binary>>,
    /// What stayed resident when pages were last released.
    own_file_bytes: u64,
    measured_at: Option<Instant>,
}

impl Binaries {
    pub fn mapped(&mut self, id: FileId, addresses: Range<u64>) -> Rc<MappedFile> {
        let new =
            |id: &FileId| Rc::new(KnownFile { path: id.path.clone(), inode: id.inode, latest: RefCell::default() });
        let file = Rc::clone(self.files.entry(id).or_insert_with_key(new));
        Rc::new(MappedFile { file, addresses, binary: RefCell::default(), hidden_from: Cell::new(None) })
    }

    /// `lineage` is a task that has the mapping, and then its ancestors, which may be alive when it no longer is.
    pub fn binary(&mut self, mapped: &MappedFile, lineage: &[u32]) -> Option<Rc<Binary>> {
        let mut binary = mapped.binary.borrow().upgrade();
        if binary.is_none() && mapped.hidden_from.get() != Some(lineage[0]) {
            binary = self.load(mapped, lineage);
            mapped.binary.replace(binary.as_ref().map_or_else(Weak::new, Rc::downgrade));
            mapped.hidden_from.set(binary.is_none().then_some(lineage[0]));
        }
        binary.inspect(|binary| binary.idle_for.set(0))
    }

    fn load(&mut self, mapped: &MappedFile, lineage: &[u32]) -> Option<Rc<Binary>> {
        let known = &*mapped.file;
        let (former_stamp, former) = known.latest.borrow().clone();
        let former = former.upgrade().filter(|binary| binary.is_intact());
        let file = if known.path == Path::new(VDSO) {
            // A 32-bit process has another.
            u32::try_from(mapped.addresses.start).err()?;
            former.is_none().then(own_vdso).flatten()
        } else {
            reach(mapped, lineage)
        };
        let Some((file, metadata)) = file.and_then(|file| file.metadata().ok().map(|it| (file, it))) else {
            return former;
        };
        let stamp = stamp(&metadata);
        if former.is_some() && stamp == former_stamp {
            return former;
        }
        let is_ours_too = fs::metadata(&known.path).is_ok_and(|here| self::stamp(&here) == stamp);
        let path = if is_ours_too { known.path.clone() } else { under_root(lineage[0], &known.path) };
        let image = Rc::new(Image::of_file(file.try_clone().ok()?, &path).ok()?);
        let build_id = image.build_id().map(hex).unwrap_or_default();
        let content =
            if build_id.is_empty() { Content::File(stamp) } else { Content::Build(build_id.clone(), metadata.size()) };
        let binary = self.by_content.get(&content).filter(|binary| binary.is_intact()).cloned().unwrap_or_else(|| {
            let tables = Rc::new(UnwindTables::of(&image));
            let (idle_for, names, name_bytes) = Default::default();
            Rc::new(Binary { image, tables, build_id, file, stamp, idle_for, names, name_bytes })
        });
        self.by_content.insert(content, Rc::clone(&binary));
        known.latest.replace((stamp, Rc::downgrade(&binary)));
        Some(binary)
    }

    /// Forgets the files that no process has mapped, and whose binary is not kept.
    pub fn sweep(&mut self) {
        self.files.retain(|_, file| Rc::strong_count(file) > 1 || file.latest.borrow().1.strong_count() > 0);
    }

    /// Closes those that have changed, or that no sample has needed in many calls: a deleted file keeps its room on the
    /// disk while it is open.
    pub fn age(&mut self) {
        const LONGEST_IDLE: u32 = 20;
        self.by_content.retain(|_, it| it.idle_for.replace(it.idle_for.get() + 1) < LONGEST_IDLE && it.is_intact());
    }

    /// Keeps the cache within its limits, by closing those that have been idle longest, and of those the largest.
    pub fn trim(&mut self) {
        const MOST_BINARIES: usize = 1024;
        const MOST_BYTES: usize = 32 << 20;
        let size = |binary: &Binary| binary.image.frugal_bytes() + binary.name_bytes.get();
        while self.by_content.len() > MOST_BINARIES
            || self.by_content.values().map(|it| size(it)).sum::<usize>() > MOST_BYTES
        {
            let stalest = self.by_content.iter().max_by_key(|(_, binary)| (binary.idle_for.get(), size(binary)));
            let Some(content) = stalest.map(|(content, _)| content.clone()) else { break };
            self.by_content.remove(&content);
        }
    }

    /// Keeps the pages that have been read from piling up in the resident set.
    pub fn release_pages(&mut self) {
        const MOST_BYTES: u64 = 24 << 20;
        if self.measured_at.is_some_and(|then| then.elapsed() < Duration::from_millis(1)) {
            return;
        }
        self.measured_at = Some(Instant::now());
        if procfs::resident_file_bytes().is_some_and(|bytes| bytes > self.own_file_bytes + MOST_BYTES) {
            self.by_content.values().for_each(|binary| binary.image.release_pages());
            self.own_file_bytes = procfs::resident_file_bytes().unwrap_or(0);
        }
    }
}

pub fn under_root(task: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{task}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

/// Opens the very file that is mapped, though it be deleted, replaced, or in another mount namespace.
fn reach(mapped: &MappedFile, lineage: &[u32]) -> Option<File> {
    let (KnownFile { path, inode, .. }, task, Range { start, end }) = (&*mapped.file, lineage[0], &mapped.addresses);
    // Only root may follow the first. Without an inode to check, the second could be some other file.
    let links = [format!("/proc/{task}/map_files/{start:x}-{end:x}"), format!("/proc/{task}/exe")];
    let links = links.into_iter().take(if *inode == 0 { 1 } else { 2 }).map(PathBuf::from);
    let mut candidates = links.chain(lineage.iter().map(|&task| under_root(task, path))).chain([path.clone()]);
    // Overlay file systems and Btrfs report other devices to `stat`, and the former may set an inode's high bits.
    let is_it = |file: Metadata| file.is_file() && (*inode == 0 || file.ino() as u32 == *inode as u32);
    candidates.find_map(|path| {
        // Opening a device can have effects.
        fs::metadata(&path).is_ok_and(is_it).then_some(())?;
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
    })
}

/// A copy of the code that the kernel lends to every process.
fn own_vdso() -> Option<File> {
    let mappings = procfs::mappings(std::process::id());
    let addresses = mappings.into_iter().find(|mapped| mapped.file.path == Path::new(VDSO))?.addresses;
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, addresses.start).ok()?;
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"vdso".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: the descriptor is new.
    let mut copy = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
    copy.write_all(&bytes).ok().map(|()| copy)
}
