//! Certificate authorities and what they issue, made afresh for each test.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tempfile::TempDir;

use super::client::Client;
use super::files;

/// Its files, and those that it issues, last as long as it does.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    home: TempDir,
}

pub struct Identity {
    file: PathBuf,
}

impl Identity {
    /// The private key, and then the certificate.
    pub fn pem_file(&self) -> &Path {
        &self.file
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(&self.file).unwrap()
    }
}

/// `subject` is written as Java writes it, such as `CN=orders-service,O=shop`.
fn parameters(subject: &str) -> CertificateParams {
    let mut parameters = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    for part in subject.rsplit(',') {
        let (kind, value) = match part.split_once('=').unwrap() {
            ("CN", value) => (DnType::CommonName, value),
            ("OU", value) => (DnType::OrganizationalUnitName, value),
            ("O", value) => (DnType::OrganizationName, value),
            other => panic!("{other:?}"),
        };
        parameters.distinguished_name.push(kind, value);
    }
    parameters
}

impl Authority {
    pub fn new(name: &str) -> Authority {
        let mut own = parameters(&format!("CN={name}"));
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = Authority {
            issuer: CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap(),
            home: files::scratch(),
        };
        fs::write(authority.pem_file(), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn pem_file(&self) -> PathBuf {
        self.home.path().join("authority.pem")
    }

    /// For `localhost` and 127.0.0.1, and for servers and clients alike.
    pub fn issue(&self, subject: &str) -> Identity {
        self.issue_with(subject, |_| {})
    }

    pub fn issue_expired(&self, subject: &str) -> Identity {
        self.issue_with(subject, |it| {
            it.not_after = rcgen::date_time_ymd(2020, 1, 1)
        })
    }

    pub fn issue_with(&self, subject: &str, edit: impl FnOnce(&mut CertificateParams)) -> Identity {
        let (mut parameters, key) = (parameters(subject), KeyPair::generate().unwrap());
        edit(&mut parameters);
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        let file = self.write("pem", &(key.serialize_pem() + &certificate.pem()));
        Identity { file }
    }

    /// A new private file beside its own.
    pub fn write(&self, extension: &str, text: &str) -> PathBuf {
        let name = format!("{}.{extension}", uuid::Uuid::new_v4());
        let file = self.home.path().join(name);
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        file
    }

    /// A new certificate, and trust in this authority. Kafka takes them too.
    pub fn broker_settings(&self) -> Vec<String> {
        self.stores(Some(&self.issue("CN=broker")))
    }

    /// For Kafka's tools and ours.
    pub fn client_properties(&self, identity: Option<&Identity>) -> String {
        format!(
            "security.protocol=SSL\n{}\n",
            self.stores(identity).join("\n")
        )
    }

    fn stores(&self, identity: Option<&Identity>) -> Vec<String> {
        let own = identity.map(|identity| ("keystore", identity.file.clone()));
        let settings = |(store, file): (&str, PathBuf)| {
            let location = format!("ssl.{store}.location={}", file.display());
            [format!("ssl.{store}.type=PEM"), location]
        };
        let stores = own.into_iter().chain([("truststore", self.pem_file())]);
        stores.flat_map(settings).collect()
    }

    /// A client that trusts this authority. The handshake happens with its first request.
    pub fn connect(&self, address: SocketAddr, identity: Option<&Identity>) -> Client {
        let mut client = Client::connect(address);
        client.tls = Some(Box::new(self.session(address, identity)));
        client
    }

    pub fn session(&self, address: SocketAddr, identity: Option<&Identity>) -> ClientConnection {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(identity) => {
                let key = PrivateKeyDer::from_pem_file(&identity.file).unwrap();
                (builder.with_client_auth_cert(vec![identity.certificate()], key)).unwrap()
            }
        };
        ClientConnection::new(Arc::new(config), address.ip().into()).unwrap()
    }
}
