//! The broker's side of one SASL exchange: messages in, messages and a verdict out.

use std::collections::BTreeMap;

use zeroize::Zeroizing;

use super::scram::{self, Greeting, ScramError, Verifier};
use super::users::{Directory, UNKNOWN_USER, check_plain};
use crate::config::{Mechanism, Secret};
use crate::metadata::ScramUsers;

/// Ends each field of an OAUTHBEARER message (RFC 7628).
pub const FIELD_END: char = '\x01';

pub enum Step {
    /// Send this, and pass the answer on.
    Challenge(Vec<u8>),
    Accepted {
        user: String,
        reply: Vec<u8>,
    },
    /// The caller decides, by the token's signature and claims.
    Bearer {
        token: Zeroizing<String>,
        /// Must be the token's subject.
        identity: Option<String>,
    },
}

/// For the audit log. The client is told neither part.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub user: Option<String>,
    pub reason: String,
}

impl Failure {
    pub fn new(user: Option<&str>, reason: impl ToString) -> Failure {
        Failure {
            user: user.map(str::to_owned),
            reason: reason.to_string(),
        }
    }
}

struct Challenged {
    user: String,
    exists: bool,
    verifier: Verifier,
}

pub struct Exchange<'a> {
    mechanism: &'a Mechanism,
    directory: &'a Directory,
    nonce: u128,
    challenged: Option<Challenged>,
}

impl<'a> Exchange<'a> {
    /// `nonce` is random.
    pub fn new(mechanism: &'a Mechanism, directory: &'a Directory, nonce: u128) -> Self {
        Exchange {
            mechanism,
            directory,
            nonce,
            challenged: None,
        }
    }

    pub fn step(&mut self, message: &[u8], stored: &ScramUsers) -> Result<Step, Failure> {
        let malformed = || Failure::new(None, "the message is malformed");
        let text = str::from_utf8(message).map_err(|_| malformed())?;
        match (self.mechanism, self.challenged.take()) {
            (Mechanism::Plain(users), _) => plain(users, text).unwrap_or_else(|| Err(malformed())),
            (Mechanism::OAuthBearer(_), _) => bearer(text).ok_or_else(malformed),
            (&Mechanism::Scram(mechanism), None) => {
                let greeting = Greeting::parse(message).map_err(|why| Failure::new(None, why))?;
                let found = self.directory.find(stored, &greeting.user, mechanism);
                let nonce = format!("{:032x}", self.nonce);
                let (challenge, verifier) = greeting.challenge(mechanism, found.credential, &nonce);
                self.challenged = Some(Challenged {
                    user: greeting.user,
                    exists: found.exists,
                    verifier,
                });
                Ok(Step::Challenge(challenge))
            }
            (
                Mechanism::Scram(_),
                Some(Challenged {
                    user,
                    exists,
                    verifier,
                }),
            ) => match verifier.finish(message) {
                Ok(reply) if exists => Ok(Step::Accepted { user, reply }),
                Err(why) if exists || why != ScramError::WrongPassword => {
                    Err(Failure::new(Some(&user), why))
                }
                _ => Err(Failure::new(Some(&user), UNKNOWN_USER)),
            },
        }
    }
}

/// RFC 4616. `None` if the message is malformed.
fn plain(users: &BTreeMap<String, Secret>, message: &str) -> Option<Result<Step, Failure>> {
    let parts: Vec<&str> = message.splitn(4, '\0').collect();
    let [identity, user, password] = parts[..] else {
        return None;
    };
    let checked = match identity.is_empty() || identity == user {
        true => check_plain(users, user, password),
        false => Err("the authorization id is not the user's name"),
    };
    let accepted = |()| Step::Accepted {
        user: user.to_owned(),
        reply: Vec::new(),
    };
    Some((checked.map(accepted)).map_err(|why| Failure::new(Some(user), why)))
}

/// Extensions are passed over, as they are by Kafka's validator.
fn bearer(message: &str) -> Option<Step> {
    let mut fields = message.split(FIELD_END);
    let identity = match fields.next()?.strip_prefix("n,")?.strip_suffix(',')? {
        "" => None,
        named => Some(scram::unescape(named.strip_prefix("a=")?)?),
    };
    let (scheme, token) =
        (fields.find_map(|field| field.strip_prefix("auth=")))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Step::Bearer {
        token: Zeroizing::new(token.trim().to_owned()),
        identity,
    })
}
