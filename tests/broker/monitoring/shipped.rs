//! The alert rules, the dashboard and the manual, against `promtool` and a running broker.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use super::http::Web;
use super::watched;
use crate::support::files;
use crate::support::process::{command, installed, repository, run};
use crate::support::wait_to_see;

fn promtool(words: &[&str]) -> Command {
    let mut promtool = command(installed().join("promtool"));
    promtool.args(words).current_dir(repository());
    promtool
}

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// A histogram goes by one name.
fn names_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let names = words.filter(|it| it.starts_with("tailrace_") || it.starts_with("process_"));
    let plain = |name: &str| {
        let mut parts = ["_bucket", "_sum", "_count"].into_iter();
        (parts.find_map(|part| name.strip_suffix(part))).map_or(name.to_owned(), str::to_owned)
    };
    names.map(plain).collect()
}

#[test]
fn promtool_accepts_the_metrics_and_they_are_those_that_are_named() {
    let mut broker = watched(2).started();
    let (web, mut client) = (Web::of(&mut broker), broker.client());
    let topic = client.create_topic("orders", 1, &[]);
    client.fetch(&topic, 0, 99);
    client.commit("a\"} 1\nforged{x=\"\\é", &topic, 0, 0);
    let escaped =
        r#"tailrace_consumer_lag_seconds{group="a\"} 1\nforged{x=\"\\é",topic="orders"} 0"#;
    let text = wait_to_see(
        "the lag",
        || web.text("/metrics"),
        |it| it.contains(escaped),
    );
    let scraped = broker.home().join("metrics");
    fs::write(&scraped, &text).unwrap();
    run(promtool(&["check", "metrics"]).stdin(File::open(scraped).unwrap()));

    let exported = names_in(&Vec::from_iter(web.series().into_keys()).join(" "));
    assert_eq!(names_in(&read("docs/monitoring.md")), exported);
    for path in ["monitoring/alerts.yml", "monitoring/dashboard.json"] {
        let named = names_in(&read(path));
        let unknown: Vec<_> = named.difference(&exported).collect();
        assert!(
            named.len() > 10 && unknown.is_empty(),
            "{path}: {unknown:?}"
        );
    }
}

#[test]
fn every_alert_is_valid_and_fires() {
    let cases = "tests/broker/monitoring/alerts.test.yml";
    run(&mut promtool(&["check", "rules", "monitoring/alerts.yml"]));
    run(&mut promtool(&["test", "rules", cases]));
    let rules = read("monitoring/alerts.yml");
    for (_, alert) in rules
        .lines()
        .filter_map(|line| line.split_once("- alert: "))
    {
        assert!(read(cases).contains(alert), "{alert} has no test");
    }
}

#[test]
fn every_query_of_the_dashboard_is_valid() {
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array());
    let rule = |(index, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap();
        json!({ "record": format!("panel:{index}"), "expr": query.replace("$__rate_interval", "1m") })
    };
    let rules: Vec<_> = targets.flatten().enumerate().map(rule).collect();
    assert!(rules.len() > 20);
    let dir = files::scratch();
    let path = dir.path().join("rules.yml");
    let groups = json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    fs::write(&path, groups.to_string()).unwrap();
    run(promtool(&["check", "rules"]).arg(path));
}
