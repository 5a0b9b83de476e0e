//! Checks a password or a token that came without a SASL exchange, as the console's do.

use std::net::SocketAddr;
use std::time::Duration;

use zeroize::Zeroizing;

use super::{Logins, shorter};
use crate::access::{Caller, audit};
use crate::api::Node;
use crate::config::{Mechanism, Offer};
use crate::metadata::Principal;
use crate::security::scram;
use crate::security::users::check_plain;

/// Stands for the listener in the audit log.
pub const CONSOLE: &str = "console";

pub enum Presented {
    Password {
        user: String,
        password: Zeroizing<String>,
    },
    Token(Zeroizing<String>),
}

pub struct LoggedIn {
    pub principal: Principal,
    pub lifetime: Option<Duration>,
}

/// Accepts whoever one of `offers` would. A refusal is delayed, and both go to the audit log.
pub async fn check_login(
    node: &Node,
    offers: &[Offer],
    presented: Presented,
    peer: SocketAddr,
) -> Option<LoggedIn> {
    let (io, config) = (&node.shard.io, &node.shard.config.sasl);
    let (started, mut reason) = (io.now(), "no listener has such a mechanism".to_owned());
    for offer in offers {
        match check(node, offer, &presented).await {
            None => {}
            Some(Err(why)) => reason = why,
            Some(Ok(logged_in)) => {
                let caller = Caller {
                    principal: logged_in.principal.clone(),
                    address: peer,
                    listener: CONSOLE.into(),
                };
                audit::login(&caller, offer.mechanism.name());
                return Some(logged_in);
            }
        }
    }
    let (kind, user) = match &presented {
        Presented::Password { user, .. } => ("password", Some(user.as_str())),
        Presented::Token(_) => ("token", None),
    };
    audit::failed_login(peer, CONSOLE, kind, user, &reason);
    io.sleep_until(started + config.failure_delay).await;
    None
}

/// `None` if the mechanism is not for what was presented.
async fn check(
    node: &Node,
    offer: &Offer,
    presented: &Presented,
) -> Option<Result<LoggedIn, String>> {
    let (io, logins) = (&node.shard.io, node.shard.mesh.service::<Logins>());
    let logged_in = |user: &str, lifetime| LoggedIn {
        principal: Principal::user(user),
        lifetime: shorter(lifetime, offer.session_max),
    };
    let (user, is_right) = match (&offer.mechanism, presented) {
        (Mechanism::OAuthBearer(rules), Presented::Token(token)) => {
            let grant = logins.verify(io, rules, token).await;
            let grant = grant.map_err(|error| error.to_string());
            return Some(grant.map(|grant| logged_in(&grant.subject, Some(grant.lifetime))));
        }
        (Mechanism::Plain(users), Presented::Password { user, password }) => {
            (user, check_plain(users, user, password).is_ok())
        }
        (&Mechanism::Scram(mechanism), Presented::Password { user, password }) => {
            let found = (logins.directory).find(&node.shard.settings().users, user, mechanism);
            let password = password.clone();
            let hash = move || {
                scram::is_password(mechanism, &found.credential, password.as_bytes()) & found.exists
            };
            (user, io.compute(hash).await)
        }
        _ => return None,
    };
    let verdict = is_right.then(|| logged_in(user, None));
    Some(verdict.ok_or_else(|| "unknown user or wrong password".to_owned()))
}
