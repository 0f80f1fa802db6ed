//! Valgrind's and Callgrind's flags: those that are honoured, those that change nothing, and the refusal of the rest.

use std::ffi::OsString;

use anyhow::{Context, bail, ensure};
use whyslow_engine::Detail;
use whyslow_engine::callgrind::{Hook, Rules};
use whyslow_formats::Layout;

/// They tune Valgrind's own workings, or its reports of errors, of which Callgrind makes none. Positions are always
/// written in full, which every reader takes, and threads always take fair turns.
const WITHOUT_EFFECT: [&str; 19] = [
    "--avg-transtab-entry-size",
    "--compress-pos",
    "--error-exitcode",
    "--error-limit",
    "--fair-sched",
    "--keep-debuginfo",
    "--max-stackframe",
    "--max-threads",
    "--num-callers",
    "--num-transtab-sectors",
    "--read-inline-info",
    "--read-var-info",
    "--run-cxx-freeres",
    "--run-libc-freeres",
    "--show-below-main",
    "--show-error-list",
    "--smc-check",
    "--suppressions",
    "--valgrind-stacksize",
];

/// Each is honoured with this value alone.
const FIXED: [(&str, &str); 17] = [
    ("--cacheuse", "no"),
    ("--collect-bus", "no"),
    ("--collect-jumps", "no"),
    ("--cycle-estimation", "no"),
    ("--demangle", "yes"),
    ("--dump-bb", "no"),
    ("--dump-every-bb", "0"),
    ("--log-fd", "2"),
    ("--separate-callers", "0"),
    ("--separate-recs", "1"),
    ("--simulate-wb", "no"),
    ("--skip-direct-rec", "yes"),
    ("--time-stamp", "no"),
    ("--tool", "callgrind"),
    ("--track-fds", "no"),
    ("--vgdb", "no"),
    ("--xml", "no"),
];

/// A cache's bytes, ways and bytes per line, with the flag as it was typed.
pub struct Geometry {
    pub flag: String,
    pub size: u64,
    pub ways: u64,
    pub line: u64,
}

pub struct Flags {
    pub rules: Rules,
    pub out_file: String,
    pub log_file: Option<String>,
    pub is_quiet: bool,
    pub are_children_silent: bool,
    pub traces_children: bool,
    pub skipped_children: Vec<String>,
    /// `--I1`, `--D1` and `--LL`.
    pub caches: [Option<Geometry>; 3],
    pub simulates_caches: bool,
    pub simulates_branches: bool,
    pub simulates_prefetcher: bool,
    /// The nanoseconds in a unit of `sysTime`.
    pub system_time_unit: Option<u64>,
    pub combines_dumps: bool,
    pub layout: Layout,
    pub skips_plt: bool,
    pub skipped_functions: Vec<String>,
    pub skipped_objects: Vec<String>,
    pub machine: Option<String>,
    pub overrides: Vec<String>,
    pub detail: Detail,
    pub heap: bool,
    /// Where whyslow's own profile goes, if not beside the first file of Callgrind's.
    pub profile: Option<String>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    has_tool: bool,
}

impl Flags {
    /// `from_environment` is the value of `VALGRIND_OPTS`, which comes first.
    pub fn parse(from_environment: &str, words: &[OsString]) -> anyhow::Result<Self> {
        let count = words.iter().take_while(|word| word.as_encoded_bytes().starts_with(b"-") && *word != "--").count();
        let (own, command) = words.split_at(count);
        let mut flags = Self::for_command(command.strip_prefix(&["--".into()]).unwrap_or(command).to_vec());
        from_environment.split_whitespace().try_for_each(|word| flags.take(word)).context("in VALGRIND_OPTS")?;
        for word in own {
            flags.take(word.to_str().with_context(|| format!("{} is not UTF-8; spell it so", word.display()))?)?;
        }
        ensure!(
            flags.has_tool,
            "Valgrind's default is --tool=memcheck, and whyslow is Callgrind alone; add --tool=callgrind"
        );
        ensure!(!flags.command.is_empty(), "no program is named; put it after the flags");
        flags.layout.has_lines |= !flags.layout.has_addresses;
        flags.simulates_caches |= flags.simulates_prefetcher;
        flags.rules.times_system_calls = flags.system_time_unit.is_some();
        Ok(flags)
    }

    fn for_command(command: Vec<OsString>) -> Self {
        Self {
            rules: Rules {
                instruments_at_start: true,
                collects_at_start: true,
                separates_threads: false,
                hooks: Vec::new(),
                times_system_calls: false,
            },
            out_file: "callgrind.out.%p".into(),
            log_file: None,
            is_quiet: false,
            are_children_silent: false,
            traces_children: false,
            skipped_children: Vec::new(),
            caches: Default::default(),
            simulates_caches: false,
            simulates_branches: false,
            simulates_prefetcher: false,
            system_time_unit: None,
            combines_dumps: false,
            layout: Layout { has_addresses: false, has_lines: true, compresses_names: true },
            skips_plt: true,
            skipped_functions: Vec::new(),
            skipped_objects: Vec::new(),
            machine: None,
            overrides: Vec::new(),
            detail: Detail::Fast,
            heap: false,
            profile: None,
            command,
            has_tool: false,
        }
    }

