//! The syntax tree. Names of directives, modifiers and types are kept without their dots.

use rustc_hash::FxHashMap;

use crate::{Space, Type};

/// One PTX file, in its order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// `.version`, `.target`, `.address_size`, `.pragma` or `.alias`.
    Directive(Directive),
    File {
        index: u32,
        path: String,
    },
    Variable(Variable),
    Function(Function),
    /// A debug section: its name, such as `debug_str`, and the text between its braces.
    Section {
        name: String,
        text: String,
    },
}

/// A directive whose arguments stay text, such as `maxntid` with `256, 1, 1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Directive {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Extern,
    Visible,
    Weak,
    Common,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub linkage: Option<Linkage>,
    /// `.entry`, not `.func`.
    pub is_kernel: bool,
    pub name: String,
    pub returns: Vec<Variable>,
    pub parameters: Vec<Variable>,
    /// What stands between the parameters and the body: `maxntid`, `noreturn` and the like.
    pub directives: Vec<Directive>,
    /// None for a declaration.
    pub body: Option<Vec<Statement>>,
}

/// A register, a parameter or a variable in memory. `.reg .b32 a, b;` becomes two.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub linkage: Option<Linkage>,
    pub space: Space,
    pub managed: bool,
    pub align: Option<u32>,
    /// 1, or the N of `.vN`.
    pub vector: u32,
    pub ty: Type,
    /// What a kernel's parameter points to: the text of `.ptr .global .align 4`, or nothing.
    pub pointee: String,
    pub name: String,
    /// The 10 of `%r<10>`, which declares `%r0` to `%r9`.
    pub count: Option<u32>,
    /// An array's dimensions; None for `[]`.
    pub dimensions: Vec<Option<u64>>,
    pub initial: Option<Initial>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Initial {
    Int(i64),
    F32(u32),
    F64(u64),
    /// A variable's or a function's address. With a mask, as in `0xFF00(generic(name)+4)`, one byte of it.
    Address {
        name: String,
        generic: bool,
        offset: i64,
        mask: Option<u64>,
    },
    List(Vec<Initial>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Label(String),
    Variable(Variable),
    Instruction(Instruction),
    /// The source position of the instructions that follow.
    Loc(Loc),
    Scope(Vec<Statement>),
    /// `.pragma`; or `.callprototype`, `.calltargets` or `.branchtargets`, which follow the label that names them.
    Directive(Directive),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// The index of an [`Item::File`].
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loc {
    pub position: Position,
    pub inlined: Option<Inlined>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Inlined {
    /// The label of the inlined function's name, perhaps with `+offset`: a key of [`Module::debug_strings`].
    pub function: String,
    /// The call. If that was inlined too, the latest `.loc` with this position says where.
    pub at: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: String,
    pub modifiers: Vec<String>,
    pub operands: Vec<Operand>,
    /// The line in the text that it was parsed from.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub predicate: String,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register, variable, function or label, with any selector: `%r1`, `%tid.x`, `%r2.b0`.
    Name(String),
    /// `!%p1`
    Not(String),
    /// `-%r1`, in video instructions.
    Negated(String),
    /// `name+4`
    Offset(String, i64),
    Int(i64),
    F32(u32),
    F64(u64),
    /// `_`
    Sink,
    /// `[base+offset]`
    Address {
        base: Option<String>,
        offset: i64,
    },
    /// `[texture, {x, y}]`
    Coordinates(Vec<Operand>),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `a|b`
    Pair(Box<Operand>, Box<Operand>),
    /// `(a, b)`, in a call.
    List(Vec<Operand>),
}

impl Module {
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.items.iter().filter_map(|item| if let Item::Function(function) = item { Some(function) } else { None })
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.items.iter().filter_map(|item| if let Item::Variable(variable) = item { Some(variable) } else { None })
    }

    /// The arguments of a directive such as `version` or `target`.
    pub fn directive(&self, name: &str) -> Option<&str> {
        self.items.iter().find_map(|item| match item {
            Item::Directive(directive) if directive.name == name => Some(directive.text.as_str()),
            _ => None,
        })
    }

    /// Source files by index.
    pub fn files(&self) -> FxHashMap<u32, &str> {
        let files = self.items.iter().filter_map(|item| match item {
            Item::File { index, path } => Some((*index, path.as_str())),
            _ => None,
        });
        files.collect()
    }

    /// The strings of `.debug_str` by label: the mangled names of inlined functions.
    pub fn debug_strings(&self) -> FxHashMap<&str, String> {
        let mut strings = FxHashMap::default();
        for item in &self.items {
            let Item::Section { name, text } = item else { continue };
            if name != "debug_str" {
                continue;
            }
            let (mut label, mut bytes) = (None, Vec::new());
            for word in text.split(|c: char| c == ',' || c.is_whitespace()) {
                match (word.strip_suffix(':'), word.parse::<u8>()) {
                    (Some(name), _) => (label, bytes) = (Some(name), Vec::new()),
                    (_, Ok(0)) => strings.extend(label.take().map(|l| (l, String::from_utf8_lossy(&bytes).into()))),
                    (_, Ok(byte)) => bytes.push(byte),
                    _ => {}
                }
            }
        }
        strings
    }
}

impl Function {
    /// Calls `visit` on each statement in order, and on those of a scope after the scope itself.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Statement)) {
        let mut open = vec![self.body.as_deref().unwrap_or_default().iter()];
        while let Some(scope) = open.last_mut() {
            let Some(statement) = scope.next() else {
                open.pop();
                continue;
            };
            visit(statement);
            if let Statement::Scope(inner) = statement {
                open.push(inner.iter());
            }
        }
    }
}

impl Directive {
    /// The arguments between commas.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.text.split(',').map(str::trim)
    }
}

impl Variable {
    /// A scalar with no linkage and no initial value.
    pub fn new(space: Space, ty: Type, name: impl Into<String>) -> Self {
        Self {
            linkage: None,
            space,
            managed: false,
            align: None,
            vector: 1,
            ty,
            pointee: String::new(),
            name: name.into(),
            count: None,
            dimensions: Vec::new(),
            initial: None,
        }
    }

    /// The size, saturating. `[]` takes its length from the initial value, and is otherwise empty.
    pub fn bytes(&self) -> u64 {
        let listed = if let Some(Initial::List(values)) = &self.initial { values.len() as u64 } else { 0 };
        self.dimensions.iter().fold(self.element_bytes(), |bytes, n| bytes.saturating_mul(n.unwrap_or(listed)))
    }

    pub fn alignment(&self) -> u64 {
        self.align.map_or(self.element_bytes(), u64::from)
    }

    fn element_bytes(&self) -> u64 {
        self.ty.bytes() as u64 * u64::from(self.vector)
    }
}
