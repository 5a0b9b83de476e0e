//! Showing what others wrote, so that it cannot move a terminal's cursor or pose as other lines.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Control characters, and those that break a line or reorder the text after them.
fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With escapes in place of unprintable characters, and of bytes that are not UTF-8.
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(is_unprintable)
    {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                _ if !is_unprintable(letter) => text.push(letter),
                '\0'..='\x7f' => text.extend((letter as u8).escape_ascii().map(char::from)),
                _ => text.extend(letter.escape_unicode()),
            }
        }
        write!(text, "{}", chunk.invalid().escape_ascii()).expect("a String takes any text");
    }
    text.into()
}

/// Compact JSON that also escapes the unprintable characters that JSON itself lets through.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        if text.bytes().fold(0, u8::max) >= 0x7f {
            while let Some((at, letter)) = text.char_indices().find(|it| is_unprintable(it.1)) {
                write!(out, "{}\\u{:04x}", &text[..at], u32::from(letter))?;
                text = &text[at + letter.len_utf8()..];
            }
        }
        out.write_all(text.as_bytes())
    }
}

pub fn write_json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Printable))?;
    out.write_all(b"\n")
}

/// Such as `1 topic` and `2 topics`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "é\x1b[2J\r\n\x7f\u{9b}\u{202e}z";

    #[test]
    fn only_what_a_terminal_would_obey_is_escaped() {
        assert_eq!(printable("größe 東京".as_bytes()), "größe 東京");
        assert_eq!(
            printable(&[TEXT.as_bytes(), b"\xff"].concat()),
            r"é\x1b[2J\r\n\x7f\u{9b}\u{202e}z\xff"
        );
    }

    #[test]
    fn json_is_printable_and_whole() {
        let mut line = Vec::new();
        write_json_line(&mut line, &TEXT).unwrap();
        let line = String::from_utf8(line).unwrap();
        assert!(!line.trim_end().contains(is_unprintable));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), TEXT);
    }
}
