//! Generates counters and a trace port for a Verilog design, from a file that names its signals.
//!
//! The result is three files: synthesizable logic, a `bind` that attaches it in simulation, and the host side that writes
//! a compact trace and AutoCounter's CSV. Nothing in them drives the design.

mod design;
mod expression;
mod packet;
mod plan;
mod spec;

use std::io;
use std::path::{Path, PathBuf};

use minijinja::{Environment, UndefinedBehavior};

pub(crate) use self::expression::is_identifier;
pub(crate) use self::plan::MAX_EVENTS;

const TEMPLATES: [(&str, &str); 3] = [
    (".sv", include_str!("templates/logic.sv.jinja")),
    ("_bind.sv", include_str!("templates/bind.sv.jinja")),
    ("_host.cpp", include_str!("templates/host.cpp.jinja")),
];

/// Why no probe could be generated.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum ProbeError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    #[error(transparent)]
    Elf(#[from] whyslow_symbols::Error),
}

/// What is wrong, and at which byte of the probe file.
struct Fault {
    at: usize,
    problem: String,
}

fn fault<T>(value: &toml::Spanned<T>, problem: impl ToString) -> Fault {
    Fault { at: value.span().start, problem: problem.to_string() }
}

/// What a probe file's names are looked up in.
#[derive(Default)]
pub struct Lookup<'a> {
    /// The programs whose functions `func:` triggers name.
    pub elfs: &'a [PathBuf],
    /// The design's Verilog. If there is any, each name in an expression must occur in it.
    pub sources: &'a [PathBuf],
}

/// The names and contents of the files for the probe that `path` describes.
pub fn generate(path: &Path, lookup: &Lookup) -> Result<Vec<(String, String)>, ProbeError> {
    let text = spec::read(path)?;
    let images = lookup.elfs.iter().map(whyslow_symbols::Image::open).collect::<Result<Vec<_>, _>>()?;
    let design = design::Design::read(lookup.sources)?;
    let plan = spec::parse(&text).and_then(|spec| plan::Plan::new(&spec, &design, &images)).map_err(|fault| {
        let line = 1 + text.bytes().take(fault.at).filter(|&byte| byte == b'\n').count();
        ProbeError::Invalid { path: path.to_owned(), line, problem: fault.problem }
    })?;

    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    let render = |(suffix, template)| {
        (format!("{}{suffix}", plan.name), environment.render_str(template, &plan).expect("the template fits the plan"))
    };
    Ok(TEMPLATES.map(render).into())
}
