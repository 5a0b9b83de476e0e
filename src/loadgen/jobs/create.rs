//! Creating topics, until every partition has taken a record.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Bench, encoded};
use crate::client::{Edge, now_ms};
use crate::records::{BatchBuilder, Compression};

const PARTITIONS_PER_REQUEST: usize = 1000;

pub fn run(bench: &mut Bench, partitions: i32) -> Result<Value> {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(now_ms(), None, Some(b"first"), &[]);
    let batch = encoded(&mut builder);

    let window = bench.start()?;
    let metadata = bench.create_topics(partitions, &[])?;
    let until_led = window.start.elapsed();
    let topics_per_request = PARTITIONS_PER_REQUEST.div_ceil(partitions as usize);
    for topics in metadata.topics.chunks(topics_per_request) {
        bench.progress("writing")?;
        bench.client.produce_to_all(&metadata, topics, &batch)?;
    }
    let mut figures = bench.end(window, "create")?;

    let names = &bench.target.topics;
    let ends = bench.client.list_offsets(names, Edge::Latest)?.1.concat();
    ensure!(
        ends == vec![1; names.len() * partitions as usize],
        "the partitions do not each hold the one record that was written"
    );
    figures["partitions"] = ends.len().into();
    figures["leaders_seconds"] = until_led.as_secs_f64().into();
    Ok(figures)
}
