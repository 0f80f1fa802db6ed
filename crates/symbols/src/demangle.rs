//! Readable forms of C++ and Rust symbol names.

use cpp_demangle::{DemangleOptions, Symbol};

/// The name as the source spells it, with parameters for C++ and without the hash for Rust.
pub fn full_name(symbol: &str) -> String {
    demangle(symbol, &DemangleOptions::new().no_return_type(), "(…)")
}

/// The name as a person would type it: no parameters, and no suffix such as `.isra.0`.
pub(crate) fn short_name(symbol: &str) -> String {
    // Rust's older mangling has dots of its own, and its demangler keeps a suffix as it is.
    let name = rust_name(symbol).unwrap_or_else(|| symbol.to_owned());
    let stem = name.split('.').next().filter(|stem| !stem.is_empty()).unwrap_or(&name);
    demangle(stem, &DemangleOptions::new().no_return_type().no_params(), "")
}

/// `unread` stands in for a C++ signature that cannot be read.
fn demangle(symbol: &str, options: &DemangleOptions, unread: &str) -> String {
    let cpp_name = |symbol: &str| {
        // Without the prefix, a C function named `f` would be read as the type `float`.
        symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()?.demangle_with_options(options).ok())?
    };
    // The demangler rejects some of GCC's `enable_if` return types, such as that of `std::swap`. The name comes
    // before them, ends in `E`, and is a valid symbol by itself.
    let name_alone = || symbol.match_indices('E').find_map(|(end, _)| Some(cpp_name(&symbol[..=end])? + unread));
    rust_name(symbol).or_else(|| cpp_name(symbol)).or_else(name_alone).unwrap_or_else(|| symbol.to_owned())
}

fn rust_name(symbol: &str) -> Option<String> {
    let is_rust = symbol.starts_with("_R") || (symbol.starts_with("_ZN") && symbol.contains("17h"));
    is_rust.then(|| rustc_demangle::try_demangle(symbol).ok())?.map(|name| format!("{name:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_each_language() {
        for (symbol, full, short) in [
            ("f", "f", "f"),
            ("sort.constprop.0", "sort.constprop.0", "sort"),
            ("_ZN5shape4areaEi", "shape::area(int)", "shape::area"),
            ("_ZNK3Box3getEv.isra.0", "Box::get() const [clone .isra.0]", "Box::get"),
            ("_Z5twiceIlET_S0_", "twice<long>(long)", "twice<long>"),
            (
                "_ZSt9__fill_a1IPiiEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
                "std::__fill_a1<int*, int>(…)",
                "std::__fill_a1<int*, int>",
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write", "core::fmt::write"),
            ("_ZN14_$LT$a..B$GT$s3run17h0123456789abcdefE", "<a::B>s::run", "<a::B>s::run"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example", "mycrate::example"),
            ("_Znot_mangled", "_Znot_mangled", "_Znot_mangled"),
        ] {
            assert_eq!((full_name(symbol).as_str(), short_name(symbol).as_str()), (full, short));
        }
    }
}
