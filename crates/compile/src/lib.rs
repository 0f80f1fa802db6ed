//! Compiles C and C++ for a described machine, with optimisation and debug data.
//!
//! The caller gives a [`Recipe`] and a machine to [`compile`], and gets an executable that the engine can run on that
//! machine. GCC does the work. The result is cached until a source, a header, a library, a flag or the compiler
//! changes. `docs/source.md` lists the flags.

mod language;
mod target;
mod toolchain;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use whyslow_compile_cache::{Built, Product, find_or_build, prerequisites};
use whyslow_machine::Machine;

use language::Language;
pub use language::{is_input, is_source};
pub use target::Platform;
use target::{Target, optimises_at_link};
use toolchain::Toolchain;
pub use toolchain::usual_compiler;

/// They change what GCC reads or runs.
const VARIABLES: [&str; 6] =
    ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"];

/// What to compile, and how.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// C, C++ and assembly files, objects and archives. The first names the program.
    pub sources: Vec<PathBuf>,
    /// For compiling and linking. They follow whyslow's own and the machine's, and so prevail.
    pub flags: Vec<String>,
    /// A GCC for the machine's instruction set. Otherwise Debian's is looked for.
    pub compiler: Option<PathBuf>,
    /// Make a program for the machine's board, with picolibc and semihosting. RV32 always gets one.
    pub bare_metal: bool,
}

/// A compiled program. Its file stays in place at least as long as this value.
#[derive(Debug)]
pub struct Executable {
    product: Product,
    /// The compiler and its flags for compiling, for people to read.
    pub command: Vec<String>,
    /// What the compiler warned of. Empty if the program came from the cache.
    pub warnings: String,
}

impl Executable {
    pub fn path(&self) -> &Path {
        self.product.path()
    }
}

impl Recipe {
    /// Whether [`compile`] makes the same program for both machines.
    pub fn is_alike_for(&self, one: &Machine, other: &Machine) -> bool {
        Target::new(self, one).ok().is_some_and(|one| Target::new(self, other).ok() == Some(one))
    }
}

/// Compiles and links, or finds that done. No thread outlives the call.
pub fn compile(recipe: &Recipe, machine: &Machine) -> Result<Executable> {
    let name = recipe.sources.first().and_then(|first| first.file_stem()).context("name a source file to compile")?;
    for source in &recipe.sources {
        let metadata = source.metadata().with_context(|| format!("cannot read the source {}", source.display()))?;
        ensure!(metadata.is_file(), "{} is not a plain file; name a C or C++ source", source.display());
        ensure!(is_input(source), "{} is not a source; its name must end in {}", source.display(), language::ENDINGS);
    }
    let target = Target::new(recipe, machine)?;
    let has_cpp = recipe.sources.iter().any(|source| Language::of(source) == Some(Language::Cpp));
    let toolchain = Toolchain::find(target.platform, recipe.compiler.as_deref(), has_cpp)?;
    // Debug data names the working folder, and any path may be relative to it.
    let surroundings = (env::current_dir().ok(), VARIABLES.map(env::var_os));
    let key = format!("{:?}", (&toolchain, &target, &recipe.sources, surroundings));

    let mut warnings = String::new();
    let product = find_or_build("programs", &key, |scratch| {
        let build = Build { toolchain: &toolchain, target: &target, scratch };
        let mut objects = build.compile_all(&recipe.sources)?;
        let program = build.link(&objects, name, has_cpp)?;
        let file = program.file.clone();
        objects.push(program);
        warnings = objects.iter().map(|step| &*step.warnings).collect();
        let flag_files = recipe.flags.iter().filter_map(|flag| flag.strip_prefix('@')).map(PathBuf::from);
        let inputs = objects.into_iter().flat_map(|step| step.inputs).chain(flag_files);
        Ok(Built { file, inputs: inputs.chain([toolchain.path.clone()]).collect() })
    })?;
    let command = [toolchain.name()].into_iter().chain(target.compile_flags).collect();
    Ok(Executable { product, command, warnings })
}

