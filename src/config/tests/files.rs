//! Properties files as people save them.

use std::fs;

use super::*;

/// The keys that Kafka's sample `server.properties` sets.
const KAFKA_SAMPLE: &[(&str, &str)] = &[
    ("process.roles", "broker,controller"),
    ("node.id", "4"),
    ("controller.quorum.bootstrap.servers", "localhost:9093"),
    ("listeners", "PLAINTEXT://:9092,CONTROLLER://:9093"),
    ("inter.broker.listener.name", "PLAINTEXT"),
    (
        "advertised.listeners",
        "PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093",
    ),
    ("controller.listener.names", "CONTROLLER"),
    (
        "listener.security.protocol.map",
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL",
    ),
    ("num.network.threads", "3"),
    ("num.io.threads", "8"),
    ("socket.send.buffer.bytes", "102400"),
    ("socket.receive.buffer.bytes", "102400"),
    ("socket.request.max.bytes", "104857600"),
    ("log.dirs", "/srv/données,/srv/disk 2"),
    ("num.partitions", "1"),
    ("num.recovery.threads.per.data.dir", "1"),
    ("offsets.topic.replication.factor", "1"),
    ("share.coordinator.state.topic.replication.factor", "1"),
    ("share.coordinator.state.topic.min.isr", "1"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("log.retention.hours", "168"),
    ("log.segment.bytes", "1073741824"),
    ("log.retention.check.interval.ms", "300000"),
];

fn read(contents: &[&[u8]], sets: &[&str]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let write = |(n, bytes)| {
        let path = dir.path().join(format!("{n}.properties"));
        fs::write(&path, bytes).unwrap();
        path
    };
    load(
        &contents.iter().enumerate().map(write).collect::<Vec<_>>(),
        sets,
    )
}

fn clean_sample() -> Config {
    let lines = KAFKA_SAMPLE
        .iter()
        .map(|(key, value)| format!("{key}={value}\n"));
    read(&[lines.collect::<String>().as_bytes()], &[]).unwrap()
}

#[test]
fn kafkas_sample_starts_a_broker() {
    let config = clean_sample();
    assert_eq!(config.node_id, BrokerId(4));
    assert_eq!(
        config.listeners[0].advertised_endpoint(9092).to_string(),
        "localhost:9092"
    );
    assert_eq!(
        config.log_dirs,
        ["/srv/données", "/srv/disk 2"].map(PathBuf::from)
    );
    assert!(config.ignored.contains(&"num.io.threads".into()));
    assert!(!config.ignored.contains(&"log.dirs".into()));
}

#[test]
fn an_untidy_file_reads_like_a_clean_one() {
    let clean = format!("{:?}", clean_sample());
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| *rng.choice(choices).unwrap();
        let mut text = pick(&["", "\u{feff}"]).to_owned();
        for (key, value) in KAFKA_SAMPLE {
            text += pick(&["", "", "\n", " \t\r\n", "# a=b\n", "  ! é\r\n", "# C:\\\n"]);
            text += pick(&["", "  ", "\t"]);
            text += key;
            text += pick(&["=", " = ", "\t=", ": ", " "]);
            text += &value.replace(',', pick(&[",", ", ", ",\\\n    ", " ,\\\r\n\t"]));
            text += pick(&["", " ", "\t"]);
            text += pick(&["\n", "\r\n", "\r"]);
        }
        let text = if rng.bool() { text.trim_end() } else { &text };
        let config =
            read(&[text.as_bytes()], &[]).unwrap_or_else(|error| panic!("{error} in {text:?}"));
        assert_eq!(format!("{config:?}"), clean, "{text:?}");
    }
}

#[test]
fn later_sources_win() {
    let files: [&[u8]; 2] = [
        b"node.id=1\nnum.partitions=1\nbroker.rack=a",
        b"node.id=2\nnum.partitions=2\\",
    ];
    let config = read(&files, &["node.id=3"]).unwrap();
    assert_eq!(
        (
            config.node_id.0,
            config.num_partitions,
            config.rack.as_deref()
        ),
        (3, 2, Some("a"))
    );
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let large = vec![b'\n'; sources::FILE_BYTES_MAX as usize + 1];
    for (contents, cause) in [
        (
            &b"# one\r\n\r\nnode.id=x\r\n"[..],
            "0.properties:3: Invalid value x",
        ),
        (b"node.id=1 # mine", "Invalid value 1 # mine"),
        (b"\nlog.dirs=/srv/donn\xe9es", "line 2 is not UTF-8"),
        (b"n\0o\0d\0e\0", "line 1 is not UTF-8"),
        (&large, "larger than"),
    ] {
        let error = read(&[contents], &[]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(
        load(&["/no/such/file".into()], &[])
            .unwrap_err()
            .starts_with("cannot read /no/such/file")
    );
}

#[test]
fn a_comment_may_be_in_any_encoding() {
    assert_eq!(
        read(&[b"# caf\xe9\nnode.id=2"], &[]).unwrap().node_id,
        BrokerId(2)
    );
}
