//! Consume-transform-produce with the Java client, librdkafka and franz-go.

use super::observe::{Isolation, read};
use super::{Application, crash_broker, python};
use crate::clients::Library;
use crate::support::cluster::Cluster;
use crate::support::process::{Process, command, installed, java};
use crate::support::wait_until;

/// Each names a library's output, group and transactional id.
const LIBRARIES: [&str; 3] = ["java", "librdkafka", "franz-go"];

fn start(library: &str, bootstrap: &str) -> Application {
    let mut driver = match library {
        "java" => java("Transform"),
        "librdkafka" => python("transform.py"),
        _ => command(installed().join("transform")),
    };
    Application::start(driver.args([bootstrap, "numbers", library]))
}

/// Waits until each has committed and aborted since now.
#[track_caller]
fn await_progress(applications: &mut [Application]) {
    for word in ["committed", "aborted"] {
        let so_far: Vec<_> = applications.iter().map(|one| one.times(word)).collect();
        for (application, times) in applications.iter_mut().zip(so_far) {
            application.await_word(word, times + 2);
        }
    }
}

#[test]
fn output_is_exact_through_aborts_a_zombie_and_killed_brokers() {
    let mut cluster = Cluster::new(&[2, 1, 1]).started();
    let bootstrap = cluster.bootstrap();
    let topics = [&LIBRARIES[..], &["numbers"]].concat();
    for topic in &topics {
        cluster.create_topic(topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    }
    let mut zombies = LIBRARIES.map(|library| start(library, &bootstrap));
    let mut feeder = Process::spawn(
        Library::FranzGo
            .at(&bootstrap)
            .args(["count", "numbers", "3"]),
    );
    await_progress(&mut zombies);

    // Each stalls with a transaction ready to commit, until another has taken its id.
    for zombie in &mut zombies {
        zombie.cue();
        zombie.await_word("holding", 1);
    }
    let mut heirs = LIBRARIES.map(|library| start(library, &bootstrap));
    for (zombie, heir) in zombies.iter_mut().zip(&mut heirs) {
        heir.await_word("ready", 1);
        zombie.cue();
        zombie.process.succeed();
        let printed = zombie.process.stdout();
        assert!(printed.ends_with("holding\nfenced\n"), "{printed}");
    }
    await_progress(&mut heirs);

    // Between them, the brokers hold every leader and coordinator.
    for id in cluster.ids() {
        crash_broker(&mut cluster, id, &topics, |_| await_progress(&mut heirs));
    }
    feeder.stop();

    let broker = cluster[1].address();
    let by_partition = |mut lines: Vec<String>| {
        lines.sort_by_key(|line| line.as_bytes()[0]);
        lines
    };
    let expected = by_partition(read(broker, "numbers", Isolation::Committed, "%p %s kept"));
    assert_eq!(expected.len(), feeder.stdout().lines().count());
    for (library, heir) in LIBRARIES.into_iter().zip(&mut heirs) {
        let output = || read(broker, library, Isolation::Committed, "%p %s");
        wait_until("the whole input to be transformed", || {
            heir.process.assert_running();
            output().len() >= expected.len()
        });
        let output = by_partition(output());
        let difference = output.iter().zip(&expected).find(|(a, b)| a != b);
        assert_eq!(
            (difference, output.len()),
            (None, expected.len()),
            "{library}"
        );
        let written = read(broker, library, Isolation::Uncommitted, "%s");
        for fate in ["aborted", "zombie"] {
            let is_there = written.iter().any(|line| line.ends_with(fate));
            assert!(is_there, "{library} wrote no {fate} record");
        }
    }
}
