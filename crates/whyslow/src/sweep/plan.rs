//! Chooses a sweep's points, and makes each one's machine and program. What is wrong with all of them is refused here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::rc::Rc;
use std::{env, fs};

use anyhow::{Context, anyhow, bail, ensure};
use whyslow_explore::sweep::{Kind, MAX_POINTS, Parameter, Space, has_key, stamp};
use whyslow_guest::elf::ProgramKind;
use whyslow_machine::Machine;

use super::Args;
use crate::output::tell;
use crate::subject::{Built, Origin, Subject};

/// The value that leaves a key or a table as it is.
const AS_DESCRIBED: &str = "present";
/// A sample gives up after this many draws for each point that it wants.
const DRAWS_PER_POINT: usize = 50;
/// These differ from one login or shell to the next, and must not keep a sweep from resuming.
const PASSING_VARIABLES: [&str; 9] =
    ["_", "OLDPWD", "SHLVL", "DISPLAY", "WINDOWID", "STY", "COLUMNS", "LINES", "COLORTERM"];
const PASSING_PREFIXES: [&str; 9] =
    ["SSH_", "TERM", "TMUX", "XDG_", "DBUS_", "GNOME_", "KONSOLE_", "VSCODE_", "SLURM_"];

pub struct Plan {
    pub space: Space,
    pub points: Vec<Planned>,
    /// Present for a sample.
    pub seed: Option<u64>,
    pub warnings: Vec<String>,
}

pub struct Planned {
    pub choices: Vec<u32>,
    /// The machine that it starts from, as typed.
    name: Option<String>,
    /// For `whyslow run`.
    pub options: Vec<String>,
    /// Or why it cannot run.
    pub machine: Result<Machine, String>,
    /// Once the plan is built, each point with a machine has one, and a fingerprint.
    pub program: Option<Rc<Built>>,
    pub fingerprint: u64,
}

/// Each parameter with its value at a point.
fn chosen<'a>(space: &'a Space, choices: &'a [u32]) -> impl Iterator<Item = (&'a Parameter, &'a str)> {
    space.parameters.iter().zip(choices).map(|(parameter, &choice)| (parameter, &*parameter.values[choice as usize]))
}

fn value_of<'a>(kind: Kind, space: &'a Space, choices: &'a [u32]) -> Option<&'a str> {
    chosen(space, choices).find(|(parameter, _)| parameter.kind() == kind).map(|(_, value)| value)
}

impl Planned {
    /// Fails if the description is refused for what no other value could mend.
    fn new(args: &Args, space: &Space, subject: &Subject, choices: Vec<u32>) -> anyhow::Result<Self> {
        let name = value_of(Kind::Machine, space, &choices).or(args.machine.first().map(String::as_str));
        let varied: Vec<_> = chosen(space, &choices)
            .filter(|&(parameter, value)| parameter.kind() == Kind::Keys && value != AS_DESCRIBED)
            .flat_map(|(parameter, value)| {
                parameter.keys().map(move |key| (format!("{key}={value}"), parameter, value))
            })
            .collect();
        let mut overrides: Vec<String> = args.set.iter().chain(varied.iter().map(|(text, ..)| text)).cloned().collect();
        // Otherwise a later key would bring back half of a table that is to be absent.
        overrides[args.set.len()..].sort_by_key(|text| text.ends_with("=absent"));

        let machine = match subject.machine(name, &overrides) {
            Ok(machine) => Ok(machine),
            Err(error) => {
                let message = format!("{error:#}");
                let blamed = varied.iter().find_map(|(text, parameter, _)| {
                    Some((&parameter.origin, message.strip_prefix(&format!("--set {text}: "))?))
                });
                use whyslow_machine::Error::{NotAValue, UnknownKey, UnknownMachine, Unreadable};
                let machines = space.parameters.iter().find(|parameter| parameter.kind() == Kind::Machine);
                let on = name.filter(|_| machines.is_some()).map_or(String::new(), |name| format!(" (on {name})"));
                match (error.downcast_ref(), blamed, machines) {
                    (Some(UnknownKey { .. } | NotAValue { .. }), Some((origin, rest)), _) => {
                        bail!("{origin}: {rest}{on}")
                    }
                    (Some(UnknownKey { .. } | NotAValue { .. }), None, _) => bail!("{message}{on}"),
                    (Some(UnknownMachine { .. } | Unreadable { .. }), _, Some(list)) => {
                        bail!("{}: {message}", list.origin)
                    }
                    (_, Some((origin, rest)), _) if !origin.starts_with('-') => Err(format!("{origin}: {rest}")),
                    (_, Some((_, rest)), _) => Err(rest.to_owned()),
                    _ => Err(message),
                }
            }
        };
        let mut options: Vec<String> = name.into_iter().flat_map(|name| ["-m".into(), name.into()]).collect();
        options.extend(overrides.into_iter().flat_map(|text| ["--set".into(), text]));
        options
            .extend(value_of(Kind::Cflags, space, &choices).into_iter().flat_map(|it| ["--cflags".into(), it.into()]));
        let name = name.map(String::from);
        Ok(Self { choices, name, options, machine, program: None, fingerprint: 0 })
    }
}

