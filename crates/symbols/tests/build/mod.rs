//! Compiles small programs, and asks GNU binutils about them.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSymbol};
use tempfile::TempDir;
use whyslow_symbols::{Image, SourceFrame};

/// A folder holding one compiled program, named `program`.
pub struct Build {
    folder: TempDir,
    /// What the names of its tools start with.
    prefix: &'static str,
}

impl Build {
    pub fn empty() -> Self {
        Self { folder: TempDir::new().unwrap(), prefix: "" }
    }

    pub fn riscv(source: &str, flags: &str) -> Self {
        Self::compile("riscv64-linux-gnu-", source, flags)
    }

    pub fn native(source: &str, flags: &str) -> Self {
        Self::compile("", source, flags)
    }

    fn compile(prefix: &'static str, source: &str, flags: &str) -> Self {
        let build = Self { prefix, ..Self::empty() };
        fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(source), build.path(source))
            .unwrap();
        build.tool(if source.ends_with(".cpp") { "g++" } else { "gcc" }, &format!("-O2 {flags} {source} -o program"));
        build
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn tool(&self, name: &str, arguments: &str) -> String {
        let mut command = Command::new(format!("{}{name}", self.prefix));
        let output = command.args(arguments.split_whitespace()).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn image(&self) -> Image {
        Image::open(self.path("program")).unwrap()
    }

    pub fn read<T>(&self, read: impl FnOnce(&object::File) -> T) -> T {
        read(&object::File::parse(&*fs::read(self.path("program")).unwrap()).unwrap())
    }

    /// The shortest symbol that starts with `name`.
    pub fn symbol(&self, name: &str) -> std::ops::Range<u64> {
        self.read(|file| {
            let candidates = file.symbols().filter(|symbol| symbol.name().unwrap().starts_with(name));
            let symbol = candidates.min_by_key(|symbol| symbol.name().unwrap().len()).expect(name);
            symbol.address()..symbol.address() + symbol.size()
        })
    }

    /// The extent and name of every function that has a size.
    pub fn functions(&self) -> Vec<(std::ops::Range<u64>, String)> {
        self.read(|file| {
            let symbols =
                file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text && symbol.size() > 0);
            symbols.map(|it| (it.address()..it.address() + it.size(), it.name().unwrap().to_owned())).collect()
        })
    }

    /// Every halfword of the functions in `inlined.c`.
    pub fn addresses(&self) -> Vec<u64> {
        ["main", "scaled"].into_iter().flat_map(|name| self.symbol(name).step_by(2)).collect()
    }

    pub fn binutils_frames(&self, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
        let list: String = addresses.iter().map(|address| format!(" {address:#x}")).collect();
        let output = self.tool("addr2line", &format!("--addresses --functions --inlines --demangle -e program {list}"));
        let frames_of = |answer: &str| {
            let lines: Vec<&str> = answer.lines().skip(1).collect();
            let frames = lines.as_chunks().0.iter().rev().map(|[function, place]| {
                let (file, line) = place.split(" (").next().unwrap().rsplit_once(':').unwrap();
                SourceFrame { function: Some((*function).into()), file: Some(file.into()), line: line.parse().unwrap() }
            });
            frames.collect()
        };
        output.split("0x0").skip(1).map(frames_of).collect()
    }
}

/// File names lose their folder, so that two builds can be compared.
pub fn frames(image: &Image, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
    without_folders(addresses.iter().map(|&address| image.frames(address)).collect())
}

pub fn without_folders(mut frames: Vec<Vec<SourceFrame>>) -> Vec<Vec<SourceFrame>> {
    for file in frames.iter_mut().flatten().filter_map(|frame| frame.file.as_mut()) {
        *file = file.rsplit('/').next().unwrap().into();
    }
    frames
}
