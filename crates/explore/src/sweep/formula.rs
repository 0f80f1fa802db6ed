//! The user's formula for what a machine costs, in area, power or money.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::values::quantity;

/// Bounds the depth of parsing and of evaluation.
const MAX_TOKENS: usize = 1000;
/// A complaint lists this many of a name's values.
const MAX_LISTED: usize = 10;

/// What a name stands for at one point.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    text: String,
    number: Option<f64>,
    /// For a machine, what it was loaded by, which it also answers to.
    file: Option<PathBuf>,
}

impl Term {
    pub fn number(number: f64) -> Self {
        Self { text: number.to_string(), number: Some(number), file: None }
    }

    /// A value as a description has it. Sizes are bytes, and flags 1 or 0.
    pub fn written(text: &str) -> Self {
        let flag = text.parse::<bool>().ok().map(|flag| f64::from(u8::from(flag)));
        Self { text: text.to_owned(), number: flag.or_else(|| quantity(text)), file: None }
    }

    pub fn machine(name: &str, file: &str) -> Self {
        Self { file: Some(PathBuf::from(file)), ..Self::written(name) }
    }

    fn equals(&self, wanted: &Self) -> bool {
        self.text.eq_ignore_ascii_case(&wanted.text)
            || (self.number.is_some() && self.number == wanted.number)
            || (!wanted.text.is_empty() && self.file.as_ref().is_some_and(|file| file.ends_with(&wanted.text)))
    }
}

/// Arithmetic over names.
#[derive(Debug)]
pub struct Formula {
    root: Node,
    names: Vec<String>,
    /// Each `==`: the index of its name, and its value.
    comparisons: Vec<(usize, Term)>,
}

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

#[derive(Debug)]
enum Node {
    Number(f64),
    Name(usize),
    /// 1 if the name has this value, and otherwise 0.
    Equals(usize, Term),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<[Node; 2]>),
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self> {
        let mut tokens = tokens(text)?;
        ensure!(tokens.len() <= MAX_TOKENS, "the formula has more than {MAX_TOKENS} parts; shorten it");
        tokens.reverse();
        let mut parser = Parser { tokens, names: Vec::new(), comparisons: Vec::new() };
        let root = parser.sum()?;
        if let Some(token) = parser.tokens.pop() {
            bail!("expected one of + - * / ^ before `{token}`");
        }
        Ok(Self { root, names: parser.names, comparisons: parser.comparisons })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// A complaint, if a name is compared with a text that it has at none of the points.
    pub fn unmet_comparison(&self, points: &[Vec<Option<Term>>]) -> Option<String> {
        for (index, wanted) in &self.comparisons {
            let found: Vec<&Term> = points.iter().filter_map(|terms| terms.get(*index)?.as_ref()).collect();
            if wanted.number.is_none() && !found.iter().any(|term| term.equals(wanted)) {
                let texts: BTreeSet<&str> = found.iter().map(|term| term.text.as_str()).collect();
                let texts: Vec<&str> = texts.into_iter().take(MAX_LISTED).collect();
                let (name, text) = (&self.names[*index], &wanted.text);
                return Some(format!("`{name}` is {text:?} at no point; its values include {texts:?}"));
            }
        }
        None
    }

    /// `terms` has one for each of the names. A missing one counts as 0.
    pub fn evaluate(&self, terms: &[Option<Term>]) -> Result<f64> {
        self.value_of(&self.root, terms)
    }

    fn value_of(&self, node: &Node, terms: &[Option<Term>]) -> Result<f64> {
        Ok(match node {
            Node::Number(number) => *number,
            Node::Name(index) => match (&terms[*index], &self.names[*index]) {
                (None, _) => 0.0,
                (Some(Term { text, number, .. }), name) => number.with_context(|| {
                    format!("`{name}` is {text}, which is not a number; compare it, as in 2 * ({name} == {text:?})")
                })?,
            },
            Node::Equals(index, wanted) => {
                f64::from(u8::from(terms[*index].as_ref().is_some_and(|term| term.equals(wanted))))
            }
            Node::Unary(apply, operand) => apply(self.value_of(operand, terms)?),
            Node::Binary(apply, pair) => apply(self.value_of(&pair[0], terms)?, self.value_of(&pair[1], terms)?),
        })
    }
}