impl Plan {
    pub fn new(args: &Args, space: Space, subject: &Subject) -> anyhow::Result<Self> {
        if let Some(flags) = space.parameters.iter().find(|parameter| parameter.kind() == Kind::Cflags) {
            let has_sources = matches!(subject.origin, Origin::Sources(_));
            ensure!(has_sources, "{}: flags are for sources; give those in place of the program", flags.origin);
        }
        let sample = args.sample.map(|size| size as usize).filter(|&size| size < space.size());
        ensure!(
            sample.is_some() || space.size() <= MAX_POINTS,
            "the grid has more than the {MAX_POINTS} points that a sweep can take; list fewer values, or give --sample N"
        );
        let seed = sample.map(|_| args.conditions.seed);
        let candidates: Box<dyn Iterator<Item = Vec<u32>>> = match sample.zip(seed) {
            Some((size, seed)) => Box::new(space.draws(seed).take(size * DRAWS_PER_POINT + 500)),
            None => Box::new(space.grid()),
        };
        // For each machine, the first complaint, until one of its points turns out to be valid.
        let machines = space.parameters.iter().find(|it| it.kind() == Kind::Machine).map_or(1, |it| it.values.len());
        let mut complaints = BTreeMap::<Option<String>, Option<String>>::new();
        let (mut points, mut skipped) = (Vec::new(), 0);
        for choices in candidates {
            let is_full = sample == Some(points.len());
            if is_full && complaints.len() == machines && complaints.values().all(Option::is_none) {
                break;
            }
            let name = value_of(Kind::Machine, &space, &choices).map(String::from);
            let point = Planned::new(args, &space, subject, choices)?;
            let complaint = point.machine.as_ref().err();
            let first = complaints.entry(name).or_insert(complaint.cloned());
            *first = first.take().filter(|_| complaint.is_some());
            match (is_full, sample.and(complaint)) {
                (true, _) => {}
                (false, Some(_)) => skipped += 1,
                (false, None) => points.push(point),
            }
        }
        if let Some((name, complaint)) = complaints.into_iter().find_map(|(name, first)| Some((name, first?))) {
            bail!("no point{} can run: {complaint}", name.map_or(String::new(), |name| format!(" of {name}")));
        }
        check_present(args, &space, subject, &points)?;
        points.sort_by(|a, b| a.choices.cmp(&b.choices));
        let passed_over = format!("the sample passed over {skipped} combinations that are not valid machines");
        Ok(Self { space, points, seed, warnings: (skipped > 0).then_some(passed_over).into_iter().collect() })
    }

    /// For a cost formula: each point's description, its machine as typed, and the flags that it varies.
    pub fn machines(&self) -> impl Iterator<Item = Option<(&Machine, Vec<(&str, &str)>)>> {
        self.points.iter().map(|point| {
            let flags = value_of(Kind::Cflags, &self.space, &point.choices).map(|flags| ("cflags", flags));
            let name = point.name.as_deref().map(|name| ("machine", name));
            Some((point.machine.as_ref().ok()?, flags.into_iter().chain(name).collect()))
        })
    }

