//! Compiles a handler file with nvcc, and keeps the result for as long as nothing that went into it changes.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use whyslow_compile_cache::{Built, find_or_build, prerequisites};
use whyslow_sass::Tools;

/// The text of `whyslow.cuh`.
pub const HEADER: &str = include_str!("../cuda/whyslow.cuh");
/// The oldest that has warp reductions. A program is raised to it only where the executor allows.
const ARCHITECTURE: &str = "-arch=compute_80";

#[derive(Clone, Debug, Default)]
pub struct Compiler {
    /// Otherwise it is looked for.
    pub nvcc: Option<PathBuf>,
    pub options: Vec<String>,
}

impl Compiler {
    /// Where nvcc is.
    pub fn find(&self) -> Result<PathBuf> {
        if let Some(nvcc) = &self.nvcc {
            return Ok(nvcc.clone());
        }
        let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(|it| Path::new(&it).join("bin"));
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = homes.chain(env::split_paths(&path)).chain(["/usr/local/cuda/bin".into()]);
        folders.map(|folder| folder.join("nvcc")).find(|nvcc| nvcc.is_file()).context(
            "handlers are compiled with nvcc, which is not in $CUDA_HOME, on the PATH or in /usr/local/cuda; \
             install the CUDA toolkit (it needs no GPU), or give --nvcc FILE",
        )
    }

    /// The toolkit's other programs lie beside nvcc, or beside what it is a link to.
    pub fn tools(&self) -> Result<Tools> {
        let nvcc = std::path::absolute(self.find()?)?;
        let beside = [Some(nvcc.clone()), nvcc.canonicalize().ok()]
            .into_iter()
            .flatten()
            .filter_map(|it| Some(it.parent()?.to_owned()));
        let folders: Vec<_> = beside.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())).collect();
        let find = |name: &str| {
            let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
            Ok::<_, anyhow::Error>(std::path::absolute(found.with_context(|| {
                format!(
                    "machine code is rewritten with the CUDA toolkit's {name}, which is not beside nvcc or on the PATH"
                )
            })?)?)
        };
        Ok(Tools { ptxas: find("ptxas")?, nvdisasm: find("nvdisasm")? })
    }

    /// The PTX of the user's file.
    pub(crate) fn file(&self, path: &Path) -> Result<String> {
        let cannot_read = || format!("cannot read the handler file {}", path.display());
        let absolute = fs::canonicalize(path).with_context(cannot_read)?;
        ensure!(absolute.is_file(), "{}: it is not a plain file", cannot_read());
        // nvcc hands its arguments to a shell, so the name goes to the preprocessor instead.
        let name = absolute.to_str().filter(|name| !name.contains(['"', '\n', '\r']));
        let name = name.with_context(|| format!("nvcc cannot take the path {absolute:?}; rename the file"))?;
        self.text(&format!("#include \"{name}\"\n"), &path.display().to_string())
    }

    /// The PTX of `source`, which messages call `name`.
    pub(crate) fn text(&self, source: &str, name: &str) -> Result<String> {
        let nvcc = self.find()?;
        let version = Command::new(&nvcc).arg("--version").stdin(Stdio::null()).output();
        let version = version.with_context(|| format!("cannot run {}; name another with --nvcc", nvcc.display()))?;
        let added = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH"].map(env::var_os);
        // Options may name folders relative to this one.
        let here = env::current_dir().ok().filter(|_| !self.options.is_empty());
        let key = format!("{:?}", (&nvcc, version.stdout, &self.options, added, here, ARCHITECTURE, HEADER, source));
        let ptx = find_or_build("handlers", &key, |scratch| self.run(&nvcc, source, name, scratch))?;
        fs::read_to_string(ptx.path()).with_context(|| format!("cannot read {}", ptx.path().display()))
    }

    fn run(&self, nvcc: &Path, source: &str, name: &str, scratch: &Path) -> Result<Built> {
        let [unit, ptx, rule] = ["handlers.cu", "handlers.ptx", "handlers.d"].map(|name| scratch.join(name));
        fs::write(scratch.join("whyslow.cuh"), HEADER)?;
        fs::write(&unit, source)?;
        let has =
            |prefixes: &[&str]| self.options.iter().any(|it| prefixes.iter().any(|prefix| it.starts_with(prefix)));
        let mut command = Command::new(nvcc);
        command.args((!has(&["-arch", "--gpu-architecture"])).then_some(ARCHITECTURE));
        command.args((!has(&["-std", "--std"])).then_some("-std=c++17")).args(&self.options);
        command.args(["-ptx", "-MD", "-MF"]).arg(&rule).arg("-I").arg(scratch).arg(&unit).arg("-o").arg(&ptx);
        let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {}", nvcc.display()))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let said = said.replace(&*unit.to_string_lossy(), name).replace(&format!("{}/", scratch.display()), "");
            bail!(
                "{name} does not compile. Correct what nvcc names here; `whyslow gpu --print header` shows the interface.\n{}",
                said.trim_end()
            );
        }
        let missing = || format!("{} made no PTX; name NVIDIA's compiler with --nvcc", nvcc.display());
        let rule = fs::read(rule).ok().filter(|_| ptx.is_file()).with_context(missing)?;
        Ok(Built { file: ptx, inputs: prerequisites(&rule) })
    }
}
