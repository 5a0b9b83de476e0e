//! Turns any answer into a map from field path to value, in which two brokers' answers can be compared.
//!
//! The fields come from the message's `Debug` form, so none can be overlooked.

use std::collections::BTreeMap;
use std::fmt::Debug;

pub type Fields = BTreeMap<String, String>;

/// The fields that tell the items of a list apart, the most telling first.
const IDENTITIES: &[&str] = &[
    "name",
    "topic",
    "topic_id",
    "group_id",
    "transactional_id",
    "key",
    "resource_name",
    "api_key",
    "member_id",
    "partition_index",
    "partition_id",
    "index",
    "batch_index",
    "node_id",
    "producer_id",
];
const NIL_ID: &str = "00000000-0000-0000-0000-000000000000";

enum Value {
    Plain(String),
    List(Vec<Value>),
    Struct(Vec<(String, Value)>),
}

/// Reads the value that starts with `head` from the lines of `{:#?}`. Options and newtypes are unwrapped.
fn parse<'a>(head: &str, lines: &mut impl Iterator<Item = &'a str>) -> Value {
    let Some(bracket @ ('{' | '[' | '(')) = head.chars().last() else {
        return Value::Plain(head.trim_end_matches(',').to_owned());
    };
    let mut children = Vec::new();
    while let Some(line) = lines
        .next()
        .filter(|line| !line.starts_with(['}', ']', ')']))
    {
        let (name, head) = if bracket == '{' {
            line.split_once(": ").unwrap()
        } else {
            ("", line)
        };
        children.push((name.to_owned(), parse(head, lines)));
    }
    match bracket {
        '{' => Value::Struct(children),
        '[' => Value::List(children.into_iter().map(|(_, item)| item).collect()),
        _ => children.remove(0).1,
    }
}

fn is_unset(value: &str) -> bool {
    ["\"\"", "None", NIL_ID].contains(&value)
}

fn plain<'a>(fields: &'a [(String, Value)], wanted: &str) -> Option<&'a str> {
    fields.iter().find_map(|(name, value)| match value {
        Value::Plain(text) if name == wanted && !is_unset(text) => Some(text.as_str()),
        _ => None,
    })
}

/// Stand-ins for the values that each broker chooses for itself. A value keeps its stand-in, so an id that
/// changes or is handed out twice still shows.
#[derive(Default)]
pub struct Aliases(BTreeMap<String, Vec<String>>);

impl Aliases {
    pub fn flatten(&mut self, answer: &impl Debug) -> Fields {
        let text = format!("{answer:#?}");
        let mut lines = text.lines().map(str::trim);
        let value = parse(lines.next().unwrap(), &mut lines);
        let mut fields = Fields::new();
        self.walk(String::new(), &value, &mut fields);
        fields
    }

    fn walk(&mut self, path: String, value: &Value, out: &mut Fields) {
        match value {
            Value::Plain(text) => drop(out.insert(path, text.clone())),
            Value::Struct(fields) => {
                for (name, value) in fields {
                    let path = format!("{path}.{name}");
                    match value {
                        Value::Plain(text) => {
                            drop(out.insert(path, self.alias(name, text, fields)))
                        }
                        _ => self.walk(path, value, out),
                    }
                }
            }
            // Kafka keeps most lists in hash order, so items are matched by what they are about.
            Value::List(items) => {
                out.insert(path.clone(), format!("{} items", items.len()));
                let mut seen = Vec::new();
                for item in items {
                    let identity = self.identity(item);
                    let repeats =
                        "'".repeat(seen.iter().filter(|other| **other == identity).count());
                    self.walk(
                        format!("{path}[{}{repeats}]", identity.replace('"', "")),
                        item,
                        out,
                    );
                    seen.push(identity);
                }
            }
        }
    }

    fn identity(&mut self, item: &Value) -> String {
        let Value::Struct(fields) = item else {
            return String::new();
        };
        let found = IDENTITIES
            .iter()
            .find_map(|name| Some((name, plain(fields, name)?)));
        found.map_or(String::new(), |(name, text)| self.alias(name, text, fields))
    }

    fn alias(&mut self, field: &str, text: &str, siblings: &[(String, Value)]) -> String {
        let kind = match field {
            _ if is_unset(text) || text == "-1" => return text.to_owned(),
            "topic_id" => format!("id of {}", plain(siblings, "name").unwrap_or("a topic")),
            "member_id" | "leader" => "member".into(),
            "session_id" if text != "0" => "session".into(),
            "port" if text != "0" => "port".into(),
            "producer_id" | "cluster_id" | "log_dir" => field.into(),
            "transaction_start_time_ms" if text != "0" => return "<time>".into(),
            "usable_bytes" => return "<free space>".into(),
            _ => return text.to_owned(),
        };
        let value = format!("{} {text}", if field == "topic_id" { field } else { &kind });
        for (kind, values) in &self.0 {
            if let Some(number) = values.iter().position(|known| *known == value) {
                return format!("<{kind} {number}>");
            }
        }
        self.0.entry(kind).or_default().push(value);
        self.alias(field, text, siblings)
    }
}
