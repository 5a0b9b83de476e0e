//! The console in headless Chromium, against a busy cluster. tests/clients/node/console.js has the
//! steps, and leaves screenshots in target/clients/screenshots.

use bytes::Bytes;

use super::http::Web;
use super::{SECURED, watched};
use crate::support::batch::Record;
use crate::support::broker::TAILRACE;
use crate::support::cluster::Cluster;
use crate::support::process::{Process, command, installed, repository, run, tool};
use crate::support::{START_MS, requests, wait_until};

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\"><script>alert(1)</script>&amp;";

fn orders() -> Vec<Record> {
    let order = |offset: i64| {
        let value =
            format!(r#"{{"id":900719925474099{offset:04},"items":["a,b",{{}}],"paid":true}}"#);
        Record {
            offset,
            timestamp: *START_MS + offset * 1000,
            key: Some(format!("order-{offset}").into()),
            value: Some(value.into()),
            headers: vec![("source".into(), Some("checkout".into()))],
        }
    };
    let mut records: Vec<_> = (0..120).map(order).collect();
    let markup = || Some(Bytes::from(MARKUP));
    (records[117].key, records[117].value) = (markup(), markup());
    records[117].headers = vec![(MARKUP.into(), markup())];
    records[118].value = Some(vec![0, 1, 0xfe, 0xff].into());
    records[119].value = None;
    records
}

#[test]
fn the_console_shows_a_live_cluster_as_text_and_only_to_those_who_may_see_it() {
    let mut cluster = Cluster::new(&[2, 2, 2]).with(&SECURED).started();
    // The console is broker 1's, so the records come from another.
    let topic = cluster.create_topic("orders", &[&[2, 3, 1], &[3, 1, 2]], &[]);
    cluster.create_topic("payroll", &[&[1, 2, 3]], &[]);
    cluster.create(requests::creatable("clicks", 60, &[]).with_replication_factor(3));
    (cluster.leader(&topic, 0)).append_in_batches(&topic, 0, &orders(), 7);
    for group in ["billing", MARKUP] {
        (cluster[cluster.coordinator(group)].client()).commit(group, &topic, 0, 100);
    }
    cluster
        .client()
        .create_acls(&["support allow read topic orders"]);
    cluster
        .client()
        .create_acls(&["support allow describe group billing"]);

    let bootstrap = cluster[1].address().to_string();
    let mut load = command(TAILRACE);
    load.args(["bench", "end-to-end", "--bootstrap", &bootstrap])
        .args(["--topic", "events", "--partitions", "6", "--consumers", "2"])
        .args(["--rate", "1000", "--linger-ms", "20", "--duration", "120"]);
    let mut load = Process::spawn(&mut load);
    let web = Web::of(&mut cluster[1]);
    let admin = web.as_user("admin", "admin-secret");
    wait_until("the load's group", || {
        load.assert_running();
        admin.text("/api/groups").contains("Stable")
    });

    // With no login to stop it, only the checks on the site keep another page out.
    let mut open = watched(1).started();
    let mut node = tool("node");
    node.env("NODE_PATH", installed().join("node/node_modules"))
        .arg(repository().join("tests/clients/node/console.js"))
        .args([web.address, Web::of(&mut open).address].map(|it| format!("http://{it}")))
        .args([MARKUP, &(*START_MS + 30_000).to_string()])
        .arg(installed().join("screenshots"));
    assert_eq!(run(&mut node), "passed\n");
}
