//! What a file's name says that it holds.

use std::path::Path;

pub(crate) const ENDINGS: &str = ".c, .cc, .cpp, .cxx, .S, .s, .o or .a";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    C,
    Cpp,
    Assembly,
    PreprocessedAssembly,
}

impl Language {
    pub fn of(path: &Path) -> Option<Self> {
        // As for GCC, the case of a single letter matters.
        match path.extension()?.to_str()? {
            "c" => Some(Self::C),
            "C" => Some(Self::Cpp),
            "s" => Some(Self::Assembly),
            "S" => Some(Self::PreprocessedAssembly),
            ending => ["cc", "cpp", "cxx", "c++"].contains(&&*ending.to_ascii_lowercase()).then_some(Self::Cpp),
        }
    }

    /// For `-x`.
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cpp => "c++",
            Self::Assembly => "assembler",
            Self::PreprocessedAssembly => "assembler-with-cpp",
        }
    }
}

/// Whether the name is that of a C, C++ or assembly file.
pub fn is_source(path: &Path) -> bool {
    Language::of(path).is_some()
}

/// Whether the name is that of a source, an object or an archive.
pub fn is_input(path: &Path) -> bool {
    is_source(path) || path.extension().is_some_and(|ending| ending == "o" || ending == "a")
}
