//! Checks cubins by hand: `sass-check NVDISASM ORIGINAL [--may-overwrite] [REWRITTEN…]`.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use whyslow_sass_check::Original;

fn main() -> Result<ExitCode, String> {
    let (flags, paths): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|argument| argument == "--may-overwrite");
    let [nvdisasm, path, rewritten @ ..] = &paths[..] else {
        return Err("usage: sass-check NVDISASM ORIGINAL [--may-overwrite] [REWRITTEN…]".into());
    };
    let read = |path: &str| fs::read(path).map_err(|error| format!("{path}: {error}"));
    let original = Original::read(Path::new(nvdisasm), &read(path)?).map_err(|fault| fault.to_string())?;
    let mut faults = if rewritten.is_empty() { original.hazards() } else { Vec::new() };
    for path in rewritten {
        let verdict = original.check(&read(path)?, !flags.is_empty());
        eprintln!(
            "{path}: {} displaced, {} in place, {} faults",
            verdict.displaced,
            verdict.in_place,
            verdict.faults.len()
        );
        faults.extend(verdict.faults);
    }
    faults.iter().for_each(|fault| println!("{fault}"));
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
