//! Operands, initial values and the constant expressions in both.

use crate::lex::{Lexer, Token};
use crate::{Error, Initial, Operand};

type Operator = fn(i64, i64) -> Option<i64>;

impl Lexer<'_> {
    pub(crate) fn operand(&mut self, in_call: bool) -> Result<Operand, Error> {
        if in_call && self.take("(")? {
            return self.list(")", |lexer| lexer.operand(false)).map(Operand::List);
        }
        let first = self.single_operand()?;
        if self.take("|")? { Ok(Operand::Pair(first.into(), self.single_operand()?.into())) } else { Ok(first) }
    }

    fn single_operand(&mut self) -> Result<Operand, Error> {
        if self.take("{")? {
            return self.list("}", Self::single_operand).map(Operand::Vector);
        }
        if self.take("[")? {
            let mut parts = self.list("]", Self::single_operand)?;
            return Ok(match &mut parts[..] {
                [Operand::Name(base)] => Operand::Address { base: Some(std::mem::take(base)), offset: 0 },
                [Operand::Offset(base, offset)] => {
                    Operand::Address { base: Some(std::mem::take(base)), offset: *offset }
                }
                [Operand::Int(offset)] => Operand::Address { base: None, offset: *offset },
                _ => Operand::Coordinates(parts),
            });
        }
        match self.token {
            Token::Name("_") => self.advance().map(|_| Operand::Sink),
            Token::Name(name) if name != "WARP_SZ" => {
                let name = self.selected_name()?;
                Ok(match self.offset()? {
                    Some(offset) => Operand::Offset(name, offset),
                    None => Operand::Name(name),
                })
            }
            Token::Sign(sign @ ("!" | "-")) if matches!(self.following()?, Token::Name(name) if name != "WARP_SZ") => {
                self.advance()?;
                self.selected_name().map(if sign == "!" { Operand::Not } else { Operand::Negated })
            }
            _ => self.constant(),
        }
    }

    fn following(&self) -> Result<Token<'_>, Error> {
        let mut ahead = self.clone();
        ahead.advance()?;
        Ok(ahead.token)
    }

    fn selected_name(&mut self) -> Result<String, Error> {
        let name = self.name()?;
        let selector = self.text_while(|lexer| matches!(lexer.token, Token::Dotted(_)) && lexer.is_attached())?;
        Ok([name, selector].concat())
    }

    fn offset(&mut self) -> Result<Option<i64>, Error> {
        if matches!(self.token, Token::Sign("+" | "-")) { self.integer(0).map(Some) } else { Ok(None) }
    }

    fn constant(&mut self) -> Result<Operand, Error> {
        let negative = self.token == Token::Sign("-");
        let float = match if negative { self.following()? } else { self.token } {
            Token::F32(bits) => Operand::F32(bits ^ u32::from(negative) << 31),
            Token::F64(bits) => Operand::F64(bits ^ u64::from(negative) << 63),
            _ => return self.integer(0).map(Operand::Int),
        };
        self.take("-")?;
        self.advance()?;
        Ok(float)
    }

    /// An integer expression whose operators bind tighter than `floor`.
    pub(crate) fn integer(&mut self, floor: u8) -> Result<i64, Error> {
        let mut left = self.nested(Self::unary)?;
        loop {
            let Token::Sign(sign) = self.token else { return Ok(left) };
            let (binding, apply): (u8, Operator) = match sign {
                "|" => (1, |a, b| Some(a | b)),
                "^" => (2, |a, b| Some(a ^ b)),
                "&" => (3, |a, b| Some(a & b)),
                "<<" => (4, |a, b| Some(a.wrapping_shl(b as u32))),
                ">>" => (4, |a, b| Some(a.wrapping_shr(b as u32))),
                "+" => (5, |a, b| Some(a.wrapping_add(b))),
                "-" => (5, |a, b| Some(a.wrapping_sub(b))),
                "*" => (6, |a, b| Some(a.wrapping_mul(b))),
                "/" => (6, i64::checked_div),
                "%" => (6, i64::checked_rem),
                _ => return Ok(left),
            };
            if binding <= floor {
                return Ok(left);
            }
            self.advance()?;
            let Some(value) = apply(left, self.integer(binding)?) else {
                return self.error("a constant divides by zero");
            };
            left = value;
        }
    }

    fn unary(&mut self) -> Result<i64, Error> {
        let apply: fn(i64) -> i64 = match self.token {
            Token::Int(value) => return self.advance().map(|_| value),
            Token::Name("WARP_SZ") => return self.advance().map(|_| 32),
            Token::Sign("(") => {
                self.advance()?;
                let value = self.integer(0)?;
                return self.expect(")").map(|()| value);
            }
            Token::Sign("+") => |value| value,
            Token::Sign("-") => i64::wrapping_neg,
            Token::Sign("~") => |value| !value,
            Token::Sign("!") => |value| i64::from(value == 0),
            _ => return self.expected("an operand"),
        };
        self.advance()?;
        self.nested(Self::unary).map(apply)
    }

    pub(crate) fn initial(&mut self) -> Result<Initial, Error> {
        if self.take("{")? {
            return self.list("}", Self::initial).map(Initial::List);
        }
        if let Token::Name(_) = self.token {
            return self.initial_address(None);
        }
        match self.constant()? {
            Operand::Int(mask) if self.take("(")? => {
                let byte = match self.token {
                    Token::Name(_) => self.initial_address(Some(mask as u64))?,
                    _ => Initial::Int((self.integer(0)? & mask).wrapping_shr(mask.trailing_zeros()) & 0xff),
                };
                self.expect(")").map(|()| byte)
            }
            Operand::Int(value) => Ok(Initial::Int(value)),
            Operand::F32(bits) => Ok(Initial::F32(bits)),
            Operand::F64(bits) => Ok(Initial::F64(bits)),
            _ => self.expected("an initial value"),
        }
    }

    fn initial_address(&mut self, mask: Option<u64>) -> Result<Initial, Error> {
        let mut name = self.name()?;
        let generic = name == "generic" && self.take("(")?;
        if generic {
            name = self.name()?;
            self.expect(")")?;
        }
        Ok(Initial::Address { name: name.into(), generic, offset: self.offset()?.unwrap_or(0), mask })
    }
}
