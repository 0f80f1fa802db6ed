//! Puts a dependency's shared library into the program, because `cargo install` copies nothing but programs.
//!
//! Nothing is built twice. A crate that is both `cdylib` and `rlib` has its two files side by side, both are finished
//! before Cargo compiles a program that depends on it, and the compiler's arguments say where. A build script could not
//! do this: it may run earlier, and is not told the hash that is in the names of a registry's crates.

use std::env;
use std::path;

use proc_macro::TokenStream;

/// `shared_library!(CRATE)` is that dependency's `.so` as an `Option<&[u8]>`. It is `None` if the build made no such
/// file, as under `cargo check`.
#[proc_macro]
pub fn shared_library(name: TokenStream) -> TokenStream {
    let code = match beside_rlib(&name.to_string()) {
        Some(path) => format!("Some(include_bytes!({path:?}).as_slice())"),
        None => "None".into(),
    };
    code.parse().expect("it is an expression")
}

/// A macro runs inside the compiler, which was given `--extern NAME=FILE.rlib`.
fn beside_rlib(name: &str) -> Option<String> {
    let mut arguments = env::args_os().filter_map(|argument| argument.into_string().ok());
    let stem =
        arguments.find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.strip_suffix(".rlib")?.to_owned()))?;
    let library = path::absolute(stem + ".so").ok().filter(|path| path.is_file())?;
    library.into_os_string().into_string().ok()
}
