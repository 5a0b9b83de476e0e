//! Unmodified client libraries against the real binary. The drivers they run in are in `tests/clients`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use bytes::Bytes;
use serde_json::Value;

use crate::support::batch::{Codec, Record, assert_same_records, records_of};
use crate::support::broker::Broker;
use crate::support::process::{Process, command, installed, java, repository, run, tool};
use crate::support::{START_MS, now_ms, wait_until};

const PARTITIONS: i32 = 4;
const RECORDS_PER_PARTITION: i64 = 60;

/// Records by topic and partition.
type Read = BTreeMap<(String, i32), Vec<Record>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Java,
    ConfluentKafka,
    Kcat,
    FranzGo,
}

/// Null, empty and ordinary keys and values in every pairing; repeated, null and empty headers; and timestamps
/// that go back as well as forward. kcat handles only text, so the other libraries alone get other bytes.
fn sample(library: Library, partition: i32, offset: i64) -> Record {
    let tail: &[u8] = if library == Library::Kcat {
        b""
    } else {
        b"\0\xff\n"
    };
    let field = |choice: i64, text: String| match choice {
        0 => None,
        1 => Some(Bytes::new()),
        _ => Some([text.as_bytes(), tail].concat().into()),
    };
    let headers = [
        ("twice", Some("1")),
        ("null", None),
        ("twice", Some("2")),
        ("größe", Some("")),
    ];
    let header = |&(name, value): &(&'static str, Option<&'static str>)| {
        (name.into(), value.map(Bytes::from))
    };
    Record {
        offset,
        timestamp: *START_MS + offset * 37 % 101,
        key: field(offset % 4, format!("key {partition} {offset}")),
        value: field(
            offset % 5,
            format!("välue {partition} {offset} ").repeat(40),
        ),
        headers: headers[..offset as usize % 7 % 5]
            .iter()
            .map(header)
            .collect(),
    }
}

fn samples(library: Library, partition: i32, round: i64) -> Vec<Record> {
    let offsets = round * RECORDS_PER_PARTITION..(round + 1) * RECORDS_PER_PARTITION;
    offsets
        .map(|offset| sample(library, partition, offset))
        .collect()
}

fn show(bytes: Option<&Bytes>) -> String {
    bytes.map_or("null".into(), |bytes| format!("x{bytes:x}"))
}

fn parse(field: &str) -> Option<Bytes> {
    let hex = field.strip_prefix('x')?;
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    Some((0..hex.len()).step_by(2).map(byte).collect())
}

fn driver_line(partition: i32, record: &Record) -> String {
    let mut fields = vec![show(record.key.as_ref()), show(record.value.as_ref())];
    fields.extend(
        record
            .headers
            .iter()
            .flat_map(|(name, value)| [show(Some(name)), show(value.as_ref())]),
    );
    format!("{partition} {} {}\n", record.timestamp, fields.join(" "))
}

fn from_driver_line(line: &str) -> Option<((String, i32), Record)> {
    let fields: Vec<_> = line.strip_prefix("record ")?.split(' ').collect();
    let record = Record {
        offset: fields[1].parse().unwrap(),
        timestamp: fields[3].parse().unwrap(),
        key: parse(fields[4]),
        value: parse(fields[5]),
        headers: fields[6..]
            .chunks(2)
            .map(|pair| (parse(pair[0]).unwrap(), parse(pair[1])))
            .collect(),
    };
    Some(((fields[0].to_owned(), fields[2].parse().unwrap()), record))
}

fn from_kcat_line(line: &str) -> Option<((String, i32), Record)> {
    let json: Value = serde_json::from_str(line).unwrap();
    let bytes = |value: &Value| value.as_str().map(|text| Bytes::from(text.to_owned()));
    let headers = json["headers"].as_array().map_or(&[][..], Vec::as_slice);
    let record = Record {
        offset: json["offset"].as_i64()?,
        timestamp: json["ts"].as_i64()?,
        key: bytes(&json["key"]),
        value: bytes(&json["payload"]),
        headers: headers
            .chunks(2)
            .map(|pair| (bytes(&pair[0]).unwrap(), bytes(&pair[1])))
            .collect(),
    };
    Some((
        (
            json["topic"].as_str()?.to_owned(),
            json["partition"].as_i64()? as i32,
        ),
        record,
    ))
}

impl Library {
    fn command(self, broker: &Broker) -> Command {
        self.at(&broker.address().to_string())
    }

