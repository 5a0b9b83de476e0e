//! The name, labels and meaning of every metric. docs/monitoring.md lists them, and a test keeps
//! the two in step.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use nix::time::ClockId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::scrape::{Scrape, ShardScrape, TopicScrape};
use super::vitals::{self, Disk};
use crate::access::audit;
use crate::logging;
use crate::metadata::BrokerStatus;
use crate::metrics::{BOUNDS_MICROS, Histogram};

/// A type, a name without `_total`, a meaning, and how to get the value of one thing.
type Metric<T> = (MetricType, &'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const OF_BROKER: &[Metric<Scrape>] = &[
    (Gauge, "tailrace_controller_active", "1 on the controller, and 0 elsewhere.", |it| u8::from(it.is_controller).into()),
    (Gauge, "tailrace_offline_partitions", "Partitions of the cluster with no leader, counted by the controller.", |it| it.offline_partitions as f64),
    (Gauge, "tailrace_under_replicated_partitions", "Partitions led here that have a replica out of sync.", |it| it.led.under_replicated as f64),
    (Gauge, "tailrace_under_min_isr_partitions", "Partitions led here that have fewer than min.insync.replicas in sync.", |it| it.led.under_min_isr as f64),
    (Gauge, "tailrace_reassigning_partitions", "Partitions led here that are being moved.", |it| it.led.reassigning as f64),
    (Gauge, "tailrace_consumer_unmeasured_partitions", "Committed offsets left out of the lag, as no leader answered.", |it| it.lags.iter().map(|row| row.2.unknown).sum::<usize>() as f64),
    (Gauge, "tailrace_group_series_incomplete", "1 if a limit has left groups or their lag out of this scrape.", |it| u8::from(it.is_cut).into()),
    (Counter, "tailrace_logging_dropped_lines", "Lines of the broker's log that standard error did not take.", |_| logging::dropped_lines() as f64),
    (Counter, "process_cpu_seconds", "CPU time of the whole process.", |_| vitals::cpu_seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID)),
];

#[rustfmt::skip]
const OF_SHARD: &[Metric<ShardScrape>] = &[
    (Counter, "tailrace_shard_cpu_seconds", "CPU time of the shard's thread.", |it| it.vitals.cpu_seconds),
    (Counter, "tailrace_shard_requests", "Requests answered.", |it| it.vitals.counts.requests.iter().map(Histogram::count).sum::<u64>() as f64),
    (Counter, "tailrace_shard_produced_records", "Records appended as the leader.", |it| it.vitals.counts.traffic.records_in as f64),
    (Counter, "tailrace_shard_produced_bytes", "Bytes of batches appended as the leader.", |it| it.vitals.counts.traffic.bytes_in as f64),
    (Counter, "tailrace_shard_fetched_bytes", "Bytes of batches sent to consumers.", |it| it.vitals.counts.traffic.bytes_out as f64),
    (Counter, "tailrace_shard_accepted_connections", "Client connections accepted.", |it| it.vitals.counts.connections_opened as f64),
    (Counter, "tailrace_shard_throttled_seconds", "Time that clients over their quotas were told to wait.", |it| it.vitals.counts.throttled.as_secs_f64()),
    (Gauge, "tailrace_shard_open_transactions", "Transactions coordinated here that have begun and not completed.", |it| it.open_transactions as f64),
    (Gauge, "tailrace_shard_connections", "Client connections that are open.", |it| it.vitals.connections() as f64),
    (Gauge, "tailrace_shard_replicas", "Replicas that the shard owns.", |it| it.replicas as f64),
    (Gauge, "tailrace_shard_leaders", "Replicas that the shard owns and that lead.", |it| it.leaders as f64),
    (Gauge, "tailrace_shard_offline_replicas", "Replicas that are offline after a disk error.", |it| it.offline_replicas as f64),
];

#[rustfmt::skip]
const OF_TOPIC: &[Metric<TopicScrape>] = &[
    (Counter, "tailrace_topic_produced_records", "Records appended as the leader.", |it| it.traffic.records_in as f64),
    (Counter, "tailrace_topic_produced_bytes", "Bytes of batches appended as the leader.", |it| it.traffic.bytes_in as f64),
    (Counter, "tailrace_topic_fetched_bytes", "Bytes of batches sent to consumers.", |it| it.traffic.bytes_out as f64),
    (Gauge, "tailrace_topic_size_bytes", "Size of this broker's replicas.", |it| it.bytes as f64),
    (Gauge, "tailrace_topic_under_replicated_partitions", "Partitions led here that have a replica out of sync.", |it| it.led.under_replicated as f64),
];

pub fn encode(scrape: Scrape) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Out(encoder);
        self.encode_broker(out)?;
        let labels =
            |(index, shard): (usize, &ShardScrape)| [("shard", index), ("cpu", shard.vitals.cpu)];
        for &(kind, name, help, value) in OF_SHARD {
            let shards = self.shards.iter().enumerate();
            out.family(kind, name, help, shards.map(|it| (labels(it), value(it.1))))?;
        }
        self.encode_requests(out)?;
        self.encode_disks(out)?;
        for &(kind, name, help, value) in OF_TOPIC {
            let topics = self.topics.iter();
            let topics = topics.map(|it| ([("topic", it.name.as_str())], value(it)));
            out.family(kind, name, help, topics)?;
        }
        self.encode_groups(out)
    }
}

