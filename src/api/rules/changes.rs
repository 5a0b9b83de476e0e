//! Audits the changes that a request asks for. A client that hangs up stops its handler but not its
//! change, so whatever has no result by then is logged with an unknown outcome.

use std::collections::BTreeMap;
use std::fmt::Display;

use kafka_protocol::ResponseError;

use super::Gate;
use crate::access::audit;

/// Items of one request that get a line each. Most APIs refuse a request with more than half as many.
const ITEMS_MAX: usize = 20_000;

/// `K` ties a result to the change that it is for.
pub(super) struct Changes<'a, K: Ord> {
    gate: &'a Gate,
    asked: BTreeMap<K, Vec<Change>>,
}

pub(super) struct Change {
    pub resource: String,
    pub detail: String,
}

impl Change {
    pub fn of(kind: impl Display, name: &str, detail: String) -> Change {
        Change {
            resource: format!("{kind}:{name}"),
            detail,
        }
    }
}

/// The results that one key has had.
#[derive(Default)]
struct Results {
    has_success: bool,
    has_failure: bool,
    has_doubt: bool,
}

impl Gate {
    pub(super) fn changes<K: Ord>(
        &self,
        changes: impl IntoIterator<Item = (K, Change)>,
    ) -> Changes<'_, K> {
        let mut asked = BTreeMap::<K, Vec<Change>>::new();
        let mut changes = changes.into_iter();
        for (key, change) in changes.by_ref().take(ITEMS_MAX) {
            asked.entry(key).or_default().push(change);
        }
        if changes.next().is_some() {
            let detail = format!("the request has more than the {ITEMS_MAX} items that are logged");
            audit::change(&self.caller, self.api, "", &detail, "unknown");
        }
        Changes { gate: self, asked }
    }

    pub(super) fn audit(&self, change: &Change, outcome: &str) {
        let Change { resource, detail } = change;
        audit::change(&self.caller, self.api, resource, detail, outcome);
    }
}

impl<K: Ord> Changes<'_, K> {
    /// Takes error codes, several for a key if need be. What surely changed nothing is not logged.
    pub fn settle(mut self, codes: impl IntoIterator<Item = (K, i16)>) {
        let mut results = BTreeMap::<K, Results>::new();
        for (key, code) in codes {
            let results = results.entry(key).or_default();
            results.has_success |= code == 0;
            results.has_failure |= code != 0;
            results.has_doubt |= leaves_doubt(code);
        }
        for (key, changes) in std::mem::take(&mut self.asked) {
            let results = results.remove(&key).unwrap_or_default();
            let outcome = match (results.has_doubt, results.has_success, results.has_failure) {
                (true, ..) => "unknown",
                (_, true, true) => "partly done",
                (_, true, false) => "done",
                _ => continue,
            };
            changes.iter().for_each(|it| self.gate.audit(it, outcome));
        }
    }

    /// For a response that may have one error for the whole request, and then no results.
    pub fn settle_unless(self, code: i16, codes: impl IntoIterator<Item = (K, i16)>) {
        if !leaves_doubt(code) {
            self.settle(codes);
        }
    }
}

impl<K: Ord> Drop for Changes<'_, K> {
    fn drop(&mut self) {
        for change in self.asked.values().flatten() {
            self.gate.audit(change, "unknown");
        }
    }
}

/// Whether the change may have taken effect in spite of this error.
pub(super) fn leaves_doubt(code: i16) -> bool {
    use ResponseError::{CoordinatorNotAvailable, KafkaStorageError, RequestTimedOut};
    let doubtful = [RequestTimedOut, KafkaStorageError, CoordinatorNotAvailable];
    doubtful.iter().any(|error| error.code() == code)
}

pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// A setting as the audit log shows it. Any key that could hold a secret goes without its value.
pub(super) fn setting(key: &str, sign: &str, value: Option<&str>) -> String {
    let lower = key.to_ascii_lowercase();
    let is_secret = ["password", "secret", "ssl.", "sasl."].map(|word| lower.contains(word));
    match value {
        Some(_) if is_secret.contains(&true) => format!("{key}{sign}[hidden]"),
        value => format!("{key}{sign}{}", value.unwrap_or_default()),
    }
}
