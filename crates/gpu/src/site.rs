//! Instructions as handlers see them, and the choice of where a handler runs. Nothing here depends on the level.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A set of `whyslow::Class`, with the header's bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Classes(pub u32);

impl Classes {
    pub const MEMORY: u32 = 1 << 0;
    pub const LOAD: u32 = 1 << 1;
    pub const STORE: u32 = 1 << 2;
    pub const ATOMIC: u32 = 1 << 3;
    pub const CONTROL: u32 = 1 << 4;
    pub const BRANCH: u32 = 1 << 5;
    pub const INDIRECT: u32 = 1 << 6;
    pub const CALL: u32 = 1 << 7;
    pub const BARRIER: u32 = 1 << 8;
    pub const WARP: u32 = 1 << 9;
    pub const FLOATING: u32 = 1 << 10;
    pub const TENSOR: u32 = 1 << 11;
    pub const TEXTURE: u32 = 1 << 12;
    pub const COPY: u32 = 1 << 13;
    pub const READS: u32 = 1 << 14;
    pub const WRITES: u32 = 1 << 15;
    /// Other threads may be active after these. Threads that were apart may meet at a barrier, a vote or a shuffle.
    pub const ENDS_BLOCK: u32 = Self::CONTROL | Self::BARRIER | Self::WARP;
    /// In the order of their bits.
    const NAMES: &str =
        "memory load store atomic control branch indirect call barrier warp floating tensor texture copy reads writes";

    pub fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }
}

/// `whyslow::Space`, with the header's numbers, and then one that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Space {
    #[default]
    None,
    Global,
    Shared,
    Local,
    Constant,
    Generic,
}

/// One level of inlining.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Frame {
    /// The frame that this one was inlined into.
    pub host: Option<usize>,
    /// Mangled.
    pub function: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Instruction {
    pub text: String,
    /// The innermost.
    pub frame: usize,
    /// Why the handlers miss what it does, if they do.
    pub uncounted: Option<String>,
    /// With its modifiers: `ld.global.u32`.
    #[serde(skip)]
    pub opcode: String,
    #[serde(skip)]
    pub classes: Classes,
    #[serde(skip)]
    pub space: Space,
    #[serde(skip)]
    pub width: u32,
    #[serde(skip)]
    pub is_guarded: bool,
}

/// The storage of one declaration at one site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Slot {
    /// An index into [`Declarations::stores`](crate::declarations::Declarations::stores).
    pub store: usize,
    /// In 64-bit words from the start of a kernel's counters.
    pub offset: usize,
    /// Those that it is credited to.
    pub instructions: Vec<usize>,
    pub register: Option<Register>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    pub name: String,
    /// 1 for a predicate.
    pub bits: u32,
}

/// An instrumented kernel or device function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Code {
    /// Mangled.
    pub name: String,
    /// The number in its module of its first instruction.
    pub first_id: usize,
    /// For machine code, the offset of that instruction in its section.
    pub start: Option<u32>,
    /// Hosts come before what was inlined into them.
    pub frames: Vec<Frame>,
    pub instructions: Vec<Instruction>,
    pub slots: Vec<Slot>,
}

impl Code {
    /// From the innermost outwards.
    pub fn frames_of(&self, instruction: &Instruction) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.frames.get(instruction.frame), |frame| self.frames.get(frame.host?))
    }
}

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

/// `whyslow::opcode`: FNV-1a of the name without its modifiers.
pub(crate) fn opcode_number(opcode: &str) -> u32 {
    let name = opcode.bytes().take_while(|&byte| byte != b'.');
    name.fold(2_166_136_261, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_numbers_classes_as_this_file_does() {
        for (bit, name) in Classes::NAMES.split(' ').enumerate() {
            assert!(crate::compile::HEADER.contains(&format!("    {name} = 1 << {bit},")), "{name}");
        }
    }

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
