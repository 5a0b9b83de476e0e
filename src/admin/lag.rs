//! How far groups are behind. A group's coordinator measures it, so one broker exports each series.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::extents::{self, Extent};
use super::view::View;
use crate::group::Census;
use crate::metadata::{PartitionId, TopicName};

/// How long a scrape waits for a new measurement before it takes the last one.
const PATIENCE: Duration = Duration::from_millis(40);
/// The same, if there is none that is recent.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
const RECENT: Duration = Duration::from_secs(150);

/// Of one partition, or of several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Lag {
    pub records: i64,
    /// The age of the oldest unread record.
    pub seconds: f64,
    pub partitions: usize,
    /// Those of them whose leaders did not answer, and that are left out.
    pub unknown: usize,
}

impl Lag {
    pub fn of<'a>(extents: impl IntoIterator<Item = &'a Option<Extent>>) -> Lag {
        let (mut lag, now_ms) = (Lag::default(), jiff::Timestamp::now().as_millisecond());
        for extent in extents {
            lag.partitions += 1;
            lag.unknown += usize::from(extent.is_none());
            lag.records += extent.map_or(0, |extent| extent.unread);
            // A negative timestamp stands for none.
            if let Some(timestamp @ 0..) = extent.and_then(|extent| extent.unread_timestamp) {
                lag.seconds = lag.seconds.max((now_ms - timestamp) as f64 / 1000.0);
            }
        }
        lag
    }
}

#[derive(Debug)]
pub struct Measurement {
    pub started: Instant,
    /// By group and topic.
    pub rows: Vec<(StrBytes, TopicName, Lag)>,
}

/// Runs one measurement at a time. It may have to read a record of every partition, on any broker,
/// so a scrape starts one and does not depend on its end.
#[derive(Default)]
pub struct LagMeter {
    is_measuring: Cell<bool>,
    last: watch::Sender<Option<Arc<Measurement>>>,
}

impl LagMeter {
    pub async fn read(
        self: Rc<Self>,
        view: Rc<View>,
        groups: Rc<Vec<Census>>,
    ) -> Option<Arc<Measurement>> {
        let mut changes = self.last.subscribe();
        if !self.is_measuring.replace(true) {
            let meter = self.clone();
            spawn_local(async move {
                let measurement = measure(&view, &groups).await;
                meter.last.send_replace(Some(measurement.into()));
                meter.is_measuring.set(false);
            });
        }
        let recent = || (self.last.borrow().clone()).filter(|it| it.started.elapsed() < RECENT);
        let patience = recent().map_or(FIRST_PATIENCE, |_| PATIENCE);
        let _ = timeout(patience, changes.changed()).await;
        recent()
    }
}

async fn measure(view: &View, groups: &[Census]) -> Measurement {
    let (started, mut positions, mut spans) = (Instant::now(), Vec::new(), Vec::new());
    for group in groups {
        for topic in (group.topics.iter()).filter(|topic| view.routes.contains_key(&topic.id)) {
            let first = positions.len();
            // A negative offset stands for none.
            for &(index, offset) in topic.offsets.iter().filter(|(_, offset)| *offset >= 0) {
                let topic = topic.id;
                positions.push((PartitionId { topic, index }, Some(offset)));
            }
            spans.push((group.id.clone(), topic.name.clone(), first..positions.len()));
        }
    }
    let extents = extents::look_up(view, &positions).await;
    let rows = spans.into_iter();
    let rows = rows.map(|(group, topic, span)| (group, topic, Lag::of(&extents[span])));
    Measurement {
        started,
        rows: rows.collect(),
    }
}
