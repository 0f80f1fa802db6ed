//! The tree as PTX text.

use std::fmt::{Display, Formatter, Result};

use crate::*;

struct Commas<'a, T>(&'a [T]);

impl<T: Display> Display for Commas<'_, T> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        self.0.iter().enumerate().try_for_each(|(i, item)| write!(f, "{}{item}", if i == 0 { "" } else { ", " }))
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        self.items.iter().try_for_each(|item| writeln!(f, "{item}"))
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Directive(directive) => directive.fmt(f),
            Self::File { index, path } => {
                write!(f, ".file {index} \"")?;
                for byte in path.bytes() {
                    match byte {
                        b'"' | b'\\' | ..b' ' | 0x7f.. => write!(f, "\\{byte:03o}")?,
                        _ => write!(f, "{}", char::from(byte))?,
                    }
                }
                write!(f, "\"")
            }
            Self::Variable(variable) => write!(f, "{variable};"),
            Self::Function(function) => function.fmt(f),
            Self::Section { name, text } => write!(f, ".section .{name}\n{{\n{text}\n}}"),
        }
    }
}

impl Directive {
    pub(crate) fn ends_with_semicolon(&self) -> bool {
        matches!(self.name.as_str(), "pragma" | "alias" | "callprototype" | "calltargets" | "branchtargets")
    }
}

impl Display for Directive {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, ".{} {}{}", self.name, self.text, if self.ends_with_semicolon() { ";" } else { "" })
    }
}

fn linkage(linkage: Option<Linkage>) -> &'static str {
    match linkage {
        None => "",
        Some(Linkage::Extern) => ".extern ",
        Some(Linkage::Visible) => ".visible ",
        Some(Linkage::Weak) => ".weak ",
        Some(Linkage::Common) => ".common ",
    }
}

fn write_scope(f: &mut Formatter, statements: &[Statement]) -> Result {
    writeln!(f, "{{")?;
    for statement in statements {
        writeln!(f, "{}{statement}", if matches!(statement, Statement::Label(_)) { "" } else { "\t" })?;
    }
    write!(f, "}}")
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}{} ", linkage(self.linkage), if self.is_kernel { ".entry" } else { ".func" })?;
        if !self.returns.is_empty() {
            write!(f, "({}) ", Commas(&self.returns))?;
        }
        writeln!(f, "{}({})", self.name, Commas(&self.parameters))?;
        self.directives.iter().try_for_each(|directive| writeln!(f, "{directive}"))?;
        match &self.body {
            Some(body) => write_scope(f, body),
            None => write!(f, ";"),
        }
    }
}

/// Without the semicolon, as in a list of parameters.
impl Display for Variable {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}.{}", linkage(self.linkage), self.space.name())?;
        if self.managed {
            write!(f, " .attribute(.managed)")?;
        }
        if let Some(align) = self.align {
            write!(f, " .align {align}")?;
        }
        if self.vector != 1 {
            write!(f, " .v{}", self.vector)?;
        }
        write!(f, " .{} ", self.ty.name())?;
        if !self.pointee.is_empty() {
            write!(f, "{} ", self.pointee)?;
        }
        f.write_str(&self.name)?;
        if let Some(count) = self.count {
            write!(f, "<{count}>")?;
        }
        for dimension in &self.dimensions {
            write!(f, "[{}]", Commas(dimension.as_slice()))?;
        }
        self.initial.iter().try_for_each(|initial| write!(f, " = {initial}"))
    }
}

impl Display for Initial {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Int(value) => Operand::Int(*value).fmt(f),
            Self::F32(bits) => Operand::F32(*bits).fmt(f),
            Self::F64(bits) => Operand::F64(*bits).fmt(f),
            Self::Address { name, generic, offset, mask } => {
                let base = if *generic { format!("generic({name})") } else { name.clone() };
                let address = if *offset == 0 { base } else { format!("{base}+{offset}") };
                match mask {
                    Some(mask) => write!(f, "0x{mask:X}({address})"),
                    None => f.write_str(&address),
                }
            }
            Self::List(values) => write!(f, "{{{}}}", Commas(values)),
        }
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Label(name) => write!(f, "{name}:"),
            Self::Variable(variable) => write!(f, "{variable};"),
            Self::Instruction(instruction) => instruction.fmt(f),
            Self::Loc(Loc { position, inlined: None }) => write!(f, ".loc {position}"),
            Self::Loc(Loc { position, inlined: Some(Inlined { function, at }) }) => {
                write!(f, ".loc {position}, function_name {function}, inlined_at {at}")
            }
            Self::Scope(statements) => write_scope(f, statements),
            Self::Directive(directive) => directive.fmt(f),
        }
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{} {} {}", self.file, self.line, self.column)
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter) -> Result {
        if let Some(Guard { predicate, negated }) = &self.guard {
            write!(f, "@{}{predicate} ", if *negated { "!" } else { "" })?;
        }
        f.write_str(&self.opcode)?;
        self.modifiers.iter().try_for_each(|modifier| write!(f, ".{modifier}"))?;
        if self.operands.is_empty() { write!(f, ";") } else { write!(f, " {};", Commas(&self.operands)) }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Not(name) => write!(f, "!{name}"),
            Self::Negated(name) => write!(f, "-{name}"),
            Self::Offset(name, offset) => write!(f, "{name}+{offset}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
            Self::Sink => write!(f, "_"),
            Self::Address { base: Some(base), offset: 0 } => write!(f, "[{base}]"),
            Self::Address { base: Some(base), offset } => write!(f, "[{base}+{offset}]"),
            Self::Address { base: None, offset } => write!(f, "[{offset}]"),
            Self::Coordinates(parts) => write!(f, "[{}]", Commas(parts)),
            Self::Vector(parts) => write!(f, "{{{}}}", Commas(parts)),
            Self::Pair(first, second) => write!(f, "{first}|{second}"),
            Self::List(parts) => write!(f, "({})", Commas(parts)),
        }
    }
}
