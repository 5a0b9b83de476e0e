//! What the console's pages are told.

use serde_json::{Value, json};

use super::http::Web;
use super::watched;
use crate::support::batch::{Batch, Codec, Record, numbered};
use crate::support::{KIB, START_MS};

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
