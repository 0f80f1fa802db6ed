//! Times short loops in core cycles on a computer that is busy with other work.
//!
//! Interrupts and the core's other hardware thread only ever add time. So each loop runs for some microseconds, the
//! loops take turns for thousands of rounds, and each keeps its best time. A chain of multiplications takes its turn
//! among them and gives the clock.

use std::time::{Duration, Instant};

/// Repeats its body this many times. The pointer is to a page of its own.
pub type Kernel = unsafe fn(iterations: u64, data: *mut u8);

/// Makes a [`Kernel`] from Intel-syntax lines that run before, in and after its loop.
///
/// They find the data in `rdi`, and may change `rax`, `rcx`, `rdx`, `r8` to `r15` and the vector registers.
macro_rules! kernel {
    ([$($before:expr),*] [$($body:expr),*] $([$($after:expr),*])?) => {{
        unsafe fn run(iterations: u64, data: *mut u8) {
            // SAFETY: the lines change only registers that are declared here, and memory that the caller vouches for.
            unsafe {
                std::arch::asm!(
                    $($before,)* ".p2align 6", "2:", $($body,)* "dec rsi", "jnz 2b", $($($after,)*)?
                    inout("rsi") iterations => _, inout("rdi") data => _,
                    out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("sysv64"),
                )
            }
        }
        run as $crate::calibrate::probes::timer::Kernel
    }};
}
pub(super) use kernel;

/// The latency of `imul` on every x86-64 core with out-of-order execution since Core 2 and Zen, but for the Atoms.
pub const MULTIPLY_CYCLES: f64 = 3.0;
const SAMPLE: Duration = Duration::from_micros(15);

#[repr(align(4096))]
struct Page([u64; 512]);

/// A kernel with its data.
pub struct Probe {
    kernel: Kernel,
    /// How much work an iteration does.
    units: f64,
    page: Box<Page>,
}

impl Probe {
    /// The data is a page of zeros with `words` at its start.
    ///
    /// # Safety
    /// The host must have the kernel's instructions, and the kernel must stay within that page.
    pub unsafe fn new(kernel: Kernel, units: u32, words: &[u64]) -> Self {
        let mut page = Box::new(Page([0; 512]));
        page.0[..words.len()].copy_from_slice(words);
        Self { kernel, units: units.into(), page }
    }

    fn seconds(&mut self, iterations: u64) -> f64 {
        // SAFETY: the promise made to `new`.
        seconds(|| unsafe { (self.kernel)(iterations, self.page.0.as_mut_ptr().cast()) })
    }

    /// How many iterations make one sample.
    fn sample_length(&mut self) -> u64 {
        let trial = (0..8).map(|_| self.seconds(64)).fold(f64::INFINITY, f64::min) / 64.0;
        ((SAMPLE.as_secs_f64() / trial) as u64).clamp(8, 1 << 16)
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Calls `round` until `duration` has passed, and at least once.
pub fn repeat_for(duration: Duration, mut round: impl FnMut()) {
    let start = Instant::now();
    round();
    while start.elapsed() < duration {
        round();
    }
}

fn multiplications() -> Probe {
    // SAFETY: baseline instructions, and no memory.
    unsafe { Probe::new(kernel!([] [".rept 64", "imul rax, rax", ".endr"]), 64, &[]) }
}

/// The clock at this moment. A server's can move by a fifth from one second to the next.
pub fn hertz_now() -> f64 {
    const ITERATIONS: u64 = 256;
    let mut probe = multiplications();
    let best = (0..5).map(|_| probe.seconds(ITERATIONS)).fold(f64::INFINITY, f64::min);
    MULTIPLY_CYCLES * probe.units * ITERATIONS as f64 / best
}

/// Probes that take turns.
pub struct Race {
    /// The first is the chain of multiplications.
    entrants: Vec<Entrant>,
    /// Seconds that reading the time takes.
    overhead: f64,
}

struct Entrant {
    probe: Probe,
    iterations: u64,
    best: f64,
}

impl Race {
    pub fn new() -> Self {
        let mut race = Self { entrants: Vec::new(), overhead: f64::INFINITY };
        race.enter(multiplications());
        race
    }

    pub fn enter(&mut self, mut probe: Probe) -> Lane {
        self.entrants.push(Entrant { iterations: probe.sample_length(), best: f64::INFINITY, probe });
        Lane(self.entrants.len() - 1)
    }

    pub fn run(&mut self, duration: Duration) {
        repeat_for(duration, || {
            self.overhead = self.overhead.min(seconds(|| ()));
            for Entrant { probe, iterations, best } in &mut self.entrants {
                // The first run brings in the code and data, and trains the predictors.
                *best = best.min(probe.seconds(*iterations)).min(probe.seconds(*iterations));
            }
        });
    }

    pub fn hertz(&self) -> f64 {
        MULTIPLY_CYCLES / self.seconds_per_unit(Lane(0))
    }

    /// The least that a probe has taken for a unit of its work.
    pub fn cycles(&self, lane: Lane) -> f64 {
        self.seconds_per_unit(lane) * self.hertz()
    }

    fn seconds_per_unit(&self, Lane(index): Lane) -> f64 {
        let Entrant { probe, iterations, best } = &self.entrants[index];
        (best - self.overhead) / *iterations as f64 / probe.units
    }
}

/// A probe's place in a race.
#[derive(Clone, Copy)]
pub struct Lane(usize);
