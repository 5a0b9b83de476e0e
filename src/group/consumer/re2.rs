//! Rewrites a pattern from the syntax of RE2/J, which Kafka uses, into that of `regex_syntax`.
//!
//! Topic names are ASCII, so the result works on bytes, and one byte that no name has stands for
//! every other character.

use std::fmt::Write;

use regex_syntax::hir::{Class, HirKind};

const REPEATS_MAX: u32 = 1000;
const NOT_ASCII: u32 = 0x80;

type Outcome<T = ()> = Result<T, &'static str>;

pub fn translate(pattern: &str) -> Outcome<String> {
    let mut translator = Translator {
        rest: pattern,
        out: String::new(),
        depth: 0,
    };
    let mut follows_repeat = false;
    while !translator.rest.is_empty() {
        let is_repeat = translator.repeat()?;
        if !is_repeat {
            translator.atom()?;
        } else if follows_repeat {
            return Err("invalid nested repetition operator");
        }
        follows_repeat = is_repeat;
    }
    match translator.depth {
        0 => Ok(translator.out),
        _ => Err("missing closing )"),
    }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    depth: usize,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn take(&mut self, count: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(count);
        self.rest = rest;
        taken
    }

    /// What comes before `end`, which is skipped.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    fn copy(&mut self, count: usize) {
        let taken = self.take(count);
        self.out.push_str(taken);
    }

    fn literal(&mut self, character: u32) {
        write!(self.out, r"\x{:02x}", character.min(NOT_ASCII)).expect("a string has room");
    }

    fn repeat(&mut self) -> Outcome<bool> {
        if self.rest.starts_with(['*', '+', '?']) {
            self.copy(1);
        } else if let Some((counts, _)) = self
            .rest
            .strip_prefix('{')
            .and_then(|it| it.split_once('}'))
        {
            let (low, high) = counts.split_once(',').unwrap_or((counts, ""));
            let is_number = |text: &str| {
                text.bytes().all(|byte| byte.is_ascii_digit())
                    && (text == "0" || !text.starts_with('0'))
            };
            // Anything else in braces is literal text.
            if low.is_empty() || !is_number(low) || !is_number(high) {
                return Ok(false);
            }
            let fits =
                |text: &str| text.is_empty() || text.parse().is_ok_and(|n: u32| n <= REPEATS_MAX);
            if !fits(low) || !fits(high) {
                return Err("invalid repeat count");
            }
            self.copy(counts.len() + 2);
        } else {
            return Ok(false);
        }
        if self.eat("?") {
            self.out.push('?');
        }
        Ok(true)
    }

    fn atom(&mut self) -> Outcome {
        if [r"\A", r"\z", r"\b", r"\B"]
            .iter()
            .any(|it| self.rest.starts_with(it))
        {
            self.copy(2);
        } else if self.eat(r"\Q") {
            let quoted = self
                .until(r"\E")
                .unwrap_or_else(|| self.take(self.rest.len()));
            quoted.chars().for_each(|it| self.literal(it.into()));
        } else if self.rest.starts_with(['.', '^', '$', '|']) {
            self.copy(1);
        } else if self.eat("(") {
            self.open_group()?;
        } else if self.eat(")") {
            self.depth = self.depth.checked_sub(1).ok_or("unexpected )")?;
            self.out.push(')');
        } else if self.eat("[") {
            self.class()?;
        } else if !self.named_class()? {
            let character = self.character()?;
            self.literal(character);
        }
        Ok(())
    }

    fn open_group(&mut self) -> Outcome {
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
            let name = self
                .until(">")
                .filter(|name| !name.is_empty() && name.bytes().all(is_word));
            name.ok_or("invalid named capture")?;
        } else if self.eat("?") {
            let count = self
                .rest
                .bytes()
                .take_while(|byte| b"imsU-".contains(byte))
                .count();
            let flags = self.take(count);
            let end = self.next().filter(|end| [':', ')'].contains(end));
            let end = end.ok_or("invalid or unsupported Perl syntax")?;
            self.depth += usize::from(end == ':');
            self.out.push_str(&format!("(?{flags}{end}"));
            return Ok(());
        }
        self.depth += 1;
        self.out.push_str("(?:");
        Ok(())
    }

    /// RE2 has no nested classes and no set operations, and takes `-` literally where it is no range.
    fn class(&mut self) -> Outcome {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        loop {
            if self.rest.starts_with("[:")
                && let Some(length) = self.rest.find(":]")
            {
                let name = self.rest.get(2..length).unwrap_or_default();
                let name = name.strip_prefix('^').unwrap_or(name);
                regex_syntax::ast::ClassAsciiKind::from_name(name)
                    .ok_or("invalid character class range")?;
                self.copy(length + 2);
            } else if !self.named_class()? {
                let low = self.character()?;
                self.literal(low);
                if !self.rest.starts_with("-]") && self.eat("-") {
                    let high = self.character()?;
                    if high < low {
                        return Err("invalid character class range");
                    }
                    self.out.push('-');
                    self.literal(high);
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn named_class(&mut self) -> Outcome<bool> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else {
            return Ok(false);
        };
        if b"dDsSwW".contains(&letter) {
            self.copy(2);
        } else if b"pP".contains(&letter) {
            self.take(2);
            self.unicode_class(letter == b'P')
                .ok_or("invalid character class range")?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn unicode_class(&mut self, is_negated: bool) -> Option<()> {
        let name = match self.next()? {
            '{' => self.until("}")?.to_owned(),
            letter => letter.into(),
        };
        let (name, is_negated) = match name.strip_prefix('^') {
            Some(name) => (name, !is_negated),
            None => (name.as_str(), is_negated),
        };
        // With two more characters, the parser cannot simplify the class to a literal.
        let class = regex_syntax::parse(&format!(r"[\p{{{name}}}\x80\x81]")).ok()?;
        let HirKind::Class(Class::Unicode(class)) = class.kind() else {
            return None;
        };
        self.out.push_str(if is_negated { "[^" } else { "[" });
        for range in class
            .iter()
            .take_while(|range| u32::from(range.start()) <= NOT_ASCII)
        {
            self.literal(range.start().into());
            self.out.push('-');
            self.literal(range.end().into());
        }
        self.out.push(']');
        Some(())
    }

    /// One that stands for itself, or is escaped.
    fn character(&mut self) -> Outcome<u32> {
        match self.next().ok_or("missing closing ]")? {
            '\\' => self.escape().ok_or("invalid escape sequence"),
            plain => Ok(plain.into()),
        }
    }

    fn escape(&mut self) -> Option<u32> {
        let is_octal = |byte: &u8| (b'0'..=b'7').contains(byte);
        let digits = self.rest.bytes().take(3).take_while(is_octal).count();
        // A single digit other than zero would be a backreference.
        if digits > 1 || self.rest.starts_with('0') {
            return u32::from_str_radix(self.take(digits), 8).ok();
        }
        let escaped = match self.next()? {
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => {
                let digits = if self.eat("{") {
                    self.until("}")?
                } else {
                    self.take(self.rest.get(..2)?.len())
                };
                let value = u32::from_str_radix(digits, 16).ok();
                return value
                    .filter(|value| *value <= char::MAX.into() && !digits.starts_with('+'));
            }
            other if other.is_ascii_alphanumeric() => return None,
            other => other,
        };
        Some(escaped.into())
    }
}
