//! This computer's binaries, for naming the addresses in a recording. Only a build id shows that one is the right one.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, Location, LocationId, ProfileBuilder, StringId};
use whyslow_symbols::{Image, SourceFrame, hex};

pub struct Binaries {
    is_local: bool,
    /// By build id in hexadecimal.
    images: FxHashMap<String, Rc<Image>>,
}

impl Binaries {
    pub fn local() -> Self {
        Self { is_local: true, images: FxHashMap::default() }
    }

    /// Finds nothing, and looks nowhere.
    pub fn none() -> Self {
        Self { is_local: false, ..Self::local() }
    }

    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// The folder in which `perf record` and `perf archive` keep their copy of a binary.
    pub fn cache_folder(&self, build_id: &str) -> Option<PathBuf> {
        let is_hex = build_id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let (first, rest) = build_id.split_at_checked(2).filter(|_| self.is_local && is_hex)?;
        let cache = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        Some(cache.or_else(|| Some(std::env::home_dir()?.join(".debug")))?.join(".build-id").join(first).join(rest))
    }

    /// The binary with this build id: at `path`, or in perf's cache.
    pub fn image(&mut self, path: &str, build_id: &str) -> Option<Rc<Image>> {
        if !self.is_local || build_id.is_empty() {
            return None;
        } else if let Some(image) = self.images.get(build_id) {
            return Some(Rc::clone(image));
        }
        let cached =
            self.cache_folder(build_id).into_iter().flat_map(|folder| ["elf", "vdso"].map(|it| folder.join(it)));
        // Opening a pipe or a device could block.
        let files = [PathBuf::from(path)].into_iter().chain(cached).filter(|path| path.is_file());
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        let mut images = files.filter_map(|path| Image::open(path).ok());
        let image = Rc::new(images.find(|image| image.build_id().is_some_and(|id| hex(id) == build_id))?.called(&name));
        self.images.insert(build_id.to_owned(), Rc::clone(&image));
        Some(image)
    }
}

/// The function at a link-time address, then each one inlined there.
pub fn locate(builder: &mut ProfileBuilder, image: &Image, module: StringId, address: u64) -> Vec<LocationId> {
    let compiled = image.function_at(address);
    let home = image.frames(compiled.entry).into_iter().next().and_then(|frame| frame.file);
    let mut frames = image.frames(address);
    if frames.is_empty() {
        frames.push(SourceFrame { function: None, file: None, line: 0 });
    }
    let locate = |(depth, frame): (usize, &SourceFrame)| {
        let (inlined, file) = (depth > 0, builder.string(frame.file.as_deref().unwrap_or_default()));
        let (name, home) = match inlined {
            true => (frame.function.as_deref().unwrap_or("[inlined]"), file),
            false => (compiled.name.as_str(), builder.string(home.as_deref().unwrap_or_default())),
        };
        let name = builder.string(name);
        let function = builder.function_of(Function { name, module, file: home });
        builder.location(Location { function, file, line: frame.line, address, inlined })
    };
    frames.iter().enumerate().map(locate).collect()
}