    pub fn at(self, bootstrap: &str) -> Command {
        let mut driver = match self {
            Library::Java => java("Driver"),
            Library::FranzGo => command(installed().join("franz-go")),
            Library::ConfluentKafka => command(installed().join("python/bin/python")),
            Library::Kcat => tool("kcat"),
        };
        match self {
            Library::ConfluentKafka => {
                driver.arg(repository().join("tests/clients/python/driver.py"))
            }
            Library::Kcat => driver.arg("-b"),
            Library::Java | Library::FranzGo => &mut driver,
        }
        .arg(bootstrap);
        driver
    }

    /// Writes to the topics, each named after the codec to use, and returns what each partition should hold.
    fn produce(self, broker: &Broker, topics: &[&str]) -> Vec<Vec<Record>> {
        let mut sent: Vec<_> = (0..PARTITIONS)
            .map(|partition| samples(self, partition, 0))
            .collect();
        if self == Library::Kcat {
            (0..)
                .zip(&mut sent)
                .for_each(|(partition, records)| kcat_produce(broker, topics, partition, records));
            return sent;
        }
        let lines = (0..).zip(&sent).flat_map(|(partition, records)| {
            records
                .iter()
                .map(move |record| driver_line(partition, record))
        });
        let file = broker.home().join("records");
        fs::write(&file, lines.collect::<String>()).unwrap();
        run(self.command(broker).arg("produce").arg(file).args(topics));
        sent
    }

    fn read(self, broker: &Broker, topics: &[&str]) -> Read {
        if self == Library::Kcat {
            let read =
                |topic: &&str| run(self.command(broker).args(["-C", "-e", "-J", "-t", topic]));
            return self.records_in(&topics.iter().map(read).collect::<String>());
        }
        let mut reader = Process::spawn(
            self.command(broker)
                .args(["read", &PARTITIONS.to_string()])
                .args(topics),
        );
        self.await_records(std::slice::from_mut(&mut reader), topics.len());
        reader.stop();
        self.records_in(&reader.stdout())
    }

    fn join(self, broker: &Broker) -> Process {
        let arguments: &[&str] = match self {
            Library::Kcat => &[
                "-J",
                "-u",
                "-X",
                "auto.offset.reset=earliest",
                "-G",
                "group",
                "shared",
            ],
            _ => &["member", "group", "shared"],
        };
        Process::spawn(self.command(broker).args(arguments))
    }

    /// The partitions that a member last said it owns.
    fn assignment(self, member: &mut Process) -> Vec<i32> {
        member.assert_running();
        let (log, marker) = match self {
            Library::Kcat => (member.stderr(), "% Group group rebalanced"),
            _ => (member.stdout(), "assigned"),
        };
        let last = log.lines().rfind(|line| line.starts_with(marker));
        let list = last
            .and_then(|line| line.split_once("assigned"))
            .map_or("", |halves| halves.1);
        let mut owned: Vec<_> = list.split([' ', '[', ']']).flat_map(str::parse).collect();
        owned.sort();
        owned
    }

    pub fn records_in(self, output: &str) -> Read {
        let parse = if self == Library::Kcat {
            from_kcat_line
        } else {
            from_driver_line
        };
        let mut read = Read::new();
        for (place, record) in output.lines().filter_map(parse) {
            read.entry(place).or_default().push(record);
        }
        read
    }

    /// Waits until the consumers have between them printed as many records as so many rounds of samples hold.
    fn await_records(self, consumers: &mut [Process], rounds: usize) {
        wait_until("the records to be consumed", || {
            consumers.iter_mut().for_each(Process::assert_running);
            let output: String = consumers.iter().map(Process::stdout).collect();
            let printed = output
                .lines()
                .filter(|line| !line.starts_with("assigned"))
                .count();
            printed >= rounds * PARTITIONS as usize * RECORDS_PER_PARTITION as usize
        });
    }
}

/// kcat gives all records the same headers and sends empty fields as null, so `records` is changed to match.
fn kcat_produce(broker: &Broker, topics: &[&str], partition: i32, records: &mut [Record]) {
    let mut input = Vec::new();
    for record in records {
        record.headers = sample(Library::Kcat, 0, 4).headers;
        record.key.take_if(|key| key.is_empty());
        record.value.take_if(|value| value.is_empty());
        let [key, value] =
            [&record.key, &record.value].map(|field| field.as_deref().unwrap_or_default());
        input.extend([key, b"|", value, b"\n"].concat());
    }
    let file = broker.home().join("records");
    fs::write(&file, input).unwrap();
    for topic in topics {
        let mut kcat = Library::Kcat.command(broker);
        kcat.args([
            "-P",
            "-Z",
            "-K",
            "|",
            "-t",
            topic,
            "-p",
            &partition.to_string(),
        ]);
        kcat.args([
            "-H", "twice=1", "-H", "null", "-H", "twice=2", "-H", "größe=",
        ]);
        if *topic != "default" {
            kcat.args(["-z", topic]);
        }
        run(kcat.stdin(File::open(&file).unwrap()));
    }
}

