//! The names in a file, their compression, and the functions that they make.

use rustc_hash::FxHashMap;
use whyslow_profile::StringId;

use crate::error::Cause;
use crate::lines::{number, split_once};
use crate::tree::{Tree, UNKNOWN};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name {
    /// As the file has it: `walk'2`, `malloc'main`.
    pub full: StringId,
    /// Without what Callgrind appends to tell contexts apart, and without a symbol's version.
    pub plain: StringId,
    pub is_recursion: bool,
}

impl Name {
    pub fn new(tree: &mut Tree, text: &[u8], is_valgrinds: bool) -> Self {
        // Rust's lifetimes have the same mark.
        let is_suffix = |&at: &usize| is_valgrinds && text[at] == b'\'' && at > 0 && !b"<& +(".contains(&text[at - 1]);
        let (plain, context) = text.split_at((0..text.len()).find(is_suffix).unwrap_or(text.len()));
        let version = memchr::memmem::find(plain, b"@@").or_else(|| memchr::memmem::find(plain, b"@GLIBC"));
        let plain = match &plain[..version.unwrap_or(plain.len())] {
            b"???" | b"" => UNKNOWN.as_bytes(),
            plain => plain,
        };
        Self {
            full: tree.text(text),
            plain: tree.text(plain),
            is_recursion: context.get(1).is_some_and(u8::is_ascii_digit),
        }
    }
}

pub fn path(tree: &mut Tree, text: &[u8]) -> StringId {
    if text == b"???" { StringId::EMPTY } else { tree.text(text) }
}

/// `(12) main` makes `(12)` stand for `main`.
pub struct Compression<T>(FxHashMap<u64, T>);

impl<T: Copy> Compression<T> {
    pub fn new() -> Self {
        Self(FxHashMap::default())
    }

    pub fn read(&mut self, text: &[u8], intern: impl FnOnce(&[u8]) -> T) -> Result<T, Cause> {
        let numbered = text.strip_prefix(b"(").and_then(|text| split_once(text, b')'));
        match numbered.and_then(|(id, name)| Some((number(id, 10)?, name.trim_ascii_start()))) {
            None => Ok(intern(text)),
            Some((id, b"")) => self
                .0
                .get(&id)
                .copied()
                .ok_or_else(|| Cause::Malformed(format!("the name ({id}) has not been defined"))),
            Some((id, name)) => Ok(*self.0.entry(id).insert_entry(intern(name)).get()),
        }
    }
}
