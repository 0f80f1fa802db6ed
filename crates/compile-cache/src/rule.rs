//! Reads the rule for make that a compiler writes with `-MD`.

use std::ffi::OsString;
use std::mem;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// The files that the first rule's target depends on.
pub fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let (mut words, mut word) = (Vec::new(), Vec::new());
    let mut bytes = rule.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if bytes.next_if_eq(&b'\n').is_some() => words.push(mem::take(&mut word)),
            b'\\' => word.push(bytes.next_if(|next| b" \t#:".contains(next)).unwrap_or(byte)),
            b'$' => word.push(bytes.next_if_eq(&b'$').unwrap_or(byte)),
            b' ' | b'\t' => words.push(mem::take(&mut word)),
            b'\n' => break,
            _ => word.push(byte),
        }
    }
    let names = words.into_iter().chain([word]).skip_while(|word| !word.ends_with(b":")).skip(1);
    names.filter(|name| !name.is_empty()).map(|name| OsString::from_vec(name).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_of_gcc_and_nvcc_are_read() {
        let expected = ["a b.c", "/usr/x#1.h", "$.h"].map(PathBuf::from);
        assert_eq!(prerequisites(b"my\\ a.o: a\\ b.c /usr/x\\#1.h \\\n $$.h\n$$.h:\n"), expected);
        assert_eq!(prerequisites(b"a.ptx : a\\ b.c \\\n    /usr/x#1.h \\\n    $.h"), expected);
    }
}