impl Scrape {
    fn encode_broker(&self, out: &mut Out) -> fmt::Result {
        let labels = [
            ("version", env!("CARGO_PKG_VERSION").to_owned()),
            ("cluster_id", self.cluster_id.to_string()),
            ("node_id", self.node_id.to_string()),
        ];
        let help = "Always 1. The labels name the broker.";
        out.family(Gauge, "tailrace_broker_info", help, [(labels, 1.0)])?;
        for &(kind, name, help, value) in OF_BROKER {
            out.family(kind, name, help, [(NO_LABELS, value(self))])?;
        }
        let statuses = [
            ("live", BrokerStatus::Live),
            ("stopping", BrokerStatus::Stopping),
            ("fenced", BrokerStatus::Fenced),
        ];
        let count = |status| self.brokers.iter().filter(|it| **it == status).count() as f64;
        let brokers = statuses.map(|(name, status)| ([("status", name)], count(status)));
        let help = "The cluster's brokers, as this one knows them.";
        out.family(Gauge, "tailrace_brokers", help, brokers)?;

        let counts = audit::counts();
        let events = (counts.iter()).map(|it| ([("kind", it.kind)], it.recorded as f64));
        let help = "Events for the audit log.";
        out.family(Counter, "tailrace_audit_events", help, events)?;
        let dropped = (counts.iter()).map(|it| ([("kind", it.kind)], it.dropped as f64));
        let help = "Events that the audit log had no room for.";
        out.family(Counter, "tailrace_audit_dropped_events", help, dropped)
    }

    fn encode_requests(&self, out: &mut Out) -> fmt::Result {
        let shards = || self.shards.iter().map(|shard| &shard.vitals);
        let (name, help) = (
            "tailrace_request_duration_seconds",
            "From reading a request until its response is ready.",
        );
        let mut family = (out.0).encode_descriptor(name, help, None, MetricType::Histogram)?;
        for api in ApiKey::iter() {
            let histogram = vitals::latencies(shards(), api);
            if histogram.count() > 0 || matches!(api, ApiKey::Produce | ApiKey::Fetch) {
                let seconds = |micros: u64| micros as f64 / 1e6;
                let bounds = BOUNDS_MICROS.map(seconds).into_iter();
                let buckets: Vec<_> = bounds
                    .chain([f64::INFINITY])
                    .zip(histogram.buckets)
                    .collect();
                let (sum, count) = (seconds(histogram.sum_micros), histogram.count());
                let labels = [("api", format!("{api:?}"))];
                let mut series = family.encode_family(&labels)?;
                series.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }

        let mut errors = BTreeMap::<_, u64>::new();
        for (key, count) in shards().flat_map(|shard| &shard.counts.errors) {
            *errors.entry(*key).or_default() += count;
        }
        let errors = errors.into_iter().filter_map(|((api, code), count)| {
            let api = format!("{:?}", ApiKey::try_from(api).ok()?);
            let error = format!("{:?}", ResponseError::try_from_code(code)?);
            Some(([("api", api), ("error", error)], count as f64))
        });
        let help = "Partitions of Produce and Fetch requests that were answered with an error.";
        out.family(Counter, "tailrace_partition_errors", help, errors)
    }

    fn encode_disks(&self, out: &mut Out) -> fmt::Result {
        let mut family = |name, help, value: fn(&Disk) -> Option<u64>| {
            let disks = self.disks.iter();
            let disks = disks.filter_map(|it| Some(([("dir", &*it.dir)], value(it)? as f64)));
            out.family(Gauge, name, help, disks)
        };
        let help = "1 while the data directory works, and 0 once it has failed.";
        family("tailrace_disk_online", help, |it| {
            Some(it.space.is_some().into())
        })?;
        let help = "Free space of the data directory's file system.";
        family("tailrace_disk_free_bytes", help, |it| Some(it.space?.0))?;
        let help = "Size of the data directory's file system.";
        family("tailrace_disk_size_bytes", help, |it| Some(it.space?.1))
    }

    fn encode_groups(&self, out: &mut Out) -> fmt::Result {
        let groups = || (self.groups.iter()).map(|it| ([("group", it.0.as_str())], it));
        let members = groups().map(|(labels, (_, _, members))| (labels, *members as f64));
        let help = "Members of a group that this broker coordinates.";
        out.family(Gauge, "tailrace_group_members", help, members)?;
        let is_rebalancing = |state| f64::from(!matches!(state, "Stable" | "Empty"));
        let states = groups().map(|(labels, (_, state, _))| (labels, is_rebalancing(*state)));
        let help = "1 while the group's partitions change hands.";
        out.family(Gauge, "tailrace_group_rebalancing", help, states)?;

        let known = (self.lags.iter()).filter(|(.., lag)| lag.unknown < lag.partitions);
        let lags = known.map(|(group, topic, lag)| {
            ([("group", group.as_str()), ("topic", topic.as_str())], lag)
        });
        let records = lags
            .clone()
            .map(|(labels, lag)| (labels, lag.records as f64));
        let help = "Records after the group's committed offsets, over the topic's partitions.";
        out.family(Gauge, "tailrace_consumer_lag_records", help, records)?;
        let seconds = lags.map(|(labels, lag)| (labels, lag.seconds));
        let help = "Age of the oldest record after the group's committed offsets.";
        out.family(Gauge, "tailrace_consumer_lag_seconds", help, seconds)?;
        let age = self.lag_age.map(|age| (NO_LABELS, age.as_secs_f64()));
        let help = "How long ago the lag was measured.";
        out.family(
            Gauge,
            "tailrace_consumer_measurement_age_seconds",
            help,
            age,
        )
    }
}

const NO_LABELS: [(&str, &str); 0] = [];

struct Out<'a>(DescriptorEncoder<'a>);

impl Out<'_> {
    fn family(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in series {
            let mut series = family.encode_family(&labels)?;
            match kind {
                Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
        Ok(())
    }
}
