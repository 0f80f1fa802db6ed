//! The text of a pattern, such as `add(mul(a, b), c)`, as a tree.

use whyslow_isa::Class;
use whyslow_isa::riscv::Kind;

use super::operations::{self, FAMILIES};

pub const MAX_OPERATIONS: usize = 12;
/// The dependence graph follows no more for one operation.
const MAX_INPUTS: usize = 4;
/// The operand that stands for any immediate.
pub const ANY_IMMEDIATE: &str = "imm";

#[derive(Clone, Debug)]
pub struct Pattern {
    pub root: Operation,
    pub operations: usize,
    pub inputs: usize,
}

#[derive(Clone, Debug)]
pub struct Operation {
    /// It is any one of these.
    pub kinds: Vec<Kind>,
    pub operands: Vec<Term>,
}

#[derive(Clone, Debug)]
pub enum Term {
    Operation(Operation),
    /// A register. Inputs with one number hold the same value.
    Input(usize),
    Constant(i32),
    AnyImmediate,
}

impl Pattern {
    /// The error says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let mut parser = Parser { rest: &text, inputs: Vec::new(), operations: 0 };
        let root = parser.term(true)?;
        if !parser.rest.trim().is_empty() {
            return Err(format!("`{}` follows its end", parser.rest.trim()));
        }
        match (root, parser.operations, parser.inputs.len()) {
            (_, _, inputs) if inputs > MAX_INPUTS => {
                Err(format!("it has {inputs} inputs, and the most is {MAX_INPUTS}"))
            }
            (Term::Operation(root), operations @ 2.., inputs) => Ok(Self { root, operations, inputs }),
            _ => Err("it needs at least two operations; the table `ops` times single ones".into()),
        }
    }

    /// That of an access or a branch, which the fused instruction stays. Anything else is plain arithmetic.
    pub fn class(&self) -> Class {
        let kind = self.root.kinds[0];
        if operations::only_computes(kind) { Class::Alu } else { operations::example(kind).op().class }
    }
}

struct Parser<'a> {
    rest: &'a str,
    inputs: Vec<&'a str>,
    operations: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, sign: char) -> bool {
        let after = self.rest.trim_start().strip_prefix(sign);
        after.inspect(|after| self.rest = after).is_some()
    }

    fn missing(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("{what} is missing at its end"),
            rest => format!("{what} is missing before `{rest}`"),
        }
    }

    fn term(&mut self, is_root: bool) -> Result<Term, String> {
        let text = self.rest.trim_start();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let word = &text[..text.len() - rest.len()];
        if word.is_empty() {
            return Err(self.missing("an operation or an input"));
        }
        self.rest = rest;
        if self.take('(') {
            return self.operation(word, is_root).map(Term::Operation);
        }
        if word == ANY_IMMEDIATE {
            return Ok(Term::AnyImmediate);
        }
        if !word.starts_with(|c: char| c.is_ascii_alphabetic()) || word.contains(['.', '-']) {
            return number(word).map(Term::Constant).ok_or_else(|| format!("`{word}` is no name and no immediate"));
        }
        if !self.inputs.contains(&word) {
            self.inputs.push(word);
        }
        Ok(Term::Input(self.inputs.iter().take_while(|&&input| input != word).count()))
    }

    fn operation(&mut self, name: &str, is_root: bool) -> Result<Operation, String> {
        let kinds = operations::kinds_named(name).ok_or_else(|| {
            let names = FAMILIES.iter().map(|family| family.name.as_str());
            let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, name)).unwrap_or_default();
            format!("there is no operation `{name}`; the nearest is `{nearest}`")
        })?;
        if !is_root && !operations::only_computes(kinds[0]) {
            return Err(format!("`{name}` can only be the outermost operation; make what it gives an input"));
        }
        self.operations += 1;
        if self.operations > MAX_OPERATIONS {
            return Err(format!("it has more than {MAX_OPERATIONS} operations"));
        }
        let mut operands = vec![self.term(false)?];
        while self.take(',') {
            operands.push(self.term(false)?);
        }
        if !self.take(')') {
            return Err(self.missing("`,` or `)`"));
        }
        let arity = operations::arity(kinds[0]);
        if operands.len() != arity {
            let plural = if arity == 1 { "" } else { "s" };
            return Err(format!("`{name}` takes {arity} operand{plural}, not {}", operands.len()));
        }
        let is_immediate = |term: &Term| matches!(term, Term::Constant(_) | Term::AnyImmediate);
        if matches!(kinds[..], [Kind::Imm(_) | Kind::Lui]) && !operands.last().is_some_and(is_immediate) {
            return Err(format!("the last operand of `{name}` is an immediate: write a number, or `imm` for any"));
        }
        Ok(Operation { kinds, operands })
    }
}

fn number(word: &str) -> Option<i32> {
    word.strip_prefix("0x").map_or_else(|| word.parse().ok(), |digits| i32::from_str_radix(digits, 16).ok())
}
