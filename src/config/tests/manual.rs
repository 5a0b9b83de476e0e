//! Keeps docs/configuration.md and docs/compatibility.md in step with the tables of settings.

use std::collections::BTreeSet;

use crate::config::foreign::{IGNORED, REFUSED};
use crate::config::table::{SETTINGS, Setting, Support};
use crate::config::value::Kind;

const MANUAL: &str = include_str!("../../../docs/configuration.md");
const COMPATIBILITY: &str = include_str!("../../../docs/compatibility.md");

fn quoted(keys: &[&str]) -> String {
    let keys: Vec<String> = keys.iter().map(|key| format!("`{key}`")).collect();
    keys.join(", ")
}

fn number(value: i64) -> String {
    match value {
        i64::MAX => "2⁶³−1".into(),
        0x7fff_ffff => "2³¹−1".into(),
        _ => value.to_string(),
    }
}

fn default(setting: &Setting) -> String {
    match setting.default {
        "" => "none".into(),
        text => text.parse().map_or_else(|_| quoted(&[text]), number),
    }
}

fn range(setting: &Setting) -> String {
    match setting.kind {
        Kind::Int(i64::MIN, i64::MAX) => "any number".into(),
        Kind::Int(min, max) => format!("{min} to {}", number(max)),
        Kind::Bool => quoted(&["true", "false"]),
        Kind::Ratio => "0 to 1".into(),
        Kind::Choice(choices) | Kind::List(choices) => quoted(choices),
        Kind::Replicas => "`*`, or a list of `PARTITION:BROKER`".into(),
        Kind::Text => "text".into(),
        Kind::Secret => "secret".into(),
    }
}

/// The start of the setting's row: all of it that the code decides.
fn row(setting: &Setting) -> String {
    let mut cells = vec![quoted(setting.broker)];
    if setting.topic.is_some() || setting.support != Support::Honoured {
        cells.insert(0, quoted(setting.topic.as_slice()));
    }
    match setting.support {
        Support::Honoured => cells.extend([default(setting), range(setting)]),
        Support::DefaultOnly(reason) => cells.extend([default(setting), reason.into()]),
        Support::NoEffect => {}
    }
    format!("| {} |", cells.join(" | "))
}

#[test]
fn the_manual_has_a_true_row_for_each_setting_and_no_other() {
    let is_setting = |line: &&str| line.starts_with("| `") || line.starts_with("|  | `");
    let mut lines: Vec<&str> = MANUAL.lines().filter(is_setting).collect();
    for row in SETTINGS.iter().map(row) {
        let found = lines.iter().position(|line| line.starts_with(&row));
        lines.remove(found.unwrap_or_else(|| panic!("the manual lacks {row}")));
    }
    assert_eq!(lines, [""; 0], "these are not settings");
}

#[test]
fn the_manual_names_each_key_that_is_refused_or_ignored_and_no_other() {
    let keys_under = |heading: &str| {
        let rows = COMPATIBILITY.split_once(heading).unwrap().1.lines().skip(2);
        let cells = rows.map_while(|row| Some(row.strip_prefix("| ")?.split_once(" | ")?.0));
        BTreeSet::from_iter(cells.flat_map(|cell| cell.split(", ")).map(String::from))
    };
    let refused = REFUSED.iter().map(|&(key, allowed, _)| match allowed {
        "" => quoted(&[key]),
        _ => format!("`{key}` (`{allowed}`)"),
    });
    assert_eq!(keys_under("| Keys | Why |"), refused.collect());
    let ignored = IGNORED.iter().map(|key| quoted(&[key]));
    assert_eq!(keys_under("| Keys | They tune |"), ignored.collect());
}
