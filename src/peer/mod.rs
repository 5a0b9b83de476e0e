//! The handshake of the replication listener. Each side proves that it has the cluster's secret:
//!
//! ```text
//! dialer    "TLRC", version, cluster id, own id, the id it wants, purpose, nonce
//! listener  a verdict, and if that is to go on, its nonce and its proof
//! dialer    its proof
//! ```
//!
//! A proof is an HMAC of the prover's role and all that went before. Every message has a fixed
//! size, so a stranger chooses no allocation. Where brokers use TLS, all of this is inside it.

mod secret;

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use uuid::Uuid;

use crate::io::{Burden, Handle, Io};
use crate::metadata::{BrokerEpoch, BrokerId, ClusterId, Endpoint};
use crate::net::{self, Socket};
pub use crate::net::{receive_some, send_all};
use crate::tls::{Keys, Session};
use secret::PROOF_BYTES;
pub use secret::Secret;

/// For connecting and the handshake together.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

const MAGIC: [u8; 4] = *b"TLRC";
/// Of the handshake and of all that brokers say after it.
const VERSION: u16 = 1;
/// The magic and the version, which every version starts with.
const PREAMBLE_BYTES: usize = 6;
const NONCE_BYTES: usize = 16;
const OFFER_BYTES: usize = 16 + 4 + 4 + (1 + 2 + 8) + NONCE_BYTES;

const DIALER: &[u8] = b"D";
const LISTENER: &[u8] = b"L";
const GO_ON: u8 = 0;

#[derive(Clone, Debug)]
pub struct Credentials {
    pub cluster_id: ClusterId,
    pub broker: BrokerId,
    pub secret: Secret,
    /// With these, both ends have to show a certificate first.
    pub keys: Option<Arc<Keys>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The controller's link to a broker.
    Control,
    /// A follower's shard, which pulls in this broker epoch.
    Pull { shard: u16, epoch: BrokerEpoch },
    /// Only asks whether the broker is there.
    Probe,
    /// A shard that calls this broker, in its own broker's epoch.
    Calls { shard: u16, epoch: BrokerEpoch },
}

/// Why a listener turns a dialer away. It tells the dialer, so that both can log the cause.
#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq, Eq)]
#[repr(u8)]
pub enum Mismatch {
    #[error("the two brokers have different versions of the replication protocol")]
    Version = 1,
    #[error("the two brokers belong to different clusters")]
    Cluster = 2,
    #[error("the address belongs to another broker than the one that was dialed")]
    Broker = 3,
}

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("the handshake took more than {HANDSHAKE_TIMEOUT:?}")]
    TimedOut,
    #[error("the other side does not speak the replication protocol, or only one side uses TLS")]
    Stranger,
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("the other side does not have this cluster's secret")]
    Unproven,
}

impl PeerError {
    /// Whether the dialed broker is known not to be at its address, as opposed to slow or cut off.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() == ErrorKind::ConnectionRefused,
            Self::Mismatch(mismatch) => *mismatch != Mismatch::Version,
            Self::Tls(_) | Self::TimedOut | Self::Stranger | Self::Unproven => false,
        }
    }
}

/// Connects to broker `to`. Reads nothing past the handshake.
pub async fn dial(
    io: &Io,
    credentials: &Credentials,
    to: BrokerId,
    endpoint: &Endpoint,
    purpose: Purpose,
) -> Result<Socket, PeerError> {
    in_time(io, async {
        let handle = io.connect(&endpoint.host, endpoint.port).await?;
        let socket = match credentials.keys.clone() {
            None => handle.into(),
            Some(keys) => {
                let host = endpoint.host.clone();
                let session = io.blocking(move || keys.connect(&host)).await?;
                secure(io, handle, session).await?
            }
        };
        let offer = encode_offer(credentials, to, purpose, io.random());
        send_all(io, &socket, &offer).await?;
        let [verdict] = receive_exactly(io, &socket).await?;
        if verdict != GO_ON {
            let known = [Mismatch::Version, Mismatch::Cluster, Mismatch::Broker];
            let mismatch = known.into_iter().find(|known| *known as u8 == verdict);
            return Err(mismatch.map_or(PeerError::Stranger, PeerError::from));
        }
        let challenge: [u8; NONCE_BYTES + PROOF_BYTES] = receive_exactly(io, &socket).await?;
        let (nonce, proof) = challenge.split_at(NONCE_BYTES);
        let secret = &credentials.secret;
        if !secret.verify(&[LISTENER, &offer, nonce], proof) {
            return Err(PeerError::Unproven);
        }
        send_all(io, &socket, &secret.prove(&[DIALER, &offer, nonce])).await?;
        Ok(socket)
    })
    .await
}

