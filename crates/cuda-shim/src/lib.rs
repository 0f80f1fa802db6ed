//! The library that `whyslow gpu` preloads into a CUDA program.
//!
//! It exports no function of CUDA's. Instead [`attach`] finds every copy of the runtime, static or shared, and
//! overwrites the start of its functions. For the CPU, all of them lead to the stand-in runtime in [`cpu`]. For a
//! device, only registration and launches are diverted, to [`device`], and the real runtime does the rest.
//! For the SASS level, it is the driver's functions that are diverted, to [`device::sass`]. In each case the
//! kernels that run come from [`study`].
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod abi;
mod attach;
mod cpu;
mod device;
mod ptx;
mod redirect;
mod registry;
mod study;
