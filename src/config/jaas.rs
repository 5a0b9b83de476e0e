//! The syntax of `sasl.jaas.config`: `MODULE FLAG [KEY=VALUE]... ;`, once or more.
//! No error quotes the text, which holds passwords.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::Secret;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
pub const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";
pub const OAUTH_MODULE: &str =
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule";

pub type Options = BTreeMap<String, Secret>;

enum Token {
    Text(Secret),
    Equals,
    Semicolon,
}

/// The options that `text` gives `module`, which has to be among its modules.
pub fn options_of(text: &str, module: &str) -> Result<Options, String> {
    let tokens = tokens(text)?;
    let mut found: Option<Options> = None;
    for entry in tokens.split(|token| matches!(token, Token::Semicolon)) {
        let (name, rest) = match entry {
            [] => continue,
            [Token::Text(name), Token::Text(flag), rest @ ..]
                if FLAGS.contains(&flag.expose().to_ascii_lowercase().as_str()) =>
            {
                (name.expose(), rest)
            }
            _ => return Err(format!("expected `{module} required KEY=\"VALUE\" ...;`")),
        };
        if ![PLAIN_MODULE, SCRAM_MODULE, OAUTH_MODULE].contains(&name) {
            return Err(format!("Java login modules cannot be loaded; use {module}"));
        }
        for (index, option) in rest.chunks(3).enumerate() {
            let [Token::Text(key), Token::Equals, Token::Text(value)] = option else {
                return Err(format!("option {} is not KEY=\"VALUE\"", index + 1));
            };
            if name == module {
                (found.get_or_insert_default()).insert(key.expose().to_owned(), value.clone());
            }
        }
        if name == module {
            found.get_or_insert_default();
        }
    }
    // Without it, lines that lack a backslash would lose their users in silence.
    if !matches!(tokens.last(), Some(Token::Semicolon)) {
        return Err(
            "it must end in a semicolon, and each line before its last in a backslash".into(),
        );
    }
    found.ok_or_else(|| format!("it does not name {module}"))
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let (mut rest, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(letter) = rest.next() {
        match letter {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::Semicolon),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut rest, letter)?)),
            '/' if rest.next_if_eq(&'/').is_some() => {
                rest.find(|letter| *letter == '\n');
            }
            '/' if rest.next_if_eq(&'*').is_some() => {
                while rest.find(|letter| *letter == '*').is_some()
                    && rest.next_if_eq(&'/').is_none()
                {}
            }
            _ if letter.is_whitespace() => {}
            _ => {
                let mut word = String::from(letter);
                let goes_on = |next: &char| !next.is_whitespace() && !"=;\"'".contains(*next);
                word.extend(std::iter::from_fn(|| rest.next_if(goes_on)));
                tokens.push(Token::Text(Secret::new(word)));
            }
        }
    }
    Ok(tokens)
}

/// With the escapes that Java reads, less those for control characters that no one types.
fn quoted(rest: &mut Peekable<Chars<'_>>, quote: char) -> Result<Secret, String> {
    let mut text = String::new();
    let mut next = || rest.next().ok_or("a quotation mark is not closed");
    loop {
        match next()? {
            letter if letter == quote => return Ok(Secret::new(text)),
            '\\' => text.push(match next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }),
            letter => text.push(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let options = options_of(&text.replace("MODULE", PLAIN_MODULE), PLAIN_MODULE)?;
        let show = |(key, value): (&String, &Secret)| format!("{key}:{}", value.expose());
        Ok(options.iter().map(show).collect())
    }

    #[test]
    fn reads_what_people_write() {
        for text in [
            r#"MODULE required a="x; y=z" user_b-c="q\"\\";"#,
            "MODULE REQUIRED\r\n\ta = 'x; y=z' // one\n /* two **/ \"user_b-c\"='q\"\\\\' ;\n",
        ] {
            assert_eq!(read(text).unwrap(), ["a:x; y=z", r#"user_b-c:q"\"#]);
        }
        assert_eq!(read("MODULE optional a=b;").unwrap(), ["a:b"]);
        assert_eq!(read("MODULE required;").unwrap(), [""; 0]);
    }

    #[test]
    fn an_error_names_the_cause_and_quotes_nothing() {
        for (text, cause) in [
            ("MODULE required a=\"hunter2\"", "semicolon"),
            ("MODULE required a=\"hunter2;", "not closed"),
            ("MODULE required a=b hunter2;", "option 2"),
            ("MODULE a=\"hunter2\";", "expected"),
            ("hunter2 required;", "cannot be loaded"),
            (
                &format!("{SCRAM_MODULE} required a=hunter2;"),
                "does not name",
            ),
        ] {
            let error = read(text).unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
