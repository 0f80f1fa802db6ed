//! The functions that allocate and free, by name.

use whyslow_stacks::FunctionId;

use crate::functions::FunctionMap;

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
        Self::of(&function.name).filter(|_| function.entry == pc)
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
        Some(match name.strip_prefix("__rustc::").unwrap_or(name) {
            "malloc" | "valloc" | "pvalloc" | "__rust_alloc" | "__rust_alloc_zeroed" => sized(0),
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

/// What to tell the user if no allocator could have been seen, and so no allocation.
pub fn warning(functions: &FunctionMap) -> Option<String> {
    let has_run = functions.ids().any(|id| Signature::of(&functions.function(id).name).is_some());
    let is_there = || functions.modules().iter().any(|module| !module.image.find("malloc").is_empty());
    let warning = "--heap counted no allocations, since no function is called malloc, operator new or __rust_alloc; \
                   if the program is stripped, keep its symbols";
    (!has_run && !is_there()).then(|| warning.to_owned())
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
