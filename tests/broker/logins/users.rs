//! SCRAM users and quotas are kept, and the initial user is made only once.

use kafka_protocol::messages::*;

use super::{REFUSED, attempt, broker, with_admin};
use crate::support::broker::Broker;
use crate::support::client::Client;
use crate::support::cluster::Cluster;
use crate::support::port::Port;
use crate::support::sasl::{self, SCRAM, password};
use crate::support::wait_until;

fn quota_count(client: &mut Client) -> usize {
    let described = client.call(&DescribeClientQuotasRequest::default());
    described.entries.unwrap().len()
}

#[test]
fn users_and_quotas_outlive_a_crash_and_a_deleted_initial_user_stays_deleted() {
    let mut broker = broker().started();
    broker.await_log(&["sasl.scram.initial.user is stored"]);
    let mut client = broker.client();
    client.log_in(SCRAM[1], "admin");
    client.add_user("orders-service");
    for user in ["user=orders-service", "user=billing"] {
        client.set_quota(&[user], &["request_percentage=0.1"]);
    }
    client.set_quota(&["user=billing"], &["request_percentage"]);
    for mechanism in [1, 2] {
        assert_eq!(
            client.call(&sasl::delete("admin", mechanism)).results[0].error_code,
            0
        );
    }
    broker.kill();
    broker.start();

    let login = [SCRAM[0], "admin", &password("admin")];
    assert_eq!(attempt(broker.address(), login), REFUSED);
    broker.client().log_in(SCRAM[0], "orders-service");
    let mut client = broker.client();
    client.log_in("PLAIN", "admin");
    let users = client.call(&DescribeUserScramCredentialsRequest::default());
    assert_eq!(
        Vec::from_iter(users.results.iter().map(|it| &*it.user)),
        ["orders-service"]
    );
    let quotas = client.call(&DescribeClientQuotasRequest::default()).entries;
    let values = quotas.into_iter().flatten().flat_map(|entry| entry.values);
    assert_eq!(Vec::from_iter(values.map(|it| it.value)), [0.1]);
}

#[test]
fn a_cluster_shares_its_users_and_quotas_across_a_change_of_controller() {
    let (mut cluster, ports) = (Cluster::new(&[]), [(); 4].map(|()| Port::reserve()));
    // Only the second broker, which is not the first controller, knows of the initial user.
    for (broker, ports) in [Broker::new(1), with_admin(Broker::new(1))]
        .into_iter()
        .zip(ports.chunks(2))
    {
        let id = cluster.add(broker);
        let (open, locked) = (ports[0].address(), ports[1].address());
        cluster[id].set(&format!(
            "listeners=PLAINTEXT://{open},SASL_PLAINTEXT://{locked}"
        ));
    }
    let mut cluster = cluster.started();
    let [first, second] = [1, 3].map(|index| ports[index].address());
    let await_login = |address, user: &str| {
        wait_until(user, || {
            attempt(address, [SCRAM[0], user, &password(user)]) == 0
        });
    };
    let mut client = Client::connect(second);
    client.log_in(SCRAM[0], "admin");
    client.add_user("orders-service");
    client.set_quota(&["user", "client-id=web"], &["consumer_byte_rate=1000"]);
    await_login(first, "admin");
    await_login(first, "orders-service");

    cluster[1].stop();
    assert_eq!(cluster.controller(), 2);
    cluster.start(1);
    await_login(first, "orders-service");
    assert_eq!(quota_count(&mut cluster[1].client()), 1);
}