    fn take(&mut self, word: &str) -> anyhow::Result<()> {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        // As in `--memcheck:leak-check=yes`.
        if let Some((tool, name)) = name.split_once(':') {
            return if tool == "--callgrind" { self.take(&format!("--{name}={value}")) } else { Ok(()) };
        }
        let text = || {
            ensure!(!value.is_empty(), "{name} has no value; write {name}=VALUE");
            Ok(value.to_owned())
        };
        let yes = || match value {
            "yes" | "no" => Ok(value == "yes"),
            _ => bail!("{word}: write {name}=yes or {name}=no"),
        };
        let hooks = [Hook::ToggleCollect, Hook::DumpBefore, Hook::ZeroBefore, Hook::DumpAfter];
        match name {
            _ if let Some(hook) = hooks.into_iter().find(|hook| hook.flag() == name) => {
                self.rules.collects_at_start &= hook != Hook::ToggleCollect;
                self.rules.hooks.push((hook, text()?));
            }
            "--collect-atstart" => self.rules.collects_at_start = yes()?,
            "--instr-atstart" => self.rules.instruments_at_start = yes()?,
            "--separate-threads" => self.rules.separates_threads = yes()?,
            "--callgrind-out-file" => self.out_file = text()?,
            "--log-file" => self.log_file = Some(text()?),
            "-q" | "--quiet" | "-v" | "--verbose" => self.is_quiet = name.contains('q'),
            "--child-silent-after-fork" => self.are_children_silent = yes()?,
            "--trace-children" => self.traces_children = yes()?,
            "--trace-children-skip" => self.skipped_children = text()?.split(',').map(str::to_owned).collect(),
            "--I1" => self.caches[0] = Some(geometry(word, value)?),
            "--D1" => self.caches[1] = Some(geometry(word, value)?),
            "--LL" | "--L2" => self.caches[2] = Some(geometry(word, value)?),
            "--cache-sim" | "--simulate-cache" => self.simulates_caches = yes()?,
            "--branch-sim" => self.simulates_branches = yes()?,
            "--simulate-hwpref" => self.simulates_prefetcher = yes()?,
            "--collect-systime" => {
                self.system_time_unit = match value {
                    "no" => None,
                    "yes" | "msec" => Some(1_000_000),
                    "usec" => Some(1000),
                    "nsec" => Some(1),
                    _ => bail!("{word}: choose no, msec, usec or nsec"),
                }
            }
            "--combine-dumps" => self.combines_dumps = yes()?,
            "--dump-instr" => self.layout.has_addresses = yes()?,
            "--dump-line" => self.layout.has_lines = yes()?,
            "--compress-strings" => self.layout.compresses_names = yes()?,
            "--skip-plt" => self.skips_plt = yes()?,
            "--fn-skip" => self.skipped_functions.push(text()?),
            "--obj-skip" => self.skipped_objects.push(text()?),
            "--whyslow-machine" => self.machine = Some(text()?),
            "--whyslow-set" => self.overrides.push(text()?),
            "--whyslow-heap" => self.heap = yes()?,
            "--whyslow-profile" => self.profile = Some(text()?),
            "--whyslow-detail" => {
                let detail = [Detail::Fast, Detail::Shotgun, Detail::Full].into_iter().find(|it| it.name() == value);
                self.detail = detail.with_context(|| format!("{word}: choose fast, shotgun or full"))?;
            }
            _ if WITHOUT_EFFECT.contains(&name) => {}
            _ => match FIXED.iter().find(|fixed| fixed.0 == name) {
                Some(&(_, only)) if only == value => self.has_tool |= name == "--tool",
                Some((_, only)) => bail!("whyslow cannot honour {word}; use {name}={only}, or run this under Valgrind"),
                None => bail!("whyslow cannot honour {name}; leave it out, or run this under Valgrind"),
            },
        }
        Ok(())
    }
}

fn geometry(word: &str, value: &str) -> anyhow::Result<Geometry> {
    let numbers: Result<Vec<u64>, _> = value.split(',').map(|number| number.trim().parse()).collect();
    let Ok(&[size, ways, line]) = numbers.as_deref() else {
        bail!("{word}: write the cache's bytes, its ways and the bytes of a line, as in 32768,8,64");
    };
    Ok(Geometry { flag: word.to_owned(), size, ways, line })
}
