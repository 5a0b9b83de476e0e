//! `--format`: which parts of a record are printed, and how.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;

use crate::cli::text::printable;
use crate::cli::values::{time_text, unescape};
use crate::client::TopicPartition;
use crate::records::Record;

pub const FIELDS: &str = r"A FORMAT is text with \n, \t, \0, \xNN and these:
  %k %v   key and value; %v{hex} and %v{base64} encode them
  %K %V   their lengths, or -1 for null
  %t %p %o   topic, partition and offset
  %T %d   timestamp in milliseconds, and as a date
  %h   headers, as KEY=VALUE,KEY=VALUE
  %%   a percent sign";

#[derive(Clone)]
pub struct Template(Vec<Piece>);

#[derive(Clone)]
enum Piece {
    Byte(u8),
    Key(Encoding),
    Value(Encoding),
    KeyLength,
    ValueLength,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Date,
    Headers,
}

#[derive(Clone, Copy)]
enum Encoding {
    Plain,
    Hex,
    Base64,
}

impl Encoding {
    fn take(text: &mut &str) -> Self {
        for (name, encoding) in [("{hex}", Self::Hex), ("{base64}", Self::Base64)] {
            if let Some(rest) = text.strip_prefix(name) {
                *text = rest;
                return encoding;
            }
        }
        Self::Plain
    }
}

impl Template {
    pub fn parse(mut text: &str) -> Result<Self, &'static str> {
        let mut pieces = Vec::new();
        while let Some((literal, rest)) = text.split_once('%') {
            pieces.extend(unescape(literal)?.into_iter().map(Piece::Byte));
            let mut letters = rest.chars();
            let letter = letters.next();
            text = letters.as_str();
            pieces.push(match letter {
                Some('k') => Piece::Key(Encoding::take(&mut text)),
                Some('v') => Piece::Value(Encoding::take(&mut text)),
                Some('K') => Piece::KeyLength,
                Some('V') => Piece::ValueLength,
                Some('t') => Piece::Topic,
                Some('p') => Piece::Partition,
                Some('o') => Piece::Offset,
                Some('T') => Piece::Timestamp,
                Some('d') => Piece::Date,
                Some('h') => Piece::Headers,
                Some('%') => Piece::Byte(b'%'),
                _ => return Err("a % must start one of %k %v %K %V %t %p %o %T %d %h %%"),
            });
        }
        pieces.extend(unescape(text)?.into_iter().map(Piece::Byte));
        Ok(Self(pieces))
    }

    /// On a terminal, what comes from the record is escaped.
    #[inline]
    pub fn write(
        &self,
        out: &mut impl Write,
        is_terminal: bool,
        (topic, index): &TopicPartition,
        record: &Record<'_>,
    ) -> io::Result<()> {
        let plain = |out: &mut _, bytes| write_data(out, is_terminal, Encoding::Plain, bytes);
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        for piece in &self.0 {
            match *piece {
                Piece::Byte(byte) => out.write_all(&[byte])?,
                Piece::Key(encoding) => write_data(out, is_terminal, encoding, record.key)?,
                Piece::Value(encoding) => write_data(out, is_terminal, encoding, record.value)?,
                Piece::KeyLength => write_number(out, length(record.key))?,
                Piece::ValueLength => write_number(out, length(record.value))?,
                Piece::Topic => plain(out, Some(topic.as_bytes()))?,
                Piece::Partition => write_number(out, (*index).into())?,
                Piece::Offset => write_number(out, record.offset)?,
                Piece::Timestamp => write_number(out, record.timestamp)?,
                Piece::Date => out.write_all(time_text(record.timestamp).as_bytes())?,
                Piece::Headers => {
                    for (place, (key, value)) in record.headers.clone().enumerate() {
                        out.write_all(if place == 0 { b"" } else { b"," })?;
                        plain(out, Some(key))?;
                        out.write_all(b"=")?;
                        plain(out, value)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn write_number(out: &mut impl Write, number: i64) -> io::Result<()> {
    out.write_all(itoa::Buffer::new().format(number).as_bytes())
}

#[inline]
fn write_data(
    out: &mut impl Write,
    is_terminal: bool,
    encoding: Encoding,
    bytes: Option<&[u8]>,
) -> io::Result<()> {
    let bytes = bytes.unwrap_or_default();
    match encoding {
        Encoding::Plain if is_terminal => out.write_all(printable(bytes).as_bytes()),
        Encoding::Plain => out.write_all(bytes),
        Encoding::Hex => bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")),
        Encoding::Base64 => write!(out, "{}", Base64Display::new(bytes, &STANDARD)),
    }
}
