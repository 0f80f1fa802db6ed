//! Tokens, one at a time.

use crate::{Error, MAX_NESTING};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    Name(&'a str),
    /// A directive or modifier, without its dot.
    Dotted(&'a str),
    Int(i64),
    F32(u32),
    F64(u64),
    /// What stands between the quotes.
    Text(&'a str),
    Sign(&'a str),
    End,
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    pub token: Token<'a>,
    pub line: u32,
    start: usize,
    end: usize,
    previous_end: usize,
    depth: usize,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut lexer = Self { text, token: Token::End, line: 1, start: 0, end: 0, previous_end: 0, depth: 0 };
        lexer.advance()?;
        Ok(lexer)
    }

    pub fn error<T>(&self, problem: impl Into<String>) -> Result<T, Error> {
        Err(Error { line: self.line, problem: problem.into() })
    }

    pub fn expected<T>(&self, what: &str) -> Result<T, Error> {
        match self.token {
            Token::End => self.error(format!("expected {what}, but the text ends")),
            _ => {
                self.error(format!("expected {what}, found {:?}", self.spelling().chars().take(40).collect::<String>()))
            }
        }
    }

    pub fn spelling(&self) -> &'a str {
        &self.text[self.start..self.end]
    }

    /// Whether no space stands before the token.
    pub fn is_attached(&self) -> bool {
        self.start == self.previous_end
    }

    /// Moves on, and returns the token that was current.
    pub fn advance(&mut self) -> Result<Token<'a>, Error> {
        let passed = self.token;
        self.previous_end = self.end;
        self.skip_space()?;
        self.start = self.end;
        self.token = self.scan()?;
        Ok(passed)
    }

    pub fn take(&mut self, sign: &str) -> Result<bool, Error> {
        let found = self.token == Token::Sign(sign);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn expect(&mut self, sign: &str) -> Result<(), Error> {
        if self.take(sign)? { Ok(()) } else { self.expected(&format!("`{sign}`")) }
    }

    pub fn name(&mut self) -> Result<&'a str, Error> {
        let Token::Name(name) = self.token else { return self.expected("a name") };
        self.advance()?;
        Ok(name)
    }

    pub fn number<T: TryFrom<i64>>(&mut self) -> Result<T, Error> {
        let Token::Int(value) = self.token else { return self.expected("a number") };
        let Ok(value) = T::try_from(value) else { return self.expected("a smaller number") };
        self.advance()?;
        Ok(value)
    }

    /// Passes over the tokens that `wanted` accepts, and returns their text.
    pub fn text_while(&mut self, mut wanted: impl FnMut(&Self) -> bool) -> Result<&'a str, Error> {
        let start = self.start;
        while self.token != Token::End && wanted(self) {
            self.advance()?;
        }
        Ok(&self.text[start..self.previous_end.max(start)])
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.depth == MAX_NESTING {
            return self.error(format!("scopes or brackets nest more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        self.nested(|lexer| {
            let mut items = Vec::new();
            while !lexer.take(close)? {
                if !items.is_empty() && !lexer.take(",")? {
                    return lexer.expected(&format!("`,` or `{close}`"));
                }
                items.push(item(lexer)?);
            }
            Ok(items)
        })
    }

    fn skip_space(&mut self) -> Result<(), Error> {
        loop {
            let rest = &self.text[self.end..];
            let length = match rest.as_bytes() {
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => return self.error("a comment is never closed"),
                },
                _ => return Ok(()),
            };
            self.line = self.line.saturating_add(rest[..length].bytes().filter(|&byte| byte == b'\n').count() as u32);
            self.end += length;
        }
    }

    fn extend_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.end += self.text[self.end..].bytes().take_while(|&byte| wanted(byte)).count();
    }

    fn scan(&mut self) -> Result<Token<'a>, Error> {
        let rest = &self.text[self.start..];
        let Some(first) = rest.chars().next() else { return Ok(Token::End) };
        self.end += first.len_utf8();
        match first {
            '0'..='9' => self.scan_number(),
            'a'..='z' | 'A'..='Z' | '_' | '$' | '%' => {
                self.extend_while(is_name_byte);
                Ok(if self.spelling() == "%" { Token::Sign("%") } else { Token::Name(self.spelling()) })
            }
            // After a name, that would be a modifier such as `.2d`.
            '.' if matches!(self.token, Token::Sign(_))
                && rest[1..].starts_with(|next: char| next.is_ascii_digit()) =>
            {
                self.scan_number()
            }
            '.' => {
                self.extend_while(is_name_byte);
                while self.text[self.end..].starts_with("::") {
                    self.end += 2;
                    self.extend_while(is_name_byte);
                }
                Ok(Token::Dotted(&self.spelling()[1..]))
            }
            '"' => {
                let mut escaped = false;
                for (at, byte) in rest.bytes().enumerate().skip(1).take_while(|&(_, byte)| byte != b'\n') {
                    if byte == b'"' && !escaped {
                        self.end += at;
                        return Ok(Token::Text(&rest[1..at]));
                    }
                    escaped = byte == b'\\' && !escaped;
                }
                self.error("a string is never closed")
            }
            _ if first.is_ascii_punctuation() => {
                self.end +=
                    usize::from(matches!(rest.get(..2), Some("<<" | ">>" | "<=" | ">=" | "==" | "!=" | "&&" | "||")));
                Ok(Token::Sign(self.spelling()))
            }
            _ => self.error(format!("{first:?} cannot stand in PTX")),
        }
    }

    fn scan_number(&mut self) -> Result<Token<'a>, Error> {
        self.extend_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        let is_decimal = !self.spelling().as_bytes().get(1).is_some_and(|byte| b"xXfFdDbB".contains(byte));
        if is_decimal && self.spelling().ends_with(['e', 'E']) && self.text[self.end..].starts_with(['+', '-']) {
            self.end += 1;
            self.extend_while(|byte| byte.is_ascii_digit());
        }
        let text = self.spelling();
        let int = |digits: &str, radix| {
            u64::from_str_radix(digits.trim_end_matches('U'), radix).ok().map(|value| Token::Int(value as i64))
        };
        let token = match text.as_bytes() {
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Token::F32),
            [b'0', b'd' | b'D', ..] => u64::from_str_radix(&text[2..], 16).ok().map(Token::F64),
            [b'0', b'x' | b'X', ..] => int(&text[2..], 16),
            [b'0', b'b' | b'B', ..] => int(&text[2..], 2),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(|value: f64| Token::F64(value.to_bits())),
            [b'0', ..] => int(text, 8),
            _ => int(text, 10),
        };
        token.map_or_else(|| self.expected("a number of at most 64 bits"), Ok)
    }
}
