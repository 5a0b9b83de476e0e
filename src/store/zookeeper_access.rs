//! How a broker proves itself to ZooKeeper, and keeps others from its nodes there.

use std::convert::Infallible;
use std::io::{ErrorKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use async_io::Timer;
use futures::{StreamExt, TryStreamExt, future, stream};
use rustls::pki_types::ServerName;
use zookeeper_client::{
    Acl, Acls, AuthId, Client, Error, Permission, SaslOptions, TlsCa, TlsCerts, TlsDynamicCerts,
    TlsIdentity, TlsOptions,
};

use super::StoreError;
use super::zookeeper::{READS_IN_FLIGHT, failed};
use crate::config::{ClusterConfig, list};
use crate::tls::{self, Keys, Material, Stream};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Access {
    config: ClusterConfig,
    tls: Option<(Arc<Keys>, TlsDynamicCerts)>,
}

impl Access {
    pub fn load(config: &ClusterConfig) -> Result<Access, StoreError> {
        let mut tls = None;
        if let Some(settings) = &config.zookeeper_security.tls {
            // The library panics without the first, and on a name that fails the second.
            drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
            for (_, host) in servers(config) {
                let name = ServerName::try_from(host);
                name.map_err(|_| failed(format_args!("no certificate can be for {host}")))?;
            }
            let keys = Keys::watch(settings, "the connection to ZooKeeper").map_err(failed)?;
            let certificates = convert(&keys.current()).map_err(failed)?;
            tls = Some((keys, TlsDynamicCerts::new(certificates)));
        }
        let config = config.clone();
        Ok(Access { config, tls })
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        let servers = self.config.zookeeper_servers_and_chroot().0;
        let mut connector = Client::connector()
            .with_session_timeout(self.config.zookeeper_session_timeout)
            .with_fail_eagerly();
        if let Some((user, password)) = &self.config.zookeeper_security.login {
            let login = SaslOptions::digest_md5(user.clone(), password.expose().to_owned());
            connector = connector.with_sasl(login);
        }
        let Some((_, certificates)) = &self.tls else {
            return connector.connect(servers).await;
        };
        let options = TlsOptions::new().with_certs(certificates.clone());
        connector.with_tls(options).secure_connect(servers).await
    }

    /// Blocks. Why a handshake fails, if one does, which the library keeps to itself.
    pub fn tls_failure(&self) -> Option<String> {
        let (keys, _) = self.tls.as_ref()?;
        servers(&self.config).find_map(|(server, host)| {
            let address = server.to_socket_addrs().ok()?.next()?;
            let socket = TcpStream::connect_timeout(&address, PROBE_TIMEOUT).ok()?;
            socket.set_read_timeout(Some(PROBE_TIMEOUT)).ok()?;
            let mut shaken = Stream::secure(socket, keys.connect(host).ok()?);
            // In TLS 1.3, the refusal of a client's certificate comes after the handshake.
            let verdict = shaken.as_mut().ok().and_then(|it| it.read(&mut [0]).err());
            let error = shaken
                .err()
                .or(verdict.filter(|it| it.kind() == ErrorKind::InvalidData))?;
            Some(format!("TLS with {server} fails: {error}"))
        })
    }

    /// Hands new certificates to the library, for its next connection.
    pub async fn follow_certificates(&self) -> Infallible {
        let Some((keys, certificates)) = &self.tls else {
            return future::pending().await;
        };
        let mut given = None;
        loop {
            let current = keys.current();
            if !given.as_ref().is_some_and(|it| Arc::ptr_eq(it, &current)) {
                match convert(given.insert(current)) {
                    Ok(new) => certificates.update(new),
                    Err(error) => {
                        tracing::error!("cannot use new certificates for ZooKeeper: {error}")
                    }
                }
            }
            Timer::after(RELOAD_INTERVAL).await;
        }
    }
}

/// Each `HOST:PORT`, and its host.
fn servers(config: &ClusterConfig) -> impl Iterator<Item = (&str, &str)> {
    list(config.zookeeper_servers_and_chroot().0).map(|server| (server, tls::host_of(server)))
}

fn convert(material: &Material) -> Result<TlsCerts, Error> {
    let mut builder = TlsCerts::builder().with_ca(TlsCa::from_pem(&material.trusted_pem())?);
    if let Some(pem) = material.identity_pem() {
        builder = builder.with_identity(TlsIdentity::from_pem(&pem, &pem)?);
    }
    builder.build()
}

/// For new nodes.
pub(super) fn acls(config: &ClusterConfig) -> Acls<'static> {
    match config.zookeeper_security.is_private {
        true => Acls::creator_all(),
        false => Acls::anyone_all(),
    }
}

/// Leaves `roots` and all below them to this client's identity alone, and counts the changes.
pub(super) async fn make_private(client: &Client, roots: Vec<String>) -> Result<usize, Error> {
    let own = [Acl::new(Permission::ALL, AuthId::authed())];
    // Whoever may change the top can delete a node under it, and put another in its place.
    let mut top = own.to_vec();
    if client.path() == "/" {
        top.push(Acl::new(Permission::READ, AuthId::anyone()));
    }
    client.set_acl("/", &top, None).await?;
    // ZooKeeper has filled in who this client is.
    let (mut private, _) = client.get_acl("/").await?;
    private.retain(|acl| *acl.auth_id() != AuthId::anyone());
    let (own, private) = (&own, &private);

    let visit = |path: String| async move {
        let (acls, stat) = client.get_acl(&path).await?;
        let is_open = acls.len() != private.len() || !acls.iter().all(|it| private.contains(it));
        if is_open {
            client.set_acl(&path, own, None).await?;
        }
        // An open node may have gained a child since it was looked at.
        let mut names = Vec::new();
        if is_open || stat.num_children > 0 {
            names = client.list_children(&path).await?;
        }
        let children = names.iter().map(|name| format!("{path}/{name}"));
        Ok::<(bool, Vec<String>), Error>((is_open, children.collect()))
    };
    let (mut level, mut changed) = (roots, 0);
    while !level.is_empty() {
        let visits = stream::iter(std::mem::take(&mut level)).map(visit);
        let visits = visits.buffer_unordered(READS_IN_FLIGHT);
        let visits = visits.filter(|visit| future::ready(!matches!(visit, Err(Error::NoNode))));
        for (was_open, children) in visits.try_collect::<Vec<_>>().await? {
            changed += usize::from(was_open);
            level.extend(children);
        }
    }
    Ok(changed)
}