fn round_trips_every_codec(library: Library, shards: usize) {
    let broker = Broker::new(shards).started();
    let mut client = broker.client();
    let default = if library == Library::FranzGo {
        Codec::Snappy
    } else {
        Codec::None
    };
    let mut codecs = Codec::ALL.map(|codec| (codec.name(), codec)).to_vec();
    codecs.push(("default".into(), default));
    let names: Vec<_> = codecs.iter().map(|(name, _)| name.as_str()).collect();
    let topics: Vec<_> = names
        .iter()
        .map(|name| client.create_topic(name, PARTITIONS, &[]))
        .collect();

    let before = now_ms();
    let mut sent = library.produce(&broker, &names);
    let read = library.read(&broker, &names);

    for (topic, (name, codec)) in topics.iter().zip(&codecs) {
        for (partition, sent) in (0..).zip(&mut sent) {
            let batches = client.batches(topic, partition);
            // Some libraries leave a batch plain when compressing would not shrink it.
            assert!(
                batches
                    .iter()
                    .all(|batch| [*codec, Codec::None].contains(&batch.codec())),
                "{name}"
            );
            assert!(
                batches.iter().any(|batch| batch.codec() == *codec),
                "{name} was not used"
            );
            let stored = records_of(&batches);
            if library == Library::Kcat {
                // kcat cannot choose timestamps. It stamps records with the time of sending.
                for (sent, stored) in sent.iter_mut().zip(&stored) {
                    assert!((before..=now_ms()).contains(&stored.timestamp));
                    sent.timestamp = stored.timestamp;
                }
            }
            assert_same_records(&stored, sent, &format!("stored in {name}-{partition}"));
            assert_same_records(
                &read[&(name.clone(), partition)],
                sent,
                &format!("read from {name}-{partition}"),
            );
        }
    }
}

fn shares_partitions_and_resumes(library: Library, shards: usize) {
    let mut broker = Broker::new(shards).started();
    let topic = broker.client().create_topic("shared", PARTITIONS, &[]);
    let all: Vec<_> = (0..PARTITIONS).collect();
    let append_round = |broker: &Broker, round| {
        for &partition in &all {
            broker.client().append_in_batches(
                &topic,
                partition,
                &samples(library, partition, round),
                7,
            );
        }
    };
    let assert_read = |member: &Process, partitions: &[i32], round| {
        let read = library.records_in(&member.stdout());
        assert_eq!(
            read.keys().map(|place| place.1).collect::<Vec<_>>(),
            partitions
        );
        for ((_, partition), records) in read {
            assert_same_records(
                &records,
                &samples(library, partition, round),
                &format!("partition {partition}"),
            );
        }
    };

    let mut members = [library.join(&broker), library.join(&broker)];
    let mut shares = [Vec::new(), Vec::new()];
    wait_until("two members to share the partitions", || {
        shares = members.each_mut().map(|member| library.assignment(member));
        let mut owned = shares.concat();
        owned.sort();
        owned == all && shares.iter().all(|share| !share.is_empty())
    });
    append_round(&broker, 0);
    library.await_records(&mut members, 1);
    for (member, share) in members.iter().zip(&shares) {
        assert_read(member, share, 0);
    }

    // The first to leave commits and hands its partitions over, so the other must not read them again.
    members[0].stop();
    wait_until("the other member to take over", || {
        library.assignment(&mut members[1]) == all
    });
    members[1].stop();
    assert_read(&members[1], &shares[1], 0);

    broker.stop();
    broker.start();
    for &partition in &all {
        assert_eq!(
            broker.client().committed("group", &topic, partition),
            RECORDS_PER_PARTITION
        );
    }
    broker.client().topic("shared");
    append_round(&broker, 1);
    let mut members = [library.join(&broker)];
    library.await_records(&mut members, 1);
    members[0].stop();
    assert_read(&members[0], &all, 1);
}

macro_rules! test_libraries {
    ($($module:ident: $library:ident),*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn round_trips_every_codec_on_one_shard() {
                round_trips_every_codec(Library::$library, 1);
            }

            #[test]
            fn round_trips_every_codec_on_three_shards() {
                round_trips_every_codec(Library::$library, 3);
            }

            #[test]
            fn shares_partitions_and_resumes_on_one_shard() {
                shares_partitions_and_resumes(Library::$library, 1);
            }

            #[test]
            fn shares_partitions_and_resumes_on_three_shards() {
                shares_partitions_and_resumes(Library::$library, 3);
            }
        }
    )*};
}

test_libraries!(java_client: Java, confluent_kafka: ConfluentKafka, kcat: Kcat, franz_go: FranzGo);
