//! Arithmetic on named numbers, any of which may be unknown.

use std::collections::BTreeMap;

/// It bounds the depth of the recursion too.
const LONGEST: usize = 400;
const FUNCTIONS: [(&str, Operation, usize); 4] =
    [("min", Operation::Min, 2), ("max", Operation::Max, 2), ("if", Operation::If, 3), ("first", Operation::First, 2)];

/// The numbers that are known, by name.
pub(super) type Values = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
    If,
    /// The first of two that is known.
    First,
}

#[derive(Clone, Debug)]
pub(super) enum Formula {
    Number(f64),
    Name(String),
    Apply(Operation, Vec<Formula>),
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("it is longer than {LONGEST} characters; move a part of it to [terms]"));
        }
        let mut parser = Parser { rest: text };
        let formula = parser.sum()?;
        if parser.rest.trim().is_empty() { Ok(formula) } else { Err(parser.expected("an operator")) }
    }

    /// None if it needs a number that is unknown, or divides by zero.
    pub fn value(&self, known: &Values) -> Option<f64> {
        let (operation, operands) = match self {
            Self::Number(number) => return Some(*number),
            Self::Name(name) => return known.get(name).copied(),
            Self::Apply(operation, operands) => (operation, operands),
        };
        let operand = |position: usize| operands[position].value(known);
        let value = match operation {
            Operation::Add => operand(0)? + operand(1)?,
            Operation::Subtract => operand(0)? - operand(1)?,
            Operation::Multiply => operand(0)? * operand(1)?,
            Operation::Divide => operand(0)? / operand(1)?,
            Operation::Min => operand(0)?.min(operand(1)?),
            Operation::Max => operand(0)?.max(operand(1)?),
            Operation::If => operand(if operand(0)? == 0.0 { 2 } else { 1 })?,
            Operation::First => operand(0).or_else(|| operand(1))?,
        };
        value.is_finite().then_some(value)
    }

    /// Every name in it.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Name(name) => vec![name],
            Self::Apply(_, operands) => operands.iter().flat_map(Self::names).collect(),
        }
    }

    /// The names that it uses, but for those in branches that `known` rules out.
    pub fn inputs(&self, known: &Values) -> Vec<&str> {
        match self {
            Self::Number(_) | Self::Name(_) => self.names(),
            Self::Apply(Operation::If, operands) if operands[0].names().iter().all(|&it| known.contains_key(it)) => {
                operands[if operands[0].value(known) == Some(0.0) { 2 } else { 1 }].inputs(known)
            }
            Self::Apply(_, operands) => operands.iter().flat_map(|operand| operand.inputs(known)).collect(),
        }
    }
}

/// Whether `text` can name an event, a term or a metric.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic()) && text.chars().all(is_in_name)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

struct Parser<'a> {
    rest: &'a str,
}

type Parsed = Result<Formula, String>;

impl Parser<'_> {
    fn sum(&mut self) -> Parsed {
        self.chain([('+', Operation::Add), ('-', Operation::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.chain([('*', Operation::Multiply), ('/', Operation::Divide)], Self::operand)
    }

    fn chain(&mut self, operators: [(char, Operation); 2], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some((_, operation)) = operators.into_iter().find(|&(sign, _)| self.takes(sign)) {
            left = Formula::Apply(operation, vec![left, operand(self)?]);
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed {
        if self.takes('-') {
            return Ok(Formula::Apply(Operation::Subtract, vec![Formula::Number(0.0), self.operand()?]));
        }
        if self.takes('(') {
            let inner = self.sum()?;
            return self.closed(inner);
        }
        let end = self.rest.find(|character| !is_in_name(character) && character != '.').unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        if !is_name(word) {
            let number = word.parse().ok().filter(|number: &f64| number.is_finite());
            let number = number.ok_or_else(|| self.expected("a number, or a name of letters, digits and `_`"))?;
            self.rest = rest;
            return Ok(Formula::Number(number));
        }
        self.rest = rest;
        let name = word.to_ascii_lowercase();
        if self.takes('(') { self.call(&name) } else { Ok(Formula::Name(name)) }
    }

    fn call(&mut self, name: &str) -> Parsed {
        let Some((_, operation, wanted)) = FUNCTIONS.into_iter().find(|function| function.0 == name) else {
            return Err(format!("there is no function `{name}`; choose among {}", FUNCTIONS.map(|it| it.0).join(", ")));
        };
        let mut operands = vec![self.sum()?];
        while self.takes(',') {
            operands.push(self.sum()?);
        }
        if operands.len() != wanted {
            return Err(format!("`{name}` takes {wanted} numbers, not {}", operands.len()));
        }
        self.closed(Formula::Apply(operation, operands))
    }

    fn closed(&mut self, formula: Formula) -> Parsed {
        if self.takes(')') { Ok(formula) } else { Err(self.expected("`)`")) }
    }

    fn takes(&mut self, sign: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at its end"),
            rest => format!("expected {what} at `{}`", rest.escape_debug()),
        }
    }
}
