//! Modules, functions, declarations and statements.

use std::str::FromStr;

use crate::lex::{Lexer, Token};
use crate::*;

/// Parses a whole module.
pub fn parse(text: &str) -> Result<Module, Error> {
    let mut lexer = Lexer::new(text)?;
    let mut items = Vec::new();
    while lexer.token != Token::End {
        lexer.item(&mut items)?;
    }
    Ok(Module { items })
}

/// Parses statements as they stand in a function's body.
pub fn parse_statements(text: &str) -> Result<Vec<Statement>, Error> {
    let mut lexer = Lexer::new(text)?;
    let mut statements = Vec::new();
    while lexer.token != Token::End {
        lexer.statement(&mut statements)?;
    }
    Ok(statements)
}

impl FromStr for Instruction {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match <[Statement; 1]>::try_from(parse_statements(text)?) {
            Ok([Statement::Instruction(instruction)]) => Ok(instruction),
            _ => Err(Error { line: 1, problem: "expected one instruction".into() }),
        }
    }
}

impl Lexer<'_> {
    fn item(&mut self, items: &mut Vec<Item>) -> Result<(), Error> {
        let linkage = self.linkage()?;
        match self.token {
            Token::Dotted("entry" | "func") => items.push(Item::Function(self.function(linkage)?)),
            Token::Dotted(name) if Space::named(name).is_some() => {
                items.extend(self.variables(linkage)?.into_iter().map(Item::Variable));
            }
            Token::Dotted("file") => items.push(self.file()?),
            Token::Dotted("section") => items.push(self.section()?),
            Token::Dotted(name @ ("version" | "target" | "address_size" | "pragma" | "alias")) => {
                items.push(Item::Directive(self.directive(name)?));
            }
            _ => return self.expected("a function, a variable or a module's directive"),
        }
        Ok(())
    }

    fn linkage(&mut self) -> Result<Option<Linkage>, Error> {
        let linkage = match self.token {
            Token::Dotted("extern") => Linkage::Extern,
            Token::Dotted("visible") => Linkage::Visible,
            Token::Dotted("weak") => Linkage::Weak,
            Token::Dotted("common") => Linkage::Common,
            _ => return Ok(None),
        };
        self.advance().map(|_| Some(linkage))
    }

    fn directive(&mut self, name: &str) -> Result<Directive, Error> {
        // It would be printed where it reads as a number.
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            return self.expected("a directive");
        }
        self.advance()?;
        let mut directive = Directive { name: name.into(), text: String::new() };
        if directive.ends_with_semicolon() {
            directive.text = self.text_while(|lexer| lexer.token != Token::Sign(";"))?.into();
            self.expect(";")?;
        } else {
            let is_argument = |lexer: &Self| !matches!(lexer.token, Token::Dotted(_) | Token::Sign("{" | ";"));
            directive.text = self.text_while(is_argument)?.into();
        }
        Ok(directive)
    }

    fn file(&mut self) -> Result<Item, Error> {
        self.advance()?;
        let index = self.number()?;
        let Token::Text(path) = self.token else { return self.expected("a file's name") };
        self.advance()?;
        // A timestamp and a size may follow.
        while self.take(",")? {
            self.number::<i64>()?;
        }
        Ok(Item::File { index, path: unescape(path) })
    }

    fn section(&mut self) -> Result<Item, Error> {
        self.advance()?;
        let Token::Dotted(name) = self.token else { return self.expected("a section's name") };
        self.advance()?;
        self.expect("{")?;
        let text = self.text_while(|lexer| lexer.token != Token::Sign("}"))?;
        self.expect("}")?;
        Ok(Item::Section { name: name.into(), text: text.into() })
    }

    fn function(&mut self, linkage: Option<Linkage>) -> Result<Function, Error> {
        let is_kernel = self.advance()? == Token::Dotted("entry");
        let returns = self.parameters()?;
        let name = self.name()?.into();
        let parameters = self.parameters()?;
        let mut directives = Vec::new();
        while let Token::Dotted(name) = self.token {
            directives.push(self.directive(name)?);
        }
        let body = if self.take(";")? { None } else { Some(self.scope()?) };
        Ok(Function { linkage, is_kernel, name, returns, parameters, directives, body })
    }

    fn parameters(&mut self) -> Result<Vec<Variable>, Error> {
        if !self.take("(")? {
            return Ok(Vec::new());
        }
        self.list(")", |lexer| lexer.variable_kind(None).and_then(|kind| lexer.declarator(kind)))
    }

    fn variables(&mut self, linkage: Option<Linkage>) -> Result<Vec<Variable>, Error> {
        let kind = self.variable_kind(linkage)?;
        self.list(";", |lexer| lexer.declarator(kind.clone()))
    }

    /// What stands before a declaration's names.
    fn variable_kind(&mut self, linkage: Option<Linkage>) -> Result<Variable, Error> {
        let space = if let Token::Dotted(name) = self.token { Space::named(name) } else { None };
        let Some(space) = space else { return self.expected("a state space") };
        self.advance()?;
        let mut variable = Variable { linkage, ..Variable::new(space, Type::B8, "") };
        let mut ty = None;
        while let Token::Dotted(word) = self.token {
            if word == "ptr" {
                variable.pointee = self.text_while(|lexer| !matches!(lexer.token, Token::Name(_)))?.into();
                break;
            }
            self.advance()?;
            match word {
                "align" => match self.number::<u32>()? {
                    align if align.is_power_of_two() => variable.align = Some(align),
                    align => return self.error(format!("the alignment {align} is not a power of two")),
                },
                "v2" => variable.vector = 2,
                "v4" => variable.vector = 4,
                "attribute" => {
                    self.expect("(")?;
                    if self.advance()? != Token::Dotted("managed") {
                        return self.error("the only known attribute of a variable is `.managed`");
                    }
                    self.expect(")")?;
                    variable.managed = true;
                }
                _ if Type::named(word).is_some() => ty = Type::named(word),
                _ => return self.error(format!("`.{word}` is not a type")),
            }
        }
        ty.map_or_else(|| self.expected("a type"), |ty| Ok(Variable { ty, ..variable }))
    }

    fn declarator(&mut self, mut variable: Variable) -> Result<Variable, Error> {
        variable.name = self.name()?.into();
        if self.take("<")? {
            variable.count = Some(self.number()?);
            self.expect(">")?;
        }
        while self.take("[")? {
            let length = if self.token == Token::Sign("]") { None } else { Some(self.integer()? as u64) };
            variable.dimensions.push(length);
            self.expect("]")?;
        }
        if self.take("=")? {
            variable.initial = Some(self.initial()?);
        }
        Ok(variable)
    }

    fn scope(&mut self) -> Result<Vec<Statement>, Error> {
        self.expect("{")?;
        self.nested(|lexer| {
            let mut statements = Vec::new();
            while !lexer.take("}")? {
                lexer.statement(&mut statements)?;
            }
            Ok(statements)
        })
    }

    fn statement(&mut self, statements: &mut Vec<Statement>) -> Result<(), Error> {
        let linkage = self.linkage()?;
        let line = self.line;
        match self.token {
            Token::Sign("{") => statements.push(Statement::Scope(self.scope()?)),
            Token::Sign(";") => drop(self.advance()?),
            Token::Dotted("loc") => statements.push(Statement::Loc(self.loc()?)),
            Token::Dotted(name) if Space::named(name).is_some() => {
                statements.extend(self.variables(linkage)?.into_iter().map(Statement::Variable));
            }
            Token::Dotted(name @ ("pragma" | "callprototype" | "calltargets" | "branchtargets")) => {
                statements.push(Statement::Directive(self.directive(name)?));
            }
            Token::Sign("@") => {
                self.advance()?;
                let guard = Guard { negated: self.take("!")?, predicate: self.name()?.into() };
                let opcode = self.name()?;
                statements.push(self.instruction(Some(guard), opcode, line)?);
            }
            Token::Name(name) => {
                self.advance()?;
                let is_label = self.take(":")?;
                statements.push(if is_label {
                    Statement::Label(name.into())
                } else {
                    self.instruction(None, name, line)?
                });
            }
            _ => return self.expected("a statement or `}`"),
        }
        Ok(())
    }

    fn instruction(&mut self, guard: Option<Guard>, opcode: &str, line: u32) -> Result<Statement, Error> {
        let mut modifiers = Vec::new();
        while let Token::Dotted(modifier) = self.token {
            modifiers.push(modifier.into());
            self.advance()?;
        }
        let operands = self.list(";", |lexer| lexer.operand(opcode == "call"))?;
        Ok(Statement::Instruction(Instruction { guard, opcode: opcode.into(), modifiers, operands, line }))
    }

    fn loc(&mut self) -> Result<Loc, Error> {
        self.advance()?;
        let position = self.position()?;
        if !self.take(",")? {
            return Ok(Loc { position, inlined: None });
        }
        self.keyword("function_name")?;
        let function = self.text_while(|lexer| lexer.token != Token::Sign(","))?.into();
        self.expect(",")?;
        self.keyword("inlined_at")?;
        Ok(Loc { position, inlined: Some(Inlined { function, at: self.position()? }) })
    }

    fn keyword(&mut self, word: &str) -> Result<(), Error> {
        if self.token == Token::Name(word) { self.advance().map(drop) } else { self.expected(&format!("`{word}`")) }
    }

    fn position(&mut self) -> Result<Position, Error> {
        Ok(Position { file: self.number()?, line: self.number()?, column: self.number()? })
    }
}

/// The compiler writes quotes, backslashes and bytes outside ASCII as C does.
fn unescape(text: &str) -> String {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
            [] => return String::from_utf8_lossy(&bytes).into(),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
