//! Who the replication listener lets in, and what both sides learn when it does not.

use std::time::Duration;

use bytes::BytesMut;
use uuid::Uuid;

use super::{PEER_PORT, Rig, endpoint, spawn};
use crate::io::{Io, Op};
use crate::metadata::{BrokerEpoch, BrokerId, ClusterId};
use crate::net::Socket;
use crate::peer::{
    self, Credentials, HANDSHAKE_TIMEOUT, Mismatch, PeerError, Purpose, Secret, receive_some,
    send_all,
};

const PULL: Purpose = Purpose::Pull {
    shard: 3,
    epoch: BrokerEpoch(1 << 40),
};

type Admitted = Result<(BrokerId, Purpose, Socket), PeerError>;

fn credentials(cluster: u128, broker: i32, secret: u8) -> Credentials {
    Credentials {
        cluster_id: ClusterId(Uuid::from_u128(cluster)),
        broker: BrokerId(broker),
        secret: Secret([secret; 32]),
        keys: None,
    }
}

/// Broker 2 of cluster 1, whose secret is 1, takes one connection from `visit`.
fn meet<T: 'static>(rig: &Rig, visit: impl AsyncFnOnce(Io) -> T + 'static) -> (T, Admitted, Io) {
    let ((near, ..), (far, listener, _)) = (rig.boot(1), rig.boot(2));
    let io = far.clone();
    let admitted = spawn(&far, async move {
        let socket = io.run_open(Op::Accept { listener }).await?;
        peer::admit(&io, &credentials(1, 2, 1), socket).await
    });
    let visited = rig.wait(spawn(&near.clone(), async move { visit(near).await }));
    (visited, rig.wait(admitted), far)
}

async fn dial(io: &Io, own: Credentials, to: i32) -> Result<Socket, PeerError> {
    peer::dial(io, &own, BrokerId(to), &endpoint(2, PEER_PORT), PULL).await
}

async fn say(io: &Io, bytes: &[u8]) -> Socket {
    let address = endpoint(2, PEER_PORT);
    let socket = io
        .connect(&address.host, address.port)
        .await
        .unwrap()
        .into();
    send_all(io, &socket, bytes).await.unwrap();
    socket
}

#[test]
fn a_broker_with_the_secret_is_admitted_and_its_next_bytes_are_left_unread() {
    let rig = Rig::new(0);
    let (_, admitted, io) = meet(&rig, async |io| {
        let socket = dial(&io, credentials(1, 1, 1), 2).await.unwrap();
        send_all(&io, &socket, b"next").await.unwrap();
        socket
    });
    let (from, purpose, socket) = admitted.unwrap();
    assert_eq!((from, purpose), (BrokerId(1), PULL));
    let rest = spawn(&io.clone(), async move {
        receive_some(&io, &socket, BytesMut::with_capacity(64)).await
    });
    assert_eq!(rig.wait(rest).unwrap(), "next");
}

#[test]
fn both_sides_learn_of_another_cluster_or_broker() {
    for (cluster, to, cause) in [(9, 2, Mismatch::Cluster), (1, 3, Mismatch::Broker)] {
        let visit = async move |io| dial(&io, credentials(cluster, 1, 1), to).await;
        let (dialed, admitted, _) = meet(&Rig::new(0), visit);
        for error in [dialed.unwrap_err(), admitted.unwrap_err()] {
            assert!(matches!(error, PeerError::Mismatch(found) if found == cause));
            assert!(error.is_refusal());
        }
    }
}

#[test]
fn a_listener_with_another_secret_is_not_believed() {
    let visit = async |io| dial(&io, credentials(1, 1, 9), 2).await;
    let (dialed, admitted, _) = meet(&Rig::new(0), visit);
    assert!(matches!(dialed, Err(PeerError::Unproven)) && admitted.is_err());
}

#[test]
fn a_dialer_with_a_wrong_proof_is_refused() {
    let ids = [&1_u128.to_be_bytes()[..], &[0, 0, 0, 1, 0, 0, 0, 2]].concat();
    let (purpose_and_nonce, proof) = ([0; 11 + 16], [0; 32]);
    let bytes = [&b"TLRC\0\x01"[..], &ids, &purpose_and_nonce, &proof].concat();
    let (_, admitted, _) = meet(&Rig::new(0), async move |io| say(&io, &bytes).await);
    assert!(matches!(admitted, Err(PeerError::Unproven)));
}

#[test]
fn a_kafka_client_another_version_and_silence_are_refused() {
    let rig = Rig::new(0);
    let refusal = |bytes: &'static [u8]| {
        let (_, admitted, _) = meet(&rig, async move |io| say(&io, bytes).await);
        admitted.unwrap_err()
    };
    let api_versions = b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff";
    assert!(matches!(refusal(api_versions), PeerError::Stranger));
    let later = refusal(b"TLRC\0\x02");
    assert!(matches!(later, PeerError::Mismatch(Mismatch::Version)) && !later.is_refusal());
    assert!(matches!(refusal(b"TLRC\0\x01"), PeerError::TimedOut));
    assert!(rig.world.now() < HANDSHAKE_TIMEOUT + Duration::from_millis(100));
}

#[test]
fn a_closed_port_is_a_refusal_and_a_silent_one_is_not() {
    let rig = Rig::new(0);
    let (io, ..) = rig.boot(1);
    let failure = || {
        let own = io.clone();
        let dialed = spawn(
            &io,
            async move { dial(&own, credentials(1, 1, 1), 2).await },
        );
        rig.wait(dialed).unwrap_err()
    };
    assert!(failure().is_refusal());
    let _listening = rig.boot(2);
    let error = failure();
    assert!(matches!(error, PeerError::TimedOut) && !error.is_refusal());
}
