//! What a TLS setting's files hold, read again whenever they change.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, io, thread};

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use zeroize::Zeroizing;

use super::session::{Session, explain};
use super::stores::{self, Identity, StoreError};
use super::trust::Trust;
use super::{names, pem};
use crate::config::{ClientAuth, StoreConfig, StoreSource, TlsConfig, TlsRole};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Files that were refused are tried again this often, since a certificate may be early.
const CHECKS_PER_RETRY: u64 = 30;

pub struct Keys {
    config: TlsConfig,
    current: Mutex<Arc<Material>>,
    /// Of the files as they were first read.
    stamps: Vec<Option<Stamp>>,
}

/// A file's inode, its length, and when it last changed.
type Stamp = (u64, u64, i64, i64);

/// The files at one moment.
pub struct Material {
    identity: Option<Identity>,
    trusted: Vec<CertificateDer<'static>>,
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
}

impl std::fmt::Debug for Keys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Keys").field(&self.config).finish()
    }
}

impl Keys {
    /// Blocks.
    pub fn load(config: &TlsConfig) -> Result<Arc<Keys>, StoreError> {
        Ok(Arc::new(Keys {
            stamps: stamps(config),
            current: Mutex::new(Arc::new(Material::read(config)?)),
            config: config.clone(),
        }))
    }

    /// Loads them, and follows the files on a thread of its own. The log calls them `owner`'s.
    pub fn watch(config: &TlsConfig, owner: &str) -> Result<Arc<Keys>, StoreError> {
        let keys = Keys::load(config)?;
        if let Err(error) = keys.current().check_dates(config) {
            tracing::warn!("others will refuse the certificate of {owner}: {error}");
        }
        if let Some(path) = config.keystore.as_ref().and_then(file)
            && fs::metadata(path).is_ok_and(|file| file.mode() & 0o004 != 0)
        {
            tracing::warn!("every user may read the private key in {path:?}; `chmod o-r` it");
        }
        let (weak, owner) = (Arc::downgrade(&keys), owner.to_owned());
        let thread = thread::Builder::new().name("certificates".into());
        let started = thread.spawn(move || follow(&weak, &owner));
        started.map_err(|error| StoreError(format!("cannot start a thread: {error}")))?;
        Ok(keys)
    }

    pub fn current(&self) -> Arc<Material> {
        self.lock().clone()
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, Arc<Material>> {
        self.current
            .lock()
            .expect("nothing panics while it is held")
    }

    pub fn server(&self) -> Arc<ServerConfig> {
        (self.current().server.clone()).expect("a client's keys accept nobody")
    }

    /// Waits for a client's first message.
    pub fn accept(&self) -> io::Result<Session> {
        Session::accept(self.server())
    }

    /// Has its first message ready, which takes some cryptography.
    pub fn connect(&self, host: &str) -> io::Result<Session> {
        let config = self.current().client.clone();
        Session::connect(config.expect("a listener's keys dial nobody"), host)
    }

    /// Connections that are open keep what they have.
    fn reload(&self) -> Result<(), StoreError> {
        let (old, new) = (self.current(), Material::read(&self.config)?);
        if new.certificate() != old.certificate() {
            new.check_dates(&self.config)?;
        }
        *self.lock() = Arc::new(new);
        Ok(())
    }
}

fn file(store: &StoreConfig) -> Option<&Path> {
    match &store.source {
        StoreSource::File(path) => Some(path),
        StoreSource::Inline(_) => None,
    }
}

fn stamps(config: &TlsConfig) -> Vec<Option<Stamp>> {
    let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let paths = (config.keystore.iter().chain(&config.truststore)).filter_map(file);
    paths.map(|it| fs::metadata(it).ok().map(stamp)).collect()
}

fn follow(keys: &Weak<Keys>, owner: &str) {
    let (mut seen, mut is_refused) = (None, false);
    for round in 1_u64.. {
        thread::sleep(CHECK_INTERVAL);
        let Some(keys) = keys.upgrade() else { return };
        let now = stamps(&keys.config);
        let has_changed = now != *seen.as_ref().unwrap_or(&keys.stamps);
        seen = Some(now);
        if has_changed || (is_refused && round.is_multiple_of(CHECKS_PER_RETRY)) {
            let reloaded = keys.reload();
            is_refused = reloaded.is_err();
            match reloaded {
                Ok(()) => tracing::info!("reloaded the certificates of {owner}"),
                Err(error) => tracing::error!("{owner} keeps its old certificates: {error}"),
            }
        }
    }
}

impl Material {
    fn read(config: &TlsConfig) -> Result<Material, StoreError> {
        let provider = Arc::new(CryptoProvider {
            cipher_suites: config.cipher_suites.clone(),
            ..aws_lc_rs::default_provider()
        });
        let (mut identity, mut certified) = (None, None);
        if let Some(store) = &config.keystore {
            let Identity { chain, key } =
                identity.insert(stores::identity(store, config.key_password.as_ref())?);
            let checked = CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider);
            let checked = checked.map_err(|error| StoreError::of(store, explain(&error)))?;
            certified = Some(Arc::new(SingleCertAndKey::from(checked)));
        }
        let (accepts, dials) = (
            config.role != TlsRole::Client,
            config.role != TlsRole::Server,
        );
        let (mut trusted, mut trust) = (Vec::new(), None);
        if dials || config.truststore.is_some() {
            trusted = stores::trusted_certificates(config.truststore.as_ref())?;
            let unreadable = || StoreError("none of the trusted certificates can be read".into());
            trust = Some(Trust::new(config, &trusted, &provider).ok_or_else(unreadable)?);
        }
        let unusable = |error: rustls::Error| StoreError(error.to_string());

