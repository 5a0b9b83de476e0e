//! How a client logs in, under the keys of Kafka's Java client or of librdkafka.

use super::jaas::{self, OAUTH_MODULE, Options, PLAIN_MODULE, SCRAM_MODULE};
use super::location::Location;
use super::sasl::{JAAS, MECHANISMS, OAUTHBEARER, PLAIN};
use super::sources::Sources;
use super::{ConfigError, Secret, SecurityProtocol};
use crate::metadata::ScramMechanism;

const MECHANISM: &str = "sasl.mechanism";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";

#[derive(Clone, Debug)]
pub enum ClientSasl {
    Password {
        /// `None` for PLAIN.
        scram: Option<ScramMechanism>,
        user: String,
        password: Secret,
    },
    Token(TokenSource),
}

#[derive(Clone, Debug)]
pub struct TokenSource {
    pub location: Location,
    /// The id and secret with which the web endpoint is asked.
    pub client: Option<(String, Secret)>,
    pub scope: Option<String>,
    /// Sent beside the token.
    pub extensions: Vec<(String, Secret)>,
}

impl ClientSasl {
    pub fn mechanism(&self) -> &'static str {
        match self {
            ClientSasl::Password { scram, .. } => scram.map_or(PLAIN, ScramMechanism::name),
            ClientSasl::Token(_) => OAUTHBEARER,
        }
    }
}

pub(super) fn read(
    sources: &Sources,
    protocol: SecurityProtocol,
) -> Result<Option<ClientSasl>, ConfigError> {
    let is_given = |key: &&str| sources.given(key).is_some_and(|text| !text.is_empty());
    match [JAAS, "sasl.username", TOKEN_URL]
        .into_iter()
        .find(is_given)
    {
        _ if protocol.has_sasl() => login(sources).map(Some),
        Some(key) => {
            Err(sources.refuse(key, "security.protocol is not SASL_SSL or SASL_PLAINTEXT"))
        }
        None => Ok(None),
    }
}

fn login(sources: &Sources) -> Result<ClientSasl, ConfigError> {
    let given = |key: &str| sources.given(key).filter(|text| !text.is_empty());
    let name = given(MECHANISM).or(given("sasl.mechanisms"));
    let name = name.unwrap_or_default().to_ascii_uppercase();
    let scram = ScramMechanism::from_name(&name);
    let module = match (name.as_str(), scram) {
        (PLAIN, _) => PLAIN_MODULE,
        (OAUTHBEARER, _) => OAUTH_MODULE,
        (_, Some(_)) => SCRAM_MODULE,
        (_, None) => return Err(sources.invalid(MECHANISM, MECHANISMS)),
    };
    let options = given(JAAS).map_or(Ok(Options::new()), |text| jaas::options_of(text, module));
    let options = options.map_err(|reason| sources.invalid(JAAS, reason))?;
    let find = |keys: &[&str], option: &str| {
        let own = keys.iter().find_map(|key| given(key));
        (own.or(options.get(option).map(Secret::expose))).map(str::to_owned)
    };
    if module != OAUTH_MODULE {
        let user = find(&["sasl.username"], "username");
        let Some((user, password)) = user.zip(find(&["sasl.password"], "password")) else {
            let reason =
                format!("expected `{module} required username=\"NAME\" password=\"PASSWORD\";`");
            return Err(sources.invalid(JAAS, reason));
        };
        let password = Secret::new(password);
        return Ok(ClientSasl::Password {
            scram,
            user,
            password,
        });
    }
    let url = given(TOKEN_URL).ok_or_else(|| sources.invalid(TOKEN_URL, "OAUTHBEARER needs it"))?;
    let location =
        Location::parse(url, &options).map_err(|reason| sources.refuse(TOKEN_URL, reason))?;
    let of_client = |part: &str, option: &str| {
        let java = format!("sasl.oauthbearer.client.credentials.client.{part}");
        find(&[&java, &format!("sasl.oauthbearer.client.{part}")], option)
    };
    let secret = of_client("secret", "clientSecret").map(Secret::new);
    let client = of_client("id", "clientId").zip(secret);
    if client.is_none() && matches!(location, Location::Web { .. }) {
        let reason = "it needs sasl.oauthbearer.client.credentials.client.id and .secret";
        return Err(sources.invalid(TOKEN_URL, reason));
    }
    let extension = |(key, value): (&String, &Secret)| {
        Some((key.strip_prefix("extension_")?.to_owned(), value.clone()))
    };
    Ok(ClientSasl::Token(TokenSource {
        location,
        client,
        scope: find(&["sasl.oauthbearer.scope"], "scope"),
        extensions: options.iter().filter_map(extension).collect(),
    }))
}