    /// Compiles once for all the points that need the same program.
    pub fn build(&mut self, args: &Args, subject: &Subject) -> anyhow::Result<()> {
        type Made = anyhow::Result<(Rc<Built>, DefaultHasher)>;
        let mut made: Vec<(Option<&str>, Machine, Made)> = Vec::new();
        for point in &mut self.points {
            let Ok(machine) = &point.machine else { continue };
            let mut chosen = self.space.parameters.iter().zip(&point.choices);
            let flags =
                chosen.find(|(it, _)| it.kind() == Kind::Cflags).map(|(it, &choice)| &*it.values[choice as usize]);
            let subject = subject.with_flags(flags.unwrap_or_default())?;
            let serves =
                |(others, other, _): &(_, Machine, _)| *others == flags && subject.is_alike_for(machine, other);
            let index = made.iter().position(serves).unwrap_or_else(|| {
                let hashed = |built: Built| Ok((hash_inputs(args, &subject, &built)?, built));
                let program = subject.build(machine).and_then(hashed).map(|(hasher, built)| (Rc::new(built), hasher));
                made.push((flags, machine.clone(), program));
                made.len() - 1
            });
            match &made[index].2 {
                Ok((program, hasher)) => {
                    let mut hasher = hasher.clone();
                    machine.text.hash(&mut hasher);
                    (point.program, point.fingerprint) = (Some(Rc::clone(program)), hasher.finish());
                }
                Err(error) => point.machine = Err(gist(&format!("{error:#}"))),
            }
        }
        let is_hopeless = made.iter().all(|(.., program)| program.is_err());
        for error in made.into_iter().filter_map(|(.., program)| program.err()) {
            if is_hopeless {
                return Err(error);
            }
            tell(&format!("whyslow: {error:#}\n"));
        }
        Ok(())
    }
}

/// Refuses `present` for what no machine has, since it would be the same as `absent`.
fn check_present(args: &Args, space: &Space, subject: &Subject, points: &[Planned]) -> anyhow::Result<()> {
    let names: Vec<Option<&str>> = match space.parameters.iter().find(|it| it.kind() == Kind::Machine) {
        Some(list) => list.values.iter().map(|name| Some(name.as_str())).collect(),
        None => vec![args.machine.first().map(String::as_str)],
    };
    for parameter in &space.parameters {
        if parameter.kind() != Kind::Keys || !parameter.values.iter().any(|value| value.as_str() == AS_DESCRIBED) {
            continue;
        }
        for key in parameter.keys() {
            // Other varied keys may make the table, and a sample may miss the machine that has it.
            let is_somewhere = points.iter().any(|point| point.machine.as_ref().is_ok_and(|it| has_key(it, key)))
                || names.iter().any(|&name| subject.machine(name, &args.set).is_ok_and(|it| has_key(&it, key)));
            ensure!(
                is_somewhere,
                "{}: no machine here has `{key}`, so `{AS_DESCRIBED}` adds nothing; describe it with --set, \
                 or start from a machine that has it",
                parameter.origin
            );
        }
    }
    Ok(())
}

/// A compiler's complaint in one line.
fn gist(message: &str) -> String {
    let mut lines = message.lines();
    let first = lines.next().unwrap_or_default();
    let cause = lines.clone().find(|line| line.contains("error")).or(lines.next());
    cause.map_or(first.to_owned(), |cause| format!("{first} {cause}"))
}

/// All that decides a point's totals, but for its machine and the files that the program opens.
fn hash_inputs(args: &Args, subject: &Subject, built: &Built) -> anyhow::Result<DefaultHasher> {
    let (program, mut hasher) = (&built.program, DefaultHasher::new());
    let bytes = fs::read(&program.path).with_context(|| anyhow!("cannot read {}", program.path.display()))?;
    (bytes, &program.name, &subject.args, format!("{:?}", args.conditions)).hash(&mut hasher);
    // Another build of whyslow may model things differently.
    ["/proc/self/exe", "/proc/self/fd/0"].map(|path| stamp(Path::new(path))).hash(&mut hasher);
    if program.kind == ProgramKind::Linux && !args.conditions.clean_env {
        let is_lasting = |(name, _): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            !PASSING_VARIABLES.contains(&&*name) && !PASSING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        env::vars_os().filter(is_lasting).collect::<BTreeMap<_, _>>().hash(&mut hasher);
    }
    Ok(hasher)
}
