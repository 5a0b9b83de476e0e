//! Several brokers around a real ZooKeeper.

mod admin;
mod configs;
mod disks;
mod elections;
mod faults;
mod growing;
mod local;
mod rebalances;
mod refusals;
mod replication;
mod tools;
mod traffic;
mod writer;
