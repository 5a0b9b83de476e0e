//! The files in tuning/.

use std::fs;

use serde_json::Value;

use crate::support::broker::Broker;
use crate::support::disk::Disk;
use crate::support::load::Load;
use crate::support::process::repository;

#[test]
fn the_durability_profile_loses_nothing_acknowledged_to_a_power_cut() {
    let disk = Disk::xfs();
    let mut broker = Broker::new(2).with_data(&disk.path().join("data"));
    let start = |broker: &mut Broker| {
        let mut serve = broker.command();
        serve
            .arg("--config")
            .arg(repository().join("tuning/durability.properties"));
        broker.start_with(serve);
    };
    start(&mut broker);
    let mut load = Load::new(&broker, 1, 50, &[]);
    load.run_into(&mut broker, 40, |broker| {
        disk.cut_power();
        broker.abandon();
    });
    disk.remount();
    start(&mut broker);
    load.assert_none_lost(&broker);
}

#[test]
fn the_seccomp_profile_allows_every_call_that_a_broker_makes() {
    let profile = fs::read(repository().join("tuning/seccomp.json")).unwrap();
    let profile: Value = serde_json::from_slice(&profile).unwrap();
    let rules = profile["syscalls"].as_array().unwrap().iter();
    let names = rules.flat_map(|rule| rule["names"].as_array().unwrap());
    // The mark lets strace pass over a call that it, or this architecture, does not have.
    let names: Vec<_> = names
        .map(|it| format!("?{}", it.as_str().unwrap()))
        .collect();
    let others = format!("!{}", names.join(","));

    let mut broker = Broker::new(2);
    let file = broker.home().join("trace");
    let (trace, inject) = (
        format!("trace={others}"),
        format!("inject={others}:error=ENOSYS"),
    );
    broker.set_strace(&[
        "-qq",
        "-A",
        "-e",
        &trace,
        "-e",
        &inject,
        "-o",
        file.to_str().unwrap(),
    ]);
    broker.start();
    let mut load = Load::new(
        &broker,
        2,
        4,
        &["segment.bytes=1048576", "flush.messages=100"],
    );
    load.run(&broker, 20);
    broker.kill();
    broker.start();
    load.assert_none_lost(&broker);
    broker.stop();

    let trace = fs::read_to_string(&file).unwrap();
    let refused = || trace.lines().filter(|line| line.contains("(INJECTED)"));
    assert!(
        refused().any(|line| line.contains("clone3")),
        "nothing was refused: {trace}"
    );
    assert_eq!(refused().find(|line| !line.contains("clone3")), None);
}