/// Learns who has connected, and what for. Reads nothing past the handshake.
pub async fn admit(
    io: &Io,
    credentials: &Credentials,
    handle: Handle,
) -> Result<(BrokerId, Purpose, Socket), PeerError> {
    let socket = match &credentials.keys {
        None => handle.into(),
        Some(keys) => in_time(io, secure(io, handle, keys.accept())).await?,
    };
    let (from, purpose) = check_dialer(io, credentials, &socket).await?;
    Ok((from, purpose, socket))
}

async fn check_dialer(
    io: &Io,
    credentials: &Credentials,
    socket: &Socket,
) -> Result<(BrokerId, Purpose), PeerError> {
    let admitted = in_time(io, async {
        let preamble: [u8; PREAMBLE_BYTES] = receive_exactly(io, socket).await?;
        let version = preamble.strip_prefix(&MAGIC).ok_or(PeerError::Stranger)?;
        if version != VERSION.to_be_bytes() {
            return Err(Mismatch::Version.into());
        }
        let offer: [u8; OFFER_BYTES] = receive_exactly(io, socket).await?;
        let dialer = decode_offer(credentials, &offer)?;
        let (secret, nonce) = (&credentials.secret, io.random().to_be_bytes());
        let proof = secret.prove(&[LISTENER, &preamble, &offer, &nonce]);
        send_all(io, socket, &[&[GO_ON][..], &nonce, &proof].concat()).await?;
        let proof: [u8; PROOF_BYTES] = receive_exactly(io, socket).await?;
        if !secret.verify(&[DIALER, &preamble, &offer, &nonce], &proof) {
            return Err(PeerError::Unproven);
        }
        Ok(dialer)
    })
    .await;
    if let Err(PeerError::Mismatch(mismatch)) = &admitted {
        // The dialer is refused whether or not it hears why.
        let _ = send_all(io, socket, &[*mismatch as u8]).await;
    }
    admitted
}

/// On threads of their own, so that no crowd of clients can keep brokers from reaching each other.
async fn secure(
    io: &Io,
    handle: Handle,
    session: io::Result<Session>,
) -> Result<Socket, PeerError> {
    // On the heap, so that the futures of a connection without TLS stay small.
    let shaken = Box::pin(async { net::shake_hands(io, handle, session?, Burden::Blocks).await });
    match shaken.await {
        Ok((socket, _)) => Ok(socket),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(PeerError::Tls(error)),
        Err(error) => Err(error.into()),
    }
}

/// Leaves whatever follows to be read.
async fn receive_exactly<const N: usize>(io: &Io, socket: &Socket) -> io::Result<[u8; N]> {
    let mut buffer = BytesMut::with_capacity(N);
    while buffer.len() < N {
        buffer = receive_some(io, socket, buffer).await?;
    }
    Ok(buffer[..]
        .try_into()
        .expect("the buffer has room for no more"))
}

async fn in_time<T>(
    io: &Io,
    handshake: impl Future<Output = Result<T, PeerError>>,
) -> Result<T, PeerError> {
    let finished = io.within(io.now() + HANDSHAKE_TIMEOUT, handshake).await;
    finished.unwrap_or(Err(PeerError::TimedOut))
}

/// With the preamble.
fn encode_offer(credentials: &Credentials, to: BrokerId, purpose: Purpose, nonce: u128) -> Vec<u8> {
    let (kind, shard, epoch) = match purpose {
        Purpose::Control => (0, 0, 0),
        Purpose::Pull { shard, epoch } => (1, shard, epoch.0),
        Purpose::Probe => (2, 0, 0),
        Purpose::Calls { shard, epoch } => (3, shard, epoch.0),
    };
    let mut offer = MAGIC.to_vec();
    offer.put_u16(VERSION);
    offer.put_u128(credentials.cluster_id.0.as_u128());
    offer.put_i32(credentials.broker.0);
    offer.put_i32(to.0);
    offer.put_u8(kind);
    offer.put_u16(shard);
    offer.put_i64(epoch);
    offer.put_u128(nonce);
    offer
}

fn decode_offer(own: &Credentials, mut offer: &[u8]) -> Result<(BrokerId, Purpose), PeerError> {
    if ClusterId(Uuid::from_u128(offer.get_u128())) != own.cluster_id {
        return Err(Mismatch::Cluster.into());
    }
    let from = BrokerId(offer.get_i32());
    if BrokerId(offer.get_i32()) != own.broker {
        return Err(Mismatch::Broker.into());
    }
    let purpose = match (
        offer.get_u8(),
        offer.get_u16(),
        BrokerEpoch(offer.get_i64()),
    ) {
        (0, ..) => Purpose::Control,
        (1, shard, epoch) => Purpose::Pull { shard, epoch },
        (2, ..) => Purpose::Probe,
        (3, shard, epoch) => Purpose::Calls { shard, epoch },
        _ => return Err(PeerError::Stranger),
    };
    Ok((from, purpose))
}
