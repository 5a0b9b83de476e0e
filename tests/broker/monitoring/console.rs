//! What the console's pages are told.

use serde_json::{Value, json};

use super::http::Web;
use super::watched;
use crate::support::batch::{Batch, Codec, Record, numbered};
use crate::support::transactions::Transactor;
use crate::support::{KIB, START_MS, requests};

#[test]
fn records_are_found_by_offset_and_by_time_and_pages_are_bounded() {
    let mut broker = watched(2).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let topic = client.create_topic("orders", 3, &[]);
    for (records, codec) in numbered(0..150, 10).chunks(30).zip(Codec::ALL) {
        let batch = Batch::of(records).compressed(codec);
        assert_eq!(client.produce(&topic, 0, &batch).error_code, 0);
    }
    for (query, offsets) in [
        ("", 100..150),
        ("offset=0", 0..50),
        ("offset=47", 47..97),
        ("offset=140", 140..150),
        ("offset=900", 0..0),
        ("before=73", 23..73),
        ("before=7", 0..7),
        (&format!("time_ms={}", *START_MS + 77), 77..127),
        (&format!("time_ms={}", *START_MS + 150), 0..0),
        ("partition=2", 0..0),
    ] {
        let keys = web.column(&format!("/api/records?name=orders&{query}"), "/key/text");
        assert_eq!(
            keys,
            Value::from_iter(offsets.map(|it| it.to_string())),
            "{query}"
        );
    }

    let large = |offset| Record {
        offset,
        timestamp: *START_MS,
        key: None,
        value: Some(vec![b'x'; 500 * KIB].into()),
        headers: vec![("trace".into(), Some(vec![0, 255].into())); 150],
    };
    client.append_in_batches(&topic, 1, &Vec::from_iter((0..40).map(large)), 1);
    let newest = web.column("/api/records?name=orders&partition=1", "/offset");
    assert_eq!(newest.as_array().unwrap().last().unwrap(), 39);
    let page = web.json("/api/records?name=orders&partition=1&offset=0");
    let rows = page["rows"].as_array().unwrap();
    assert!(
        rows.len() < 40 && page["next"] == rows.len(),
        "{}",
        page["next"]
    );
    let (row, value) = (&rows[0], &rows[0]["value"]);
    assert_eq!(
        json!([row["key"], value["size"], value["is_cut"]]),
        json!([null, 500 * KIB, true])
    );
    assert_eq!(value["text"].as_str().unwrap().len(), 32 * KIB);
    assert_eq!(row["headers"].as_array().unwrap().len(), 100);
    assert_eq!(
        json!([row["header_count"], row["headers"][0][1]["text"]]),
        json!([150, "00 ff"])
    );
}

#[test]
fn tables_are_searched_and_paged() {
    let mut broker = watched(2).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let wide = client.create_topic("wide", 10_000, &["retention.ms=86400000"]);
    client.create_topic("orders", 1, &[]);
    client.append(&wide, 9_999, &numbered(0..3, 10));
    assert_eq!(
        web.column("/api/topics", "/name"),
        json!(["orders", "wide"])
    );
    assert_eq!(web.column("/api/topics?search=WI", "/offsets"), json!([3]));
    assert_eq!(web.column("/api/topics?unhealthy=true", "/name"), json!([]));
    let last = web.json("/api/partitions?name=wide&page=999");
    assert_eq!(json!([last["total"], last["page"]]), json!([10_000, 199]));
    assert_eq!(
        json!([last["rows"][49]["index"], last["rows"][49]["end"]]),
        json!([9_999, 3])
    );
    let own = json!({ "key": "retention.ms", "value": "86400000", "is_own": true });
    assert_eq!(web.json("/api/settings?name=wide")[0], own);
    assert_eq!(web.json("/api/cluster")["health"]["partitions"], 10_001);
}

#[test]
fn the_newest_records_are_found_behind_a_long_stretch_without_any() {
    let mut broker = watched(1).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let topic = client.create_topic("orders", 1, &[]);
    client.append(&topic, 0, &numbered(0..70, 10));
    let transactor = Transactor::start(&mut client, "checkout", 60_000);
    for sequence in 0..200 {
        client.transact(&transactor, &topic, sequence);
    }
    client.call(&transactor.end(false));
    client.await_transaction("checkout", "Complete");
    for (query, next) in [("", 271), ("before=150", 150)] {
        let path = format!("/api/records?name=orders&{query}");
        assert_eq!(web.column(&path, "/offset"), Value::from_iter(20..70));
        assert_eq!(web.json(&path)["next"], next);
    }
}

#[test]
fn a_group_shows_which_client_has_each_partition() {
    let mut broker = watched(1).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let [orders, payroll] = ["orders", "payroll"].map(|name| client.create_topic(name, 2, &[]));
    client.commit("billing", &orders, 1, 0);
    client.commit("billing", &payroll, 1, 0);
    let joined = client.call_at(3, &requests::join_as_consumer("billing", "", &orders, &[]));
    let synced = client.call(&requests::sync_as_consumer("billing", &joined, &orders));
    assert_eq!(synced.error_code, 0);
    let path = "/api/group?name=billing";
    let member = &web.json(path)["members"][0];
    assert!(member["client_id"].is_string() && member["partitions"] == 2);
    assert_eq!(
        web.column(path, "/client_id"),
        json!([member["client_id"], null])
    );
}
