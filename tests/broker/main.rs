//! Black-box tests of the `tailrace` binary, with real clients, real crashes and Apache Kafka as the oracle.
//! The first run installs what they need with `tests/clients/setup`. The `disks` tests mount file systems,
//! so they need root or sudo without a password.

mod acls;
mod audit;
mod bad_requests;
mod bench;
mod bench_report;
mod clients;
mod cluster;
mod commands;
mod compaction;
mod configs;
mod coordinator;
mod crashes;
mod differential;
mod disks;
mod fetch;
mod frameworks;
mod group_storage;
mod groups;
mod layers;
mod logins;
mod logs;
mod members;
mod monitoring;
mod produce;
mod quotas;
mod read_committed;
mod security_page;
mod smoke;
mod starts;
mod support;
mod system_calls;
mod tls;
mod tools;
mod topic_limits;
mod topics;
mod tune;
mod tuning;
