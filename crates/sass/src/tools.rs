//! The toolkit's assembler and disassembler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tools {
    pub ptxas: PathBuf,
    pub nvdisasm: PathBuf,
}

impl Tools {
    /// A relocatable cubin.
    pub(crate) fn assemble(&self, ptx: &str, architecture: u32) -> Result<Vec<u8>, String> {
        let target = format!("-arch=sm_{architecture}");
        run(&self.ptxas, &[&target, "--compile-only", "--disable-optimizer-constants", "-o", "out"], ptx.as_bytes())
    }

    /// The code of the sections that hold these symbols, with the registers that each instruction reads and writes.
    pub(crate) fn disassemble(&self, cubin: &[u8], symbols: &[usize]) -> Result<String, String> {
        let symbols = symbols.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let text = run(&self.nvdisasm, &["-c", "-plr", "-lrm", "narrow", "-fun", &symbols], cubin)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Returns the file `out` if the options name it, and otherwise what the program prints.
pub(crate) fn run(program: &Path, options: &[&str], input: &[u8]) -> Result<Vec<u8>, String> {
    let attempt = || {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("in"), input)?;
        let mut command = Command::new(program);
        // We may be running inside the profiled program, whose children inherit our library.
        command.args(options).arg("in").current_dir(&folder).env_remove("LD_PRELOAD").stdin(Stdio::null());
        let output = command.output()?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(std::io::Error::other(said.lines().next().map_or(output.status.to_string(), str::to_owned)));
        }
        if options.contains(&"out") { fs::read(folder.path().join("out")) } else { Ok(output.stdout) }
    };
    attempt().map_err(|error| format!("{} failed: {error}", program.display()))
}
