//! Logins: what a broker checks them with, the SASL exchange on a connection, and the console's.

mod direct;
mod exchange;
mod issuer;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use zeroize::Zeroizing;

pub use direct::{CONSOLE, LoggedIn, Presented, check_login};
pub(super) use exchange::Session;

use crate::cluster::ClusterHandle;
use crate::config::{Config, Mechanism, TokenRules};
use crate::controller::{Command, Refusal};
use crate::io::Io;
use crate::security::token::{Grant, TokenError};
use crate::security::users::{Directory, initial_user};
use crate::shard::Shard;
use issuer::Issuer;

const STORE_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Each shard has a copy, on the mesh.
#[derive(Clone)]
pub struct Logins {
    directory: Directory,
    issuers: Vec<Arc<Issuer>>,
}

impl Logins {
    /// Fails if the keys of an issuer cannot be had.
    pub async fn open(io: &Io, config: &Config, cluster_secret: &[u8]) -> anyhow::Result<Logins> {
        let mut issuers: Vec<Arc<Issuer>> = Vec::new();
        for offer in &config.sasl.offers {
            if let Mechanism::OAuthBearer(rules) = &offer.mechanism
                && !issuers.iter().any(|issuer| issuer.config == rules.keys)
            {
                let keys = rules.keys.clone();
                issuers.push(io.blocking(|| Issuer::connect(keys)).await??.into());
            }
        }
        let initial = config.sasl.initial_user.as_ref().map(|(name, password)| {
            (
                name.clone(),
                initial_user(password, [io.random(), io.random()]),
            )
        });
        Ok(Logins {
            directory: Directory::new(initial, cluster_secret),
            issuers,
        })
    }

    pub fn install(self, shard: &Rc<Shard>, cluster: &ClusterHandle) {
        if let Some((name, user)) = self.directory.initial.clone()
            && shard.mesh.here().index() == 0
            && !(shard.settings().users.get(&*name)).is_some_and(|stored| stored.is_initial)
        {
            let command = Command::AddInitialUser(name, user);
            (shard.io).spawn(store_initial_user(
                shard.io.clone(),
                cluster.clone(),
                command,
            ));
        }
        shard.mesh.provide(Rc::new(self));
    }

    async fn verify(
        &self,
        io: &Io,
        rules: &Arc<TokenRules>,
        token: &Zeroizing<String>,
    ) -> Result<Grant, TokenError> {
        let issuer = self.issuers.iter().find(|it| it.config == rules.keys);
        let issuer = issuer.expect("`open` has connected to each");
        issuer.verify(io, rules, token).await
    }
}

async fn store_initial_user(io: Io, cluster: ClusterHandle, command: Command) {
    let reply = loop {
        match cluster.submit(command.clone()).await {
            Ok(reply) => break reply,
            Err(_) => io.sleep(STORE_RETRY_PAUSE).await,
        }
    };
    let stored: Result<(), Refusal> =
        (reply.into_settings()).and_then(|results| results.into_iter().collect());
    match stored {
        Ok(()) => tracing::info!("the user in sasl.scram.initial.user is stored"),
        Err(refusal) => tracing::error!("cannot store sasl.scram.initial.user: {refusal}"),
    }
}

/// The shorter of two lifetimes, either of which may be endless.
fn shorter(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