struct Build<'a> {
    toolchain: &'a Toolchain,
    target: &'a Target,
    scratch: &'a Path,
}

/// What one run of the compiler did.
struct Step {
    file: PathBuf,
    inputs: Vec<PathBuf>,
    warnings: String,
}

impl Build<'_> {
    fn compile_all(&self, sources: &[PathBuf]) -> Result<Vec<Step>> {
        let numbered: Vec<_> = sources.iter().enumerate().collect();
        let share = sources.len().div_ceil(thread::available_parallelism().map_or(1, usize::from));
        let compile = |part: &[(usize, &PathBuf)]| -> Result<Vec<_>> {
            part.iter().map(|&(number, source)| self.compile_one(number, source)).collect()
        };
        thread::scope(|scope| {
            let workers: Vec<_> = numbered.chunks(share).map(|part| scope.spawn(move || compile(part))).collect();
            let parts: Vec<_> = workers.into_iter().map(|worker| worker.join().expect("no step panics")).collect();
            Ok(parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }

    fn compile_one(&self, number: usize, source: &Path) -> Result<Step> {
        // GCC would take such a name for an option, or for a file of them.
        let is_misleading = matches!(source.as_os_str().as_bytes().first(), Some(b'-' | b'@'));
        let path = if is_misleading { Path::new(".").join(source) } else { source.to_owned() };
        let Some(language) = Language::of(source) else {
            return Ok(Step { file: path.clone(), inputs: vec![path], warnings: String::new() });
        };
        let [file, rule, assembler_rule] =
            ["o", "d", "as.d"].map(|ending| self.scratch.join(format!("{number}.{ending}")));
        let mut command = self.toolchain.command();
        command.args(["-x", language.name()]).args(self.target.flags_for(language)).args(&self.target.compile_flags);
        command.args(["-c", "-MD", "-MF"]).arg(&rule).arg(&path).arg("-o").arg(&file);
        // With -flto, objects record the assembler's options, and the link wants those to agree.
        let is_assembly = matches!(language, Language::Assembly | Language::PreprocessedAssembly);
        if is_assembly || !optimises_at_link(&self.target.compile_flags) {
            command.args(["-Xassembler", "--MD", "-Xassembler"]).arg(&assembler_rule);
        }
        let warnings = self.toolchain.run(command, &file, &format!("{} does not compile", source.display()))?;
        // Plain assembly is not preprocessed, and gets no rule.
        let mut inputs = prerequisites(&fs::read(rule).unwrap_or_default());
        // Only the assembler knows of `.include` and `.incbin`. It also lists GCC's temporary file, which is gone.
        let assembled = prerequisites(&fs::read(assembler_rule).unwrap_or_default());
        inputs.extend(assembled.into_iter().filter(|input| input.is_file()));
        inputs.push(path);
        Ok(Step { file, inputs, warnings })
    }

    fn link(&self, objects: &[Step], name: &OsStr, has_cpp: bool) -> Result<Step> {
        let (folder, rule) = (self.scratch.join("linked"), self.scratch.join("link.d"));
        fs::create_dir(&folder)?;
        let file = folder.join(name);
        let mut command = self.toolchain.command();
        command.args(objects.iter().map(|object| &object.file));
        command.args(&self.target.compile_flags).args(&self.target.link_flags).args(self.target.libraries(has_cpp));
        command.args(["-Xlinker", "--dependency-file", "-Xlinker"]).arg(&rule).arg("-o").arg(&file);
        let warnings = self.toolchain.run(command, &file, "the program does not link")?;
        // The linker escapes nothing, but repeats each name as a line `NAME:`. Its temporary files are gone by now.
        let rule = fs::read(rule).unwrap_or_default();
        let names = rule.split(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b":"));
        let inputs = names.map(|name| PathBuf::from(OsStr::from_bytes(name))).filter(|path| path.is_file()).collect();
        Ok(Step { file, inputs, warnings })
    }
}
