//! Keeps docs/compatibility.md in step with what is advertised and what is tolerated.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use super::tolerated::TOLERATED;
use crate::support::broker::Broker;

const PAGE: &str = include_str!("../../../docs/compatibility.md");

/// The cells of each row in the table under a heading.
fn table(heading: &str) -> Vec<Vec<&'static str>> {
    let (_, below) = PAGE.split_once(&format!("\n## {heading}\n")).unwrap();
    let lines = below.lines().skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
    rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect())
        .collect()
}

/// `3` or `3–13`.
fn bounds(range: &str) -> [i16; 2] {
    let (first, last) = range.split_once('–').unwrap_or((range, range));
    [first, last].map(|number| number.parse().unwrap())
}

#[test]
fn the_manual_has_each_api_with_the_versions_that_are_advertised() {
    let broker = Broker::new(1).started();
    let mut advertised = broker
        .client()
        .call_at(0, &ApiVersionsRequest::default())
        .api_keys;
    advertised.sort_by_key(|api| api.api_key);
    let served = advertised.iter().map(|api| {
        let name = ApiKey::try_from(api.api_key).unwrap();
        (
            format!("{} {name:?}", api.api_key),
            [api.min_version, api.max_version],
        )
    });
    let rows = table("APIs").into_iter();
    let listed = rows.map(|row| (row[..2].join(" "), bounds(row[2])));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(served));

    let rows = table("APIs that are not served");
    let ranges = rows.iter().flat_map(|row| row[0].split(", ").map(bounds));
    let mut listed: Vec<_> = ranges.flat_map(|[first, last]| first..=last).collect();
    listed.sort();
    let all = ApiKey::iter().map(|key| key as i16);
    let absent = all.filter(|key| advertised.iter().all(|api| api.api_key != *key));
    assert_eq!(listed, Vec::from_iter(absent));
}

#[test]
fn the_manual_has_each_tolerated_difference_and_no_other() {
    let listed = table("Answers that differ").into_iter().map(|row| row[1]);
    let reasons = TOLERATED.iter().map(|tolerated| tolerated.reason);
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(reasons));
}
