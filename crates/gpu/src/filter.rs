//! Where a handler asks to run: at which moment, and at which instructions.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::site::{Classes, Code, Instruction, Register, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    Before,
    After,
    Operand,
    Result,
    Block,
    Blockwide,
    Entry,
    Exit,
}

impl Moment {
    const ALL: [(&str, Self); 8] = [
        ("before", Self::Before),
        ("after", Self::After),
        ("operand", Self::Operand),
        ("result", Self::Result),
        ("block", Self::Block),
        ("blockwide", Self::Blockwide),
        ("entry", Self::Entry),
        ("exit", Self::Exit),
    ];

    pub fn has_register(self) -> bool {
        matches!(self, Self::Operand | Self::Result)
    }
}

/// The second argument of `WHYSLOW_HANDLER`.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub moment: Moment,
    pub filter: Filter,
}

impl FromStr for Placement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        Ok(Self { moment: one_of("moment", first, &Moment::ALL)?, filter: rest.parse()? })
    }
}

/// Conditions that an instruction must all meet. Each lists alternatives.
#[derive(Clone, Debug, Default)]
pub struct Filter(Vec<Vec<Test>>);

#[derive(Clone, Debug)]
enum Test {
    Class(u32),
    Opcode(String),
    Space(Space),
    Lines { file: String, lines: RangeInclusive<u32> },
    Register { is_predicate: bool },
    Guarded(bool),
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Spaces beside a comma or an equals sign do not end a condition.
        let tidy = |text: &str, sign| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
        let text = tidy(&tidy(text, ","), "=");
        text.split_whitespace().map(condition).collect::<Result<_, _>>().map(Self)
    }
}

fn condition(text: &str) -> Result<Vec<Test>, String> {
    type Parser = fn(&str) -> Result<Test, String>;
    let (key, values) = text.split_once('=').unwrap_or(("class", text));
    let parsers: [(&str, Parser); 6] = [
        ("class", |name| {
            let classes: Vec<_> = Classes::NAMES.split(' ').zip((0..).map(|bit| 1 << bit)).collect();
            one_of("class", name, &classes).map(Test::Class)
        }),
        ("opcode", |name| match name {
            "" => Err("`opcode=` lacks a name, as in opcode=fma or opcode=ld.global".to_owned()),
            _ => Ok(Test::Opcode(name.to_lowercase())),
        }),
        ("space", |name| {
            use Space::*;
            let spaces = [
                ("global", Global),
                ("shared", Shared),
                ("local", Local),
                ("constant", Constant),
                ("generic", Generic),
            ];
            one_of("space", name, &spaces).map(Test::Space)
        }),
        ("line", lines),
        ("guarded", |name| one_of("choice for `guarded`", name, &[("yes", true), ("no", false)]).map(Test::Guarded)),
        ("register", |name| {
            let is_predicate = one_of("kind of register", name, &[("data", false), ("predicate", true)])?;
            Ok(Test::Register { is_predicate })
        }),
    ];
    values.split(',').map(one_of("filter", key, &parsers)?).collect()
}

fn lines(text: &str) -> Result<Test, String> {
    let (file, numbers) = text.rsplit_once(':').unwrap_or(("", text));
    let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(Test::Lines { file: file.to_owned(), lines: first..=last }),
        _ => Err(format!("`{text}` is not a line; write it as bfs.cu:12, bfs.cu:10-20 or 12")),
    }
}

fn one_of<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("`{name}` is not a {what}; use one of {}", names.join(", "))
    })
}

impl Filter {
    pub(crate) fn admits(&self, code: &Code, instruction: &Instruction, register: Option<&Register>) -> bool {
        self.admits_waiving(code, instruction, register, |_| false)
    }

    pub(crate) fn admits_in_some_space(&self, code: &Code, instruction: &Instruction) -> bool {
        self.admits_waiving(code, instruction, None, |test| matches!(test, Test::Space(_)))
    }

    pub(crate) fn admits_line_of(&self, code: &Code, instruction: &Instruction) -> bool {
        self.admits_waiving(code, instruction, None, |test| !matches!(test, Test::Lines { .. }))
    }

    /// Whether it asks for accesses to memory.
    pub(crate) fn seeks_traffic(&self) -> bool {
        self.0.iter().flatten().any(|test| match *test {
            Test::Class(class) => Classes(class).has(Classes::MEMORY | Classes::LOAD | Classes::STORE),
            _ => matches!(test, Test::Space(_)),
        })
    }

    fn admits_waiving(
        &self,
        code: &Code,
        instruction: &Instruction,
        register: Option<&Register>,
        is_waived: fn(&Test) -> bool,
    ) -> bool {
        let passes = |test: &Test| match test {
            _ if is_waived(test) => true,
            Test::Class(class) => instruction.classes.has(*class),
            Test::Opcode(wanted) => {
                let (mut wanted, mut actual) = (wanted.split('.'), instruction.opcode.split('.'));
                wanted.next() == actual.next()
                    && wanted.all(|modifier| actual.clone().any(|has| has.eq_ignore_ascii_case(modifier)))
            }
            Test::Guarded(is_guarded) => instruction.is_guarded == *is_guarded,
            Test::Space(space) => instruction.space == *space,
            Test::Lines { file, lines } => code.frames_of(instruction).any(|frame| {
                lines.contains(&frame.line)
                    && std::path::Path::new(&frame.file).ends_with(file.trim_start_matches("./"))
            }),
            Test::Register { is_predicate } => register.is_none_or(|it| (it.bits == 1) == *is_predicate),
        };
        self.0.iter().all(|alternatives| alternatives.iter().any(passes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::Frame;

    #[test]
    fn conditions_all_hold_and_commas_offer_alternatives() {
        let frame = |host, file: &str, line| Frame { host, function: String::new(), file: file.into(), line };
        let code =
            Code { frames: vec![frame(None, "/a/bfs.cu", 8), frame(Some(0), "/b/ldg.h", 90)], ..Code::default() };
        let load = Instruction {
            opcode: "ld.global.nc.u32".into(),
            classes: Classes(Classes::MEMORY | Classes::LOAD),
            space: Space::Global,
            frame: 1,
            ..Instruction::default()
        };
        let admits = |text: &str| text.parse::<Filter>().unwrap().admits(&code, &load, None);
        for text in
            ["", "guarded=no", "store, LOAD", "opcode = ld.nc space=shared,global", "line=bfs.cu:5-9", "line=90"]
        {
            assert!(admits(text), "{text}");
        }
        for text in [
            "store",
            "guarded=yes",
            "load opcode=l",
            "opcode=ld.shared",
            "line=fs.cu:8",
            "line=bfs.cu:90",
            "space=generic",
        ] {
            assert!(!admits(text), "{text}");
        }
    }
}
