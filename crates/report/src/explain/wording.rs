//! The method's terms in plain words.

use whyslow_profile::{Category, TopDown};

pub(super) struct Wording {
    /// A noun phrase that can follow "the".
    pub name: &'static str,
    /// What the core is doing meanwhile.
    pub meaning: &'static str,
    pub remedy: &'static str,
}

pub(super) fn of(category: Category) -> Wording {
    let (name, meaning, remedy) = match category {
        Category::Bmisp => (
            "mispredicted branches",
            "The core guesses wrong which way the code goes, and has to start again.",
            "compute the result without a branch (a conditional move, arithmetic or a table), or sort or group the \
             data so that the branch follows a pattern.",
        ),
        Category::Bw => (
            "limit on instructions per cycle",
            "The core is starting as many instructions as it can.",
            "run fewer instructions: vectorise, move work out of loops, or use a better algorithm.",
        ),
        Category::Dl1 => (
            "latency of loads that hit",
            "The data is in the cache, but each load takes a few cycles and the next step waits for it.",
            "keep the value in a local variable, follow fewer pointers in a row, or work on several chains at once. \
             If the compiler reloads a value after each store, `restrict` may stop that.",
        ),
        Category::Dmiss => (
            "data cache misses",
            "The core waits for data that is not in its nearest cache.",
            "visit memory in order, work on blocks that fit in the cache, make the data smaller, or prefetch it.",
        ),
        Category::Imiss => (
            "instruction cache misses",
            "The core waits for code that is not in its nearest cache.",
            "make the hot code smaller and keep it together: inline and unroll less, mark cold paths, or build with \
             profile feedback.",
        ),
        Category::Lgalu => (
            "latency of slow arithmetic",
            "A multiplication, division, vector or floating-point operation takes several cycles, and the next step \
             waits for it.",
            "split the chain into independent ones (several accumulators), or use a cheaper operation.",
        ),
        Category::Shalu => (
            "latency of simple arithmetic",
            "Each step of a chain takes only a cycle, but must wait for the one before.",
            "shorten the chain (combine values as a tree, or use a table), or interleave independent chains.",
        ),
        Category::Win => (
            "limit on instructions in flight",
            "The core cannot look far enough ahead to find other work while it waits.",
            "put independent slow operations closer together, or prefetch.",
        ),
    };
    Wording { name, meaning, remedy }
}

/// A remedy that suits this instruction better than its category's.
pub(super) fn remedy_for(category: Category, instruction: &str) -> Option<&'static str> {
    let (mnemonic, operands) = instruction.split_once(' ').unwrap_or((instruction, ""));
    let is_any = |parts: &[&str]| parts.iter().any(|part| mnemonic.contains(part));
    let is_indirect = ["jr", "jalr", "jmp", "call", "notrack"].contains(&mnemonic) && !operands.starts_with("0x");
    Some(match category {
        Category::Lgalu if is_any(&["div", "rem"]) => {
            "avoid the division: multiply by a reciprocal worked out once, or make the divisor a constant or a power \
             of two."
        }
        Category::Lgalu if is_any(&["sqrt"]) => "compare squares in place of roots, or take several roots at once.",
        Category::Bmisp if is_indirect => {
            "the target of this jump keeps changing. Group the work by its kind, or test for the commonest target \
             first."
        }
        _ => return None,
    })
}

/// What a faster core would have, for a category that [`Category::is_hardware`].
pub(super) fn upgrade(category: Category) -> &'static str {
    if category == Category::Win { "A far larger instruction window" } else { "A core of unlimited width" }
}

/// A name, and what it means.
pub(super) fn node(node: TopDown) -> (&'static str, &'static str) {
    match node {
        TopDown::Retiring => ("retiring", "doing useful work"),
        TopDown::LightOperations => ("light operations", "instructions of one step"),
        TopDown::HeavyOperations => ("heavy operations", "instructions of several steps"),
        TopDown::BadSpeculation => ("bad speculation", "lost to wrong guesses"),
        TopDown::BranchMispredicts => ("branch mispredicts", "about where a branch goes"),
        TopDown::MachineClears => ("machine clears", "about anything else"),
        TopDown::FrontendBound => ("front-end bound", "waiting for instructions"),
        TopDown::FetchLatency => ("fetch latency", "none arrive"),
        TopDown::FetchBandwidth => ("fetch bandwidth", "too few arrive"),
        TopDown::BackendBound => ("back-end bound", "waiting for results"),
        TopDown::MemoryBound => ("memory bound", "of loads and stores"),
        TopDown::CoreBound => ("core bound", "of arithmetic"),
    }
}

pub(super) fn capitalised(text: &str) -> String {
    text[..1].to_uppercase() + &text[1..]
}
