//! The rewriter's output, under the independent checker.

use std::sync::LazyLock;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection};
use whyslow_sass_check::{Original, Verdict};

use crate::built::{self, NVDISASM};
use crate::verdicts::assert_clean;
use crate::{awkward, kernels_of, rewrite};

/// A block so small leaves each thread all its registers, and one so large leaves it 64.
const SMALL_BLOCK: u32 = 32;
const LARGE_BLOCK: u32 = 1024;

struct Subject {
    cubin: Vec<u8>,
    original: Original,
}

static EXAMPLES: LazyLock<Subject> = LazyLock::new(|| Subject::new(built::examples()));
static AWKWARD: LazyLock<Subject> = LazyLock::new(|| Subject::new(awkward()));

impl Subject {
    fn new(cubin: Vec<u8>) -> Self {
        Self { original: Original::read(&NVDISASM, &cubin).unwrap(), cubin }
    }

    #[track_caller]
    fn check(&self, kernels: &[impl AsRef<str>], instrument: &str, threads: u32) -> Verdict {
        let cubin = joined(&self.cubin, &rewrite(&self.cubin, kernels, instrument, threads));
        let verdict = self.original.check(&cubin, matches!(instrument, "faults" | "everything"));
        println!("{instrument}: {} displaced, {} bytes of stack", verdict.displaced, verdict.stack_bytes);
        assert_clean(instrument, &verdict.faults);
        verdict
    }

    /// With the fewest registers that a launch can leave.
    #[track_caller]
    fn check_all(&self, instrument: &str) -> Verdict {
        self.check(&kernels_of(&self.cubin), instrument, LARGE_BLOCK)
    }
}

/// The first cubin, with what each of the others changed. `nvdisasm` is too slow to start for each kernel.
fn joined(original: &[u8], cubins: &[Vec<u8>]) -> Vec<u8> {
    const HEADER_BYTES: usize = 64;
    const OFFSET_FIELD: usize = 24;
    let parse = |cubin| ElfFile64::<LittleEndian>::parse(cubin).unwrap();
    let header_at =
        |file: &ElfFile64<_>, index| file.elf_header().e_shoff(LittleEndian) as usize + index * HEADER_BYTES;
    let (before, first, mut all) = (parse(original), parse(&cubins[0]), cubins[0].clone());
    for cubin in &cubins[1..] {
        let file = parse(cubin);
        for ((old, new), kept) in before.sections().zip(file.sections()).zip(first.sections()) {
            let [old_data, data, kept_data] = [&old, &new, &kept].map(|section| section.data().unwrap());
            assert_eq!(old.name(), new.name());
            if data == old_data || data == kept_data {
                continue;
            }
            if data.len() == old_data.len() && data.len() == kept_data.len() {
                let start = kept.file_range().unwrap().0 as usize;
                (0..data.len()).filter(|&at| data[at] != old_data[at]).for_each(|at| all[start + at] = data[at]);
            } else {
                let (from, to) = (header_at(&file, new.index().0), header_at(&first, new.index().0));
                let start = all.len().next_multiple_of(128);
                all.resize(start, 0);
                all.extend(data);
                all[to..][..HEADER_BYTES].copy_from_slice(&cubin[from..][..HEADER_BYTES]);
                all[to + OFFSET_FIELD..][..8].copy_from_slice(&(start as u64).to_le_bytes());
            }
        }
    }
    all
}

#[test]
fn examples_with_every_instruction_displaced() {
    let verdict = EXAMPLES.check_all("empty");
    // Those that cannot move are few: collective sequences, for the most part.
    assert!(verdict.displaced > 5000 && verdict.in_place * 50 < verdict.displaced, "{verdict:?}");
}

#[test]
fn examples_under_each_study() {
    for (study, least) in [("branches", 300), ("memory", 500), ("values", 3000), ("faults", 3000)] {
        assert!(EXAMPLES.check_all(study).displaced > least, "{study}");
    }
}

#[test]
fn awkward_kernels_with_every_instruction_displaced() {
    assert!(AWKWARD.check(&kernels_of(&AWKWARD.cubin), "empty", SMALL_BLOCK).displaced > 2000);
}

#[test]
fn handlers_that_must_spill() {
    assert!(AWKWARD.check(&["crowded"], "everything", LARGE_BLOCK).stack_bytes > 32);
    assert!(AWKWARD.check(&["full"], "branches", SMALL_BLOCK).stack_bytes > 0);
}

#[test]
fn handlers_that_part_and_overwrite() {
    let kernels = ["many_predicates", "pointers", "apart", "tensor", "pipeline", "system_calls"];
    assert!(AWKWARD.check(&kernels, "everything", SMALL_BLOCK).displaced > 300);
}

#[test]
fn rare_forms_and_calls() {
    for (cubin, instrument) in
        [(built::forms(), "empty"), (built::calls("-O2"), "values"), (built::calls("-G"), "memory")]
    {
        assert!(Subject::new(cubin).check_all(instrument).displaced > 20);
    }
}
