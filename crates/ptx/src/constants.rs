//! Constant expressions. They are C's, on 64-bit integers and on doubles.

use std::cmp::Ordering;

use crate::lex::{Lexer, Token};
use crate::{Error, Operand};

#[derive(Clone, Copy)]
enum Number {
    Signed(i64),
    Unsigned(u64),
    Double(f64),
    /// The bits of a `0f` literal, which takes part in no arithmetic.
    Single(u32),
}

use Number::{Double, Signed, Single, Unsigned};

/// From those that bind loosest.
const OPERATORS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const MISMATCH: &str = "an operator in a constant does not suit the types of its operands";

impl Number {
    fn bits(self) -> Result<u64, &'static str> {
        match self {
            Signed(value) => Ok(value as u64),
            Unsigned(value) => Ok(value),
            Double(_) | Single(_) => Err(MISMATCH),
        }
    }
}

fn compare(sign: &str, order: Option<Ordering>) -> Option<Number> {
    let holds = match sign {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => order.is_none_or(Ordering::is_ne),
        "<" => order.is_some_and(Ordering::is_lt),
        ">" => order.is_some_and(Ordering::is_gt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => return None,
    };
    Some(Signed(holds.into()))
}

fn combine(sign: &str, left: Number, right: Number) -> Result<Number, &'static str> {
    if let (Double(a), Double(b)) = (left, right) {
        return match sign {
            "+" => Ok(Double(a + b)),
            "-" => Ok(Double(a - b)),
            "*" => Ok(Double(a * b)),
            "/" => Ok(Double(a / b)),
            _ => compare(sign, a.partial_cmp(&b)).ok_or(MISMATCH),
        };
    }
    let (a, b) = (left.bits()?, right.bits()?);
    let is_signed = match sign {
        "%" => false,
        "<<" | ">>" => matches!(left, Signed(_)),
        "&&" | "||" => true,
        _ => matches!((left, right), (Signed(_), Signed(_))),
    };
    let value = |bits: u64| if is_signed { i128::from(bits as i64) } else { bits.into() };
    let bits = match sign {
        "||" => (a != 0 || b != 0).into(),
        "&&" => (a != 0 && b != 0).into(),
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "<<" => a << (b % 64),
        ">>" => (value(a) >> (b % 64)) as u64,
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" | "%" if b == 0 => return Err("a constant divides by zero"),
        "/" => (value(a) / value(b)) as u64,
        "%" => a % b,
        _ => return compare(sign, Some(value(a).cmp(&value(b)))).ok_or(MISMATCH),
    };
    Ok(if is_signed { Signed(bits as i64) } else { Unsigned(bits) })
}

fn apply(operator: Token, number: Number) -> Result<Number, &'static str> {
    Ok(match (operator, number) {
        (Token::Sign("+"), _) => number,
        (Token::Sign("-"), Signed(value)) => Signed(value.wrapping_neg()),
        (Token::Sign("-"), Unsigned(value)) => Unsigned(value.wrapping_neg()),
        (Token::Sign("-"), Double(value)) => Double(-value),
        (Token::Sign("-"), Single(bits)) => Single(bits ^ 1 << 31),
        (Token::Sign("~"), _) => Unsigned(!number.bits()?),
        (Token::Sign("!"), _) => Signed((number.bits()? == 0).into()),
        (Token::Dotted("s64"), _) => Signed(number.bits()? as i64),
        _ => Unsigned(number.bits()?),
    })
}

impl Lexer<'_> {
    pub(crate) fn constant(&mut self) -> Result<Operand, Error> {
        Ok(match self.expression()? {
            Signed(value) => Operand::Int(value),
            Unsigned(value) => Operand::Int(value as i64),
            Double(value) => Operand::F64(value.to_bits()),
            Single(bits) => Operand::F32(bits),
        })
    }

    pub(crate) fn integer(&mut self) -> Result<i64, Error> {
        if let Operand::Int(value) = self.constant()? { Ok(value) } else { self.error("expected an integer") }
    }

    fn expression(&mut self) -> Result<Number, Error> {
        let first = self.binary(0)?;
        if !self.take("?")? {
            return Ok(first);
        }
        let if_true = self.nested(Self::expression)?;
        self.expect(":")?;
        let if_false = self.nested(Self::expression)?;
        first.bits().map(|bits| if bits != 0 { if_true } else { if_false }).or_else(|problem| self.error(problem))
    }

    /// Its operators are those from `loosest` on.
    fn binary(&mut self, loosest: usize) -> Result<Number, Error> {
        let mut left = self.nested(Self::unary)?;
        while let Token::Sign(sign) = self.token
            && let Some(level) = (loosest..OPERATORS.len()).find(|&level| OPERATORS[level].contains(&sign))
        {
            self.advance()?;
            left = combine(sign, left, self.binary(level + 1)?).or_else(|problem| self.error(problem))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Number, Error> {
        let literal = match self.token {
            Token::Int(value) if value < 0 || self.spelling().ends_with('U') => Unsigned(value as u64),
            Token::Int(value) => Signed(value),
            Token::F32(bits) => Single(bits),
            Token::F64(bits) => Double(f64::from_bits(bits)),
            Token::Name("WARP_SZ") => Signed(32),
            Token::Sign("(" | "+" | "-" | "~" | "!") => return self.prefixed(),
            _ => return self.expected("an operand"),
        };
        self.advance().map(|_| literal)
    }

    /// What begins with a sign, a cast or a parenthesis.
    fn prefixed(&mut self) -> Result<Number, Error> {
        let mut operator = self.advance()?;
        if operator == Token::Sign("(") {
            if !matches!(self.token, Token::Dotted("s64" | "u64")) {
                let value = self.expression()?;
                return self.expect(")").map(|()| value);
            }
            operator = self.advance()?;
            self.expect(")")?;
        }
        apply(operator, self.nested(Self::unary)?).or_else(|problem| self.error(problem))
    }
}
