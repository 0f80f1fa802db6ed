//! Compiles a handler file with nvcc, and keeps the result for as long as nothing that went into it changes.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::hash;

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

#[derive(Serialize, Deserialize)]
struct Cached {
    /// Every file that the compiler read, with its hash.
    inputs: Vec<(PathBuf, u64)>,
    ptx: String,
}

fn hash_of(path: &Path) -> Option<u64> {
    fs::read(path).ok().map(|bytes| hash(&bytes))
}

impl Compiler {
    fn find(&self) -> Result<PathBuf> {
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
        let entry = cache_folder().map(|folder| folder.join(format!("{:016x}.json", hash(key.as_bytes()))));

        let cached = entry.as_ref().and_then(|entry| serde_json::from_slice::<Cached>(&fs::read(entry).ok()?).ok());
        if let Some(cached) = cached.filter(|it| it.inputs.iter().all(|(path, old)| hash_of(path) == Some(*old))) {
            return Ok(cached.ptx);
        }
        let compiled = self.run(&nvcc, source, name)?;
        // Without a cache, the next run is only slower.
        let _ = entry.map(|entry| keep(&entry, &compiled));
        Ok(compiled.ptx)
    }

    fn run(&self, nvcc: &Path, source: &str, name: &str) -> Result<Cached> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let [unit, ptx, rule] = ["handlers.cu", "handlers.ptx", "handlers.d"].map(|name| scratch.path().join(name));
        fs::write(scratch.path().join("whyslow.cuh"), HEADER)?;
        fs::write(&unit, source)?;
        let has =
            |prefixes: &[&str]| self.options.iter().any(|it| prefixes.iter().any(|prefix| it.starts_with(prefix)));
        let mut command = Command::new(nvcc);
        command.args((!has(&["-arch", "--gpu-architecture"])).then_some(ARCHITECTURE));
        command.args((!has(&["-std", "--std"])).then_some("-std=c++17")).args(&self.options);
        command.args(["-ptx", "-MD", "-MF"]).arg(&rule).arg("-I").arg(scratch.path()).arg(&unit).arg("-o").arg(&ptx);
        let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {}", nvcc.display()))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let said =
                said.replace(&*unit.to_string_lossy(), name).replace(&format!("{}/", scratch.path().display()), "");
            bail!(
                "{name} does not compile. Correct what nvcc names here; `whyslow gpu --print header` shows the interface.\n{}",
                said.trim_end()
            );
        }
        let missing = || format!("{} made no PTX; name NVIDIA's compiler with --nvcc", nvcc.display());
        let rule = fs::read_to_string(rule).with_context(missing)?;
        let inputs = prerequisites(&rule).filter(|path| !path.starts_with(scratch.path()));
        // A name that make's syntax has garbled gets a hash that never matches.
        let inputs = inputs.map(|path| (hash_of(&path).unwrap_or(0), path)).map(|(hash, path)| (path, hash)).collect();
        Ok(Cached { inputs, ptx: fs::read_to_string(ptx).with_context(missing)? })
    }
}

/// nvcc writes one on each line.
fn prerequisites(rule: &str) -> impl Iterator<Item = PathBuf> {
    let list = rule.split_once(" : ").map_or(rule, |(_, list)| list);
    let names = list.lines().map(|line| line.trim_end_matches('\\').trim()).filter(|name| !name.is_empty());
    names.map(|name| name.replace("\\ ", " ").into())
}

fn cache_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("whyslow/handlers"))
}

fn keep(entry: &Path, compiled: &Cached) -> Result<()> {
    let folder = entry.parent().context("a cache entry has a folder")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(compiled)?)?;
    file.persist(entry)?;
    Ok(())
}
