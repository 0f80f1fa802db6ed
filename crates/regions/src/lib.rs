//! Marks named regions of a program for whyslow, which then reports and compares each by itself.
//!
//! ```
//! let sum: u64 = whyslow_regions::measure("sum", || (1..=100).sum());
//! assert_eq!(sum, 5050);
//!
//! let _region = whyslow_regions::enter("until the end of this scope");
//! ```
//!
//! Outside whyslow a mark is a few instructions that change nothing, and on processors other than x86-64 and RISC-V it
//! is none at all. The compiler may move work that touches no memory across a mark, so pass a benchmark's inputs and
//! results through `core::hint::black_box`.

#![no_std]
#![warn(missing_docs)]

use core::marker::PhantomData;

const BEGIN: usize = 0x5753_0000;
const END: usize = BEGIN + 1;

/// A region that ends when this is dropped.
#[must_use = "the region ends as soon as this is dropped"]
pub struct Region<'a> {
    name: &'a str,
    /// A region must end in the thread that began it.
    thread: PhantomData<*const ()>,
}

/// Begins a region.
#[inline(always)]
pub fn enter(name: &str) -> Region<'_> {
    request(BEGIN, name);
    Region { name, thread: PhantomData }
}

/// Does `work` in a region.
#[inline(always)]
pub fn measure<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let _region = enter(name);
    work()
}

impl Drop for Region<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        request(END, self.name);
    }
}

/// Valgrind's sequence for a request, which ignores a number that it does not know.
#[inline(always)]
fn request(number: usize, name: &str) {
    let _words = [number, name.as_ptr() as usize, name.len(), 0, 0, 0];
    #[cfg(all(target_arch = "x86_64", target_pointer_width = "64", not(miri)))]
    // SAFETY: the rotations make two whole turns and the exchange changes nothing. Valgrind may answer in `rdx`.
    unsafe {
        core::arch::asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") _words.as_ptr(), out("rdx") _, options(nostack),
        );
    }
    #[cfg(all(any(target_arch = "riscv32", target_arch = "riscv64"), not(miri)))]
    // SAFETY: these write only to the zero register, and `a0` to itself. Valgrind may answer in `a3`.
    unsafe {
        #[cfg(target_arch = "riscv64")]
        macro_rules! last_shifts {
            () => {
                "srli x0, x0, 51; srli x0, x0, 61"
            };
        }
        #[cfg(target_arch = "riscv32")]
        macro_rules! last_shifts {
            () => {
                "srli x0, x0, 19; srli x0, x0, 29"
            };
        }
        core::arch::asm!(
            ".option push; .option norvc; srli x0, x0, 3; srli x0, x0, 13", last_shifts!(), "or a0, a0, a0; .option pop",
            in("a4") _words.as_ptr(), out("a3") _, options(nostack),
        );
    }
}
