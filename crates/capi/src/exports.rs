//! The functions of `whyslow.h`, which documents them. A pointer that may be null arrives as an `Option`.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use anyhow::{Context, Result};

use crate::boundary::{Guarded, Text, attempt, create, free, given, status};
use crate::config::Config;
use crate::pause::Pause;
use crate::ram::Ram;
use crate::run::Run;

type Core = Guarded<Run>;

fn configure(config: Option<&mut Config>, change: impl FnOnce(&mut Config) -> Result<()>) -> c_int {
    status(|| change(given(config, "config")?))
}

#[inline]
fn operate(core: Option<&mut Core>, work: impl FnOnce(&mut Run) -> Result<()>) -> c_int {
    status(|| given(core, "core")?.with(work))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_ram_new(size: u64) -> Option<Box<Ram>> {
    create(|| Ram::new(size))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_ram_bytes(ram: Option<&Ram>) -> *mut u8 {
    attempt(|| Ok(given(ram, "ram")?.bytes.as_mut_ptr())).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_ram_free(ram: Option<Box<Ram>>) {
    free(ram);
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_new(program: Text) -> Option<Box<Config>> {
    create(|| Ok(Config::new(program.filled("program")?.into())))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_free(config: Option<Box<Config>>) {
    free(config);
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_machine(config: Option<&mut Config>, machine: Text) -> c_int {
    configure(config, |config| machine.unicode("machine").map(|name| config.machine = Some(name.into())))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_set(config: Option<&mut Config>, assignment: Text) -> c_int {
    configure(config, |config| assignment.unicode("assignment").map(|text| config.overrides.push(text.into())))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_argument(config: Option<&mut Config>, argument: Text) -> c_int {
    configure(config, |config| argument.bytes("argument").map(|text| config.args.push(text.into())))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_hart(config: Option<&mut Config>, hart: u32) -> c_int {
    status(|| given(config, "config").map(|config| config.hart = hart))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_interpret(config: Option<&mut Config>) -> c_int {
    status(|| given(config, "config").map(|config| config.interpret = true))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_map(config: Option<&mut Config>, base: u64, size: u64, kind: c_int) -> c_int {
    configure(config, |config| config.map(base, size, kind))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_map_rest(config: Option<&mut Config>) -> c_int {
    status(|| given(config, "config").map(|config| config.maps_rest = true))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_config_share(config: Option<&mut Config>, base: u64, ram: Option<&Ram>) -> c_int {
    configure(config, |config| config.share(base, &given(ram, "ram")?.shared))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_new(config: Option<&Config>) -> Option<Box<Core>> {
    create(|| Run::new(given(config, "config")?).map(Guarded::new))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_free(core: Option<Box<Core>>) {
    free(core);
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_clock(core: Option<&mut Core>, hertz: Option<&mut MaybeUninit<u64>>) -> c_int {
    operate(core, |run| {
        given(hertz, "hertz")?.write(run.clock_hz);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_run(core: Option<&mut Core>, until: u64, pause: Option<&mut MaybeUninit<Pause>>) -> c_int {
    operate(core, |run| {
        given(pause, "pause")?.write(run.advance(until)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_answer(core: Option<&mut Core>, value: u64, delay: u64) -> c_int {
    operate(core, |run| run.answer(Some(value), delay))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_refuse(core: Option<&mut Core>, delay: u64) -> c_int {
    operate(core, |run| run.answer(None, delay))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_idle(core: Option<&mut Core>, until: u64) -> c_int {
    operate(core, |run| run.idle(until))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_interrupts(core: Option<&mut Core>, lines: u32) -> c_int {
    operate(core, |run| run.set_interrupts(lines.into()))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_cancel_reservation(core: Option<&mut Core>, base: u64, size: u64) -> c_int {
    operate(core, |run| run.cancel_reservation(base, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn whyslow_core_read(core: Option<&mut Core>, address: u64, bytes: *mut u8, size: usize) -> c_int {
    operate(core, |run| {
        let (bytes, ram) = (given(NonNull::new(bytes), "bytes")?, run.ram_at(address, size)?);
        // SAFETY: `ram_at` has checked the one range, and the caller vouches for the other.
        unsafe { ptr::copy(ram, bytes.as_ptr(), size) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn whyslow_core_write(core: Option<&mut Core>, address: u64, bytes: *mut u8, size: usize) -> c_int {
    operate(core, |run| {
        let (bytes, ram) = (given(NonNull::new(bytes), "bytes")?, run.ram_at(address, size)?);
        // SAFETY: `ram_at` has checked the one range, and the caller vouches for the other.
        unsafe { ptr::copy(bytes.as_ptr(), ram, size) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_check_path(core: Option<&mut Core>, path: Text) -> c_int {
    operate(core, |run| run.check_path(path.filled("path")?.as_ref()))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_save(core: Option<&mut Core>, path: Text) -> c_int {
    operate(core, |run| run.save(path.filled("path")?.as_ref()))
}

#[unsafe(no_mangle)]
extern "C" fn whyslow_core_summary(core: Option<&mut Core>) -> *const c_char {
    let summary = |run: &mut Run| {
        Ok(run.summary.as_ref().context("there is no summary yet; call whyslow_core_save first")?.as_ptr())
    };
    attempt(|| given(core, "core")?.with(summary)).unwrap_or(ptr::null())
}
