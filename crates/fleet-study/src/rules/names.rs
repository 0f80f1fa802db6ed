//! What tools add to the names of functions and files, and the rules look past.

/// What may follow a function's name: a symbol version, a clone's number, Rust's hash or an offset.
pub const SUFFIX: &str = concat!(
    r"(?:@.*|\.(?:isra|part|constprop|cold|llvm|lto_priv|localalias|abi0)(?:\..*)?",
    r"|::h[0-9a-f]{16}|\+0x[0-9a-f]+)?"
);

/// `name` without a flame graph's mark, a return type, or what precedes the path of a Rust type or a Java class.
pub fn plain(name: &str) -> &str {
    let unmarked = match name.as_bytes() {
        [.., b'_', b'[', mark, b']'] if mark.is_ascii() => &name[..name.len() - 4],
        _ => name,
    };
    let name = without_return_type(unmarked).trim_start_matches(['<', '&']);
    let is_class =
        |rest: &&str| rest.split_once('/').is_some_and(|(top, _)| top.bytes().all(|it| it.is_ascii_lowercase()));
    let class = name.strip_prefix('L').filter(is_class);
    class.or_else(|| name.strip_prefix("mut ")).or_else(|| name.strip_prefix("__GI_")).unwrap_or(name)
}

fn without_return_type(name: &str) -> &str {
    if !name.contains(' ') || !(name.ends_with(')') || name.contains("::")) {
        return name;
    }
    let (mut depth, mut start) = (0, 0);
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' | b'[' | b'{' => depth += 1,
            b'>' | b']' | b'}' => depth -= 1,
            b'(' if depth == 0 => break,
            b' ' if depth == 0 && name[..at].ends_with("operator") => break,
            // Python's profilers write `function (file.py:12)`.
            b' ' if depth == 0 && !name[at + 1..].starts_with(['(', '[']) => start = at + 1,
            _ => {}
        }
    }
    &name[start..]
}

/// The file that a function's name gives away. Folded stacks have no other way to tell it.
pub fn implied_module(name: &str) -> Option<&str> {
    if name.ends_with("_[k]") || name.starts_with("[kernel") {
        Some("[kernel.kallsyms]")
    } else if let Some(bracketed) = name.strip_prefix('[') {
        bracketed.strip_suffix(']')
    } else {
        let file = name.rsplit_once("+0x").map_or(name, |(file, _)| file);
        (file.ends_with(".so") || file.contains(".so.")).then_some(file)
    }
}

pub fn file_name(path: &str) -> &str {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