fn tokens(mut text: &str) -> Result<Vec<&str>> {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '.');
    let word_length = |text: &str| text.find(|letter| !is_in_word(letter)).unwrap_or(text.len());
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return Ok(tokens) };
        let mut length = match first {
            '"' | '\'' => 2 + text[1..].find(first).context("a quotation mark is not closed")?,
            _ if text.starts_with("==") || text.starts_with("**") => 2,
            _ if is_in_word(first) => word_length(text),
            _ => first.len_utf8(),
        };
        let (word, rest) = text.split_at(length);
        // The sign in 1e-6 is part of the number.
        if word.strip_suffix(['e', 'E']).is_some_and(|it| it.parse::<f64>().is_ok()) && rest.starts_with(['-', '+']) {
            length += 1 + word_length(&rest[1..]);
        }
        tokens.push(&text[..length]);
        text = &text[length..];
    }
}

struct Parser<'a> {
    /// The next is last.
    tokens: Vec<&'a str>,
    names: Vec<String>,
    comparisons: Vec<(usize, Term)>,
}

impl Parser<'_> {
    fn take(&mut self, wanted: &str) -> bool {
        self.tokens.pop_if(|token| *token == wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        ensure!(self.take(wanted), "expected `{wanted}` before {}", shown(self.tokens.last().copied()));
        Ok(())
    }

    fn chain(&mut self, operators: [(&str, Binary); 2], operand: fn(&mut Self) -> Result<Node>) -> Result<Node> {
        let mut left = operand(self)?;
        while let Some((_, apply)) = operators.into_iter().find(|(name, _)| self.take(name)) {
            left = Node::Binary(apply, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Node> {
        self.chain([("+", |a, b| a + b), ("-", |a, b| a - b)], Self::product)
    }

    fn product(&mut self) -> Result<Node> {
        self.chain([("*", |a, b| a * b), ("/", |a, b| a / b)], Self::power)
    }

    fn power(&mut self) -> Result<Node> {
        if self.take("-") {
            return Ok(Node::Unary(|a| -a, Box::new(self.power()?)));
        }
        let base = self.atom()?;
        let is_raised = self.take("^") || self.take("**");
        Ok(if is_raised { Node::Binary(f64::powf, Box::new([base, self.power()?])) } else { base })
    }

    fn atom(&mut self) -> Result<Node> {
        match self.tokens.pop() {
            Some("(") => {
                let inner = self.sum()?;
                self.expect(")").map(|()| inner)
            }
            Some(word) if word.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.') => {
                let number =
                    quantity(word).with_context(|| format!("`{word}` is not a number, such as 2.5, 32K or 1GHz"));
                number.map(Node::Number)
            }
            Some(word) if word.starts_with(|letter: char| letter.is_ascii_alphabetic()) => {
                if self.take("(") {
                    self.call(word)
                } else {
                    self.name(word)
                }
            }
            other => bail!("expected a number, a key or `(` before {}", shown(other)),
        }
    }

    fn name(&mut self, name: &str) -> Result<Node> {
        let index = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        });
        if !self.take("==") {
            return Ok(Node::Name(index));
        }
        let value = self.tokens.pop().context("expected a value after `==`")?;
        let wanted = Term::written(value.trim_matches(['"', '\'']));
        self.comparisons.push((index, wanted.clone()));
        Ok(Node::Equals(index, wanted))
    }

    fn call(&mut self, function: &str) -> Result<Node> {
        let first = self.sum()?;
        let node = match function {
            "sqrt" => Node::Unary(f64::sqrt, Box::new(first)),
            "log2" => Node::Unary(f64::log2, Box::new(first)),
            "min" | "max" => {
                self.expect(",")?;
                Node::Binary(if function == "min" { f64::min } else { f64::max }, Box::new([first, self.sum()?]))
            }
            _ => bail!("there is no function `{function}`; use sqrt, log2, min or max"),
        };
        self.expect(")").map(|()| node)
    }
}

fn shown(token: Option<&str>) -> String {
    token.map_or("the end".to_owned(), |token| format!("`{token}`"))
}
