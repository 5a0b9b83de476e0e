//! Parsers of the values that several commands take.

use std::time::Duration;

use jiff::Timestamp;

use crate::client::{Position, now_ms};

/// A year.
const SECONDS_MAX: f64 = 31_536_000.0;

pub fn seconds(text: &str, min: f64) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (min..=SECONDS_MAX).contains(seconds));
    let expected = || format!("expected a number of seconds from {min} to {SECONDS_MAX}");
    seconds.map(Duration::from_secs_f64).ok_or_else(expected)
}

pub fn address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().to_owned())
        }
        _ => Err("expected HOST:PORT, such as 127.0.0.1:9092"),
    }
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    let pair = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE, such as flush.messages=1")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// As a date and a time in UTC, where it can be one.
pub fn time_text(timestamp_ms: i64) -> String {
    match Timestamp::from_millisecond(timestamp_ms) {
        Ok(time) if timestamp_ms >= 0 => format!("{time:.3}"),
        _ => timestamp_ms.to_string(),
    }
}

pub const POSITIONS: &str = "\
A POSITION is one of:
  start, earliest        the oldest record
  end, latest            after the newest record
  42                     that offset
  -10                    10 offsets before the end
  -15m                   15 minutes ago (s, m, h or d)
  2026-03-01T09:30:00Z   a time with its zone; a date alone is midnight UTC
  @1772357400000         milliseconds since 1970";

pub fn position(text: &str) -> Result<Position, &'static str> {
    parse_position(text.trim(), now_ms()).ok_or(
        "expected start, end, an offset, -COUNT, an age such as -15m, \
         a time such as 2026-03-01T09:30:00Z, or @MILLISECONDS",
    )
}

fn parse_position(text: &str, now_ms: i64) -> Option<Position> {
    let number = |text: &str| text.parse().ok().filter(|number: &i64| *number >= 0);
    if let Some(offset) = number(text).filter(|_| !text.starts_with('-')) {
        return Some(Position::Offset(offset));
    }
    let time = match (text, text.split_at_checked(1)?) {
        ("start" | "earliest", _) => return Some(Position::Start),
        ("end" | "latest", _) => return Some(Position::End),
        (_, ("@", time)) => number(time)?,
        (_, ("-", back)) => {
            let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
            let Some((unit, seconds)) = units.into_iter().find(|it| back.ends_with(it.0)) else {
                return number(back).map(Position::Last);
            };
            now_ms - number(back.strip_suffix(unit)?)?.saturating_mul(seconds * 1000)
        }
        _ => (text
            .parse()
            .or_else(|_| format!("{text}T00:00:00Z").parse()))
        .map(Timestamp::as_millisecond)
        .ok()?,
    };
    // Negative times have other meanings to a broker.
    Some(Position::Time(time.max(0)))
}

/// Replaces `\n`, `\r`, `\t`, `\0`, `\\` and `\xNN` with the bytes that they stand for.
pub fn unescape(text: &str) -> Result<Vec<u8>, &'static str> {
    const UNKNOWN: &str = r"a backslash must start \n, \r, \t, \0, \\ or \xNN";
    let (mut bytes, mut rest) = (Vec::new(), text.bytes());
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()) {
            None => byte,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b't')) => b'\t',
            Some(Some(b'0')) => 0,
            Some(Some(b'\\')) => b'\\',
            Some(Some(b'x')) => {
                let mut digit = || rest.next().and_then(|it| char::from(it).to_digit(16));
                let (high, low) = digit().zip(digit()).ok_or(UNKNOWN)?;
                (high * 16 + low) as u8
            }
            Some(_) => return Err(UNKNOWN),
        });
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_position_is_read() {
        for (text, position) in [
            ("earliest", Position::Start),
            ("end", Position::End),
            ("42", Position::Offset(42)),
            ("-10", Position::Last(10)),
            ("-0", Position::Last(0)),
            ("-15m", Position::Time(100_000)),
            ("-9999999999999d", Position::Time(0)),
            ("@1234", Position::Time(1234)),
            ("1970-01-02", Position::Time(86_400_000)),
            ("1970-01-01T01:00:01.5+01:00", Position::Time(1500)),
        ] {
            assert_eq!(parse_position(text, 1_000_000), Some(position), "{text}");
        }
        for text in ["", "é", "first", "15m", "--1", "@-2", "2026-03-01T09:30:00"] {
            assert_eq!(parse_position(text, 0), None, "{text}");
        }
    }

    #[test]
    fn escapes_give_bytes() {
        assert_eq!(unescape(r"a\t\0\\\xfF").unwrap(), b"a\t\0\\\xff");
        for text in [r"\", r"\q", r"\x1", r"\xzz"] {
            assert!(unescape(text).is_err(), "{text}");
        }
    }
}