        // No session is resumed, so every connection is checked against the trust store of its time.
        let mut server = None;
        if let Some(certified) = certified.clone().filter(|_| accepts) {
            let builder = ServerConfig::builder_with_provider(provider.clone());
            let builder = builder
                .with_protocol_versions(&config.versions)
                .map_err(unusable)?;
            let builder = match trust
                .clone()
                .filter(|_| config.client_auth != ClientAuth::None)
            {
                Some(trust) => builder.with_client_cert_verifier(trust),
                None => builder.with_no_client_auth(),
            };
            let mut built = builder.with_cert_resolver(certified);
            built.ignore_client_order = true;
            built.session_storage = Arc::new(NoServerSessionStorage {});
            built.send_tls13_tickets = 0;
            server = Some(Arc::new(built));
        }
        let mut client = None;
        if let Some(trust) = trust.filter(|_| dials) {
            let builder = ClientConfig::builder_with_provider(provider);
            let builder = builder
                .with_protocol_versions(&config.versions)
                .map_err(unusable)?;
            let builder = builder.dangerous().with_custom_certificate_verifier(trust);
            let mut built = match certified {
                Some(certified) => builder.with_client_cert_resolver(certified),
                None => builder.with_no_client_auth(),
            };
            built.resumption = Resumption::disabled();
            client = Some(Arc::new(built));
        }
        let material = Material {
            identity,
            trusted,
            server,
            client,
        };
        material.rehearse(config)?;
        Ok(material)
    }

    /// Brokers are set up alike, so one that would refuse itself would be refused by the others.
    fn rehearse(&self, config: &TlsConfig) -> Result<(), StoreError> {
        let (TlsRole::Peer { host }, Some(store), Some(server), Some(client)) =
            (&config.role, &config.keystore, &self.server, &self.client)
        else {
            return Ok(());
        };
        let shake = || {
            let client = Session::connect(client.clone(), host)?;
            client.meet(Session::accept(server.clone())?)
        };
        shake().map_err(|error| {
            let reason = format!(
                "other brokers would refuse it ({error}). Between brokers a certificate has to be \
                 in date, issued by the trust store, for {host}, and for servers and clients alike"
            );
            StoreError::of(store, reason)
        })
    }

    fn certificate(&self) -> Option<&CertificateDer<'static>> {
        self.identity.as_ref()?.chain.first()
    }

    fn check_dates(&self, config: &TlsConfig) -> Result<(), StoreError> {
        let Some((store, certificate)) = config.keystore.as_ref().zip(self.certificate()) else {
            return Ok(());
        };
        let checked = names::check_dates(certificate, UnixTime::now());
        checked.map_err(|error| StoreError::of(store, explain(&error)))
    }

    /// For a library that takes PEM.
    pub fn trusted_pem(&self) -> String {
        certificates_pem(&self.trusted)
    }

    /// The private key and its chain, for a library that takes PEM.
    pub fn identity_pem(&self) -> Option<Zeroizing<String>> {
        let Identity { chain, key } = self.identity.as_ref()?;
        let label = match key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        Some((pem::encode(label, key.secret_der()) + &certificates_pem(chain)).into())
    }
}

fn certificates_pem(certificates: &[CertificateDer<'_>]) -> String {
    let sections = certificates.iter().map(|it| pem::encode("CERTIFICATE", it));
    sections.collect()
}
