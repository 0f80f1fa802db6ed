//! The functions that allocate and free, by name.

use whyslow_stacks::FunctionId;

use crate::functions::FunctionMap;

/// Of Rust's own entry points, and of jemalloc's, mimalloc's and tcmalloc's.
const PREFIXES: [&str; 5] = ["__rustc::", "_rjem_", "je_", "mi_", "tc_"];

/// Which of a function's integer arguments say what, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The block that it frees or resizes.
    pub old: Option<u8>,
    /// Absent if it only frees.
    pub size: Option<u8>,
    /// What the size is multiplied by.
    pub count: Option<u8>,
    /// Where it stores the address, if it returns a status instead.
    pub place: Option<u8>,
}

impl Signature {
    /// Of the function that starts at `pc`, if one does and is an allocator's.
    pub fn at(pc: u64, function: FunctionId, functions: &FunctionMap) -> Option<Self> {
        let function = functions.function(function);
        if function.entry == pc { Self::of(&function.name) } else { None }
    }

    fn of(name: &str) -> Option<Self> {
        let sized = |argument| Self { size: Some(argument), ..Self::default() };
        let frees = Self { old: Some(0), ..Self::default() };
        if let Some((operator, parameters)) = name.strip_prefix("operator ").and_then(|rest| rest.split_once('(')) {
            // Placement forms take other arguments, and own no memory.
            let is_standard = |parameter: &str| {
                matches!(parameter, "unsigned long" | "unsigned int" | "std::align_val_t" | "std::nothrow_t const&")
            };
            let mut others = parameters.strip_suffix(')')?.split(", ").skip(1);
            return match operator {
                _ if !others.all(is_standard) => None,
                "new" | "new[]" => Some(sized(0)),
                "delete" | "delete[]" => Some(frees),
                _ => None,
            };
        }
        let prefixed = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
        Some(match prefixed.unwrap_or(name) {
            "malloc" | "valloc" | "pvalloc" | "__rust_alloc" | "__rust_alloc_zeroed" => sized(0),
            "mallocx" | "malloc_aligned" | "zalloc" | "zalloc_aligned" | "new" | "newarray" if prefixed.is_some() => {
                sized(0)
            }
            "rallocx" | "realloc_aligned" if prefixed.is_some() => Self { size: Some(1), ..frees },
            "dallocx" | "sdallocx" | "delete" | "deletearray" | "delete_sized" if prefixed.is_some() => frees,
            "calloc" => Self { count: Some(0), ..sized(1) },
            "memalign" | "aligned_alloc" => sized(1),
            "posix_memalign" => Self { place: Some(0), ..sized(2) },
            "realloc" => Self { size: Some(1), ..frees },
            "reallocarray" => Self { count: Some(1), size: Some(2), ..frees },
            "__rust_realloc" => Self { size: Some(3), ..frees },
            "free" | "cfree" | "free_sized" | "free_aligned_sized" | "__rust_dealloc" => frees,
            _ => return None,
        })
    }
}

/// Whether an allocator has run, or at least could have been seen to.
pub fn are_known(functions: &FunctionMap) -> bool {
    functions.ids().any(|id| Signature::of(&functions.function(id).name).is_some())
        || functions.modules().iter().any(|module| !module.image.find("malloc").is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_operators_that_own_memory_count() {
        let owning =
            ["new(unsigned long)", "new[](unsigned long, std::nothrow_t const&)", "delete(void*, unsigned long)"];
        let others = ["new(unsigned long, void*)", "delete(void*, void*)", "new(unsigned long)@plt", "bool()"];
        let counts = |name: &&str| Signature::of(&format!("operator {name}")).is_some();
        assert!(owning.iter().all(counts) && !others.iter().any(counts));
        assert_eq!(Signature::of("Pool::operator new(unsigned long)"), None);
    }
}
