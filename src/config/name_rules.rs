//! `ssl.principal.mapping.rules`: from a certificate's distinguished name to a user's.

use regex_lite::{Captures, Regex};

const FORM: &str = "expected DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U], separated by commas";

#[derive(Clone, Debug)]
pub struct NameRules(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    /// Anchored at both ends.
    pattern: Regex,
    replacement: String,
    change_case: fn(&str) -> String,
}

impl NameRules {
    pub(super) fn parse(text: &str) -> Result<NameRules, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        if rest.is_empty() {
            rest = "DEFAULT";
        }
        while !rest.is_empty() {
            let (pattern, replacement, tail) = match rest.strip_prefix("DEFAULT") {
                Some(tail) => ("(?s:.*)", "$0", tail),
                None => {
                    let (pattern, tail) = field(rest.strip_prefix("RULE:").ok_or(FORM)?)?;
                    let (replacement, tail) = field(tail)?;
                    (pattern, replacement, tail)
                }
            };
            let (flag, tail) = tail.split_once(',').unwrap_or((tail, ""));
            // On its own first, so that a stray parenthesis cannot undo the anchors.
            let anchored =
                Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            rules.push(Rule {
                pattern: anchored.map_err(|error| format!("cannot use {pattern:?}: {error}"))?,
                replacement: replacement.to_owned(),
                change_case: match flag.trim() {
                    "" => str::to_owned,
                    "L" => str::to_lowercase,
                    "U" => str::to_uppercase,
                    _ => return Err(FORM.into()),
                },
            });
            rest = tail.trim_start();
        }
        Ok(NameRules(rules))
    }

    /// By the first rule whose pattern fits the whole name.
    pub fn apply(&self, name: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let groups = rule.pattern.captures(name)?;
            Some((rule.change_case)(&expand(&rule.replacement, &groups)))
        })
    }
}

/// The text before the first slash that has no backslash, and the text after it.
fn field(text: &str) -> Result<(&str, &str), String> {
    let mut letters = text.char_indices();
    while let Some((at, letter)) = letters.next() {
        match letter {
            '/' => return Ok((&text[..at], &text[at + 1..])),
            '\\' => _ = letters.next(),
            _ => {}
        }
    }
    Err(FORM.into())
}

/// As in Java, `$1` and `${name}` are groups and a backslash quotes. As in Kafka, a reference to a
/// group that the pattern lacks stays as it is.
fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let (mut expanded, mut letters) = (String::new(), replacement.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => expanded.extend(letters.next()),
            '$' => match reference(letters.as_str(), groups) {
                Some((group, rest)) => {
                    expanded += group;
                    letters = rest.chars();
                }
                None => expanded.push('$'),
            },
            _ => expanded.push(letter),
        }
    }
    expanded
}

/// The group that `text` starts by naming, and what follows.
fn reference<'t, 'h>(text: &'t str, groups: &Captures<'h>) -> Option<(&'h str, &'t str)> {
    let (group, rest) = match text.strip_prefix('{').and_then(|it| it.split_once('}')) {
        Some((name, rest)) => (groups.name(name), rest),
        None => {
            let digits = text.bytes().take_while(u8::is_ascii_digit).count();
            (1..=digits).rev().find_map(|end| {
                let number = text[..end].parse().ok().filter(|it| *it < groups.len())?;
                Some((groups.get(number), &text[end..]))
            })?
        }
    };
    Some((group.map_or("", |group| group.as_str()), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_the_whole_name_decides() {
        let rules = NameRules::parse(
            r"RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:CN=(.*?),OU=(?<unit>.*?),O=shop/$1@${unit}/L,
              RULE:CN=a\/(.*)/$10\/$2/U ,DEFAULT",
        );
        let rules = rules.unwrap();
        for (name, user) in [
            ("CN=Orders,OU=Services,O=shop", "Orders"),
            ("CN=Admin,OU=Ops,O=shop", "admin@ops"),
            ("CN=Admin,OU=Ops,O=shopping", "CN=Admin,OU=Ops,O=shopping"),
            ("CN=a/b", "B0/$2"),
        ] {
            assert_eq!(rules.apply(name).unwrap(), user);
        }
        let strict = NameRules::parse("RULE:CN=([a-z]*)/$1/").unwrap();
        assert_eq!(strict.apply("CN=admin,O=elsewhere"), None);
    }

    #[test]
    fn a_rule_that_cannot_be_followed_is_refused() {
        for text in [
            "default",
            "RULE:a/b",
            "RULE:a/b/X",
            "RULE:a)|(b/c/",
            "RULE:(?=a)/b/",
        ] {
            assert!(NameRules::parse(text).is_err(), "{text}");
        }
    }
}
