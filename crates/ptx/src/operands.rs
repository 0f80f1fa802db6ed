//! Operands and initial values.

use crate::lex::{Lexer, Token};
use crate::{Error, Initial, Operand};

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
        if matches!(self.token, Token::Sign("+" | "-")) { self.integer().map(Some) } else { Ok(None) }
    }

    pub(crate) fn initial(&mut self) -> Result<Initial, Error> {
        if self.take("{")? {
            return self.list("}", Self::initial).map(Initial::List);
        }
        if matches!(self.token, Token::Name(name) if name != "WARP_SZ") {
            return self.initial_address(None);
        }
        match self.constant()? {
            Operand::Int(mask) if self.take("(")? => {
                let byte = match self.token {
                    Token::Name(_) => self.initial_address(Some(mask as u64))?,
                    _ => Initial::Int((self.integer()? & mask).wrapping_shr(mask.trailing_zeros()) & 0xff),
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
