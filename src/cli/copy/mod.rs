//! `tailrace topic copy`.

mod range;
mod source;
mod state;
mod target;
mod transfer;

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use serde_json::json;
use uuid::Uuid;

use super::confirm::Consent;
use super::group;
use super::output::{Format, Report, Table, progress_in_offsets, warn};
use super::remote::find_topics;
use super::topic::replication_factor;
use super::values::POSITIONS;
use crate::client::{Client, ClientError, Edge, Member, Metadata, Offsets, Topic, topic_name};
use crate::records::Compression;
use range::Range;
use state::{Overtaken, State, Store};
use target::Target;
use transfer::Transfer;

/// How often a run starts over because another's step, or batch, took the place of its own. The
/// last requests of a run that was killed do that too.
const OVERTAKINGS_MAX: usize = 2;
const CONFLICTS_MAX: usize = 20;

const EXAMPLES: &str = "\
Examples:
  tailrace topic copy orders orders-wide --from -2h --to -1h
  tailrace topic copy orders orders-wide --group billing --skip --later
  tailrace topic copy orders orders-wide";

#[derive(clap::Args)]
#[command(after_help = format!("{POSITIONS}\n\n{EXAMPLES}"))]
pub struct Args {
    /// The topic to read.
    source: String,
    /// The topic to write, which must exist. The progress is kept in the topic _copy-TARGET.
    target: String,
    #[command(flatten)]
    range: Range,
    /// Reset the group, which must have no members, to the end of the range.
    #[arg(long, requires = "group")]
    skip: bool,
    /// Store the range, and leave the copying to a later run.
    #[arg(long)]
    later: bool,
    /// none, gzip, snappy, lz4 or zstd.
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "lz4")]
    compression: Compression,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let (mut overtakings, mut conflicts) = (0, 0);
        loop {
            let error = match self.attempt(client) {
                Ok(state) => return Ok(self.report(&state).print(format)?),
                Err(error) => error,
            };
            match error.downcast_ref().and_then(ClientError::code) {
                None if error.is::<Overtaken>() && overtakings < OVERTAKINGS_MAX => {
                    overtakings += 1
                }
                Some(ResponseError::OutOfOrderSequenceNumber) if conflicts < CONFLICTS_MAX => {
                    conflicts += 1
                }
                _ => return Err(error),
            }
            // At random, so that one of two runs gets ahead.
            thread::sleep(Duration::from_millis(fastrand::u64(100..1500)));
        }
    }

    fn attempt(&self, client: &mut Client) -> Result<State> {
        let store_name = state::topic_of(&self.target);
        ensure!(
            self.source != self.target && self.source != store_name.as_str(),
            "the copy would write to its source"
        );
        let found = find_topics(client, &[topic_name(&self.source)])?;
        let source = Metadata::of(&found).topics.remove(0);
        let found = find_topics(client, &[topic_name(&self.target)])?;
        let topic = Metadata::of(&found).topics.remove(0);
        let target = Target::open(client, topic.name.clone())?;
        let store = Store::find(client, &store_name)?;
        let mut state = match store.as_ref().and_then(Store::newest) {
            Some(state) => self.resume(state, &topic)?,
            None => self.plan(client, &source, &topic)?,
        };
        let was_complete = state.offsets_left() == 0;
        if !was_complete || self.skip {
            source::check(client, &state)?;
        }
        let reset = self.reset(client, &state)?;
        let mut store = match store {
            Some(store) => store,
            None => Store::create(client, &store_name, replication_factor(&found.topics[0]))?,
        };
        // The range is safe before the group forgets where it was.
        if state.step == 0 {
            store.advance(&mut state)?;
        }
        if let Some((group, offsets)) = reset {
            Member::new(client.sibling(), group, &[source]).commit(&offsets)?;
        }
        if was_complete {
            warn("this copy was complete already; another range needs another target");
        } else if !self.later {
            let total = state.offsets();
            let transfer = Transfer {
                client: client.impatient(),
                progress: progress_in_offsets(total - state.offsets_left(), total),
                store: &mut store,
                state: &mut state,
                target: &target,
                compression: self.compression,
            };
            transfer.run()?;
        }
        Ok(state)
    }

    fn resume(&self, state: &State, target: &Topic) -> Result<State> {
        let (name, store) = (&self.target, state::topic_of(&self.target).0);
        ensure!(
            state.target_id == target.id,
            "topic {name} was deleted and created again since its copy began; delete topic {store} to begin another"
        );
        let options = self.range.options();
        ensure!(
            state.source == self.source && (options.is_empty() || options == state.options),
            "topic {name} is the target of another copy, of `{}`; choose another target",
            format!("{} {}", state.source, state.options).trim_end()
        );
        Ok(state.clone())
    }

    fn plan(&self, client: &mut Client, source: &Topic, target: &Topic) -> Result<State> {
        let names = std::slice::from_ref(&target.name);
        let starts = client.list_offsets(names, Edge::Earliest)?.1.remove(0);
        let ends = client.list_offsets(names, Edge::Latest)?.1.remove(0);
        ensure!(
            starts == ends,
            "topic {} already holds other data; a copy needs an empty target",
            self.target
        );
        Ok(State {
            version: state::VERSION,
            step: 0,
            run: Uuid::nil(),
            source: self.source.clone(),
            source_id: source.id,
            target_id: target.id,
            options: self.range.options(),
            spans: self.range.resolve(client, source)?,
            producer: client.init_producer()?,
            target_offsets: ends,
            copied: 0,
            count: 0,
            digest: 0,
        })
    }

    /// The offsets that `--skip` has yet to move, once that is agreed. None moves back.
    fn reset(&self, client: &mut Client, state: &State) -> Result<Option<(&str, Offsets)>> {
        let Some(name) = self.range.group.as_deref().filter(|_| self.skip) else {
            return Ok(None);
        };
        let group = group::find(client, name)?;
        let ends = (0..).zip(&state.spans);
        let mut offsets =
            Offsets::from_iter(ends.map(|(index, it)| ((topic_name(&self.source), index), it.end)));
        offsets.retain(|key, end| group.committed.get(key).is_none_or(|at| *at < *end));
        if offsets.is_empty() {
            return Ok(None);
        }
        group::require_idle(name, &group)?;
        let action = format!("move group {name:?} past {} offsets", state.offsets());
        self.consent.ask_about(&spans(state), &action)?;
        Ok(Some((name, offsets)))
    }

    fn report(&self, state: &State) -> Report {
        Report::default()
            .field("source", json!(self.source))
            .field("target", json!(self.target))
            .field("complete", json!(state.offsets_left() == 0))
            .field("records", json!(state.copied))
            .table("range", spans(state))
    }
}

fn spans(state: &State) -> Table {
    let mut table = Table::new(&["partition", "start_offset", "end_offset", "copied_to"]);
    for (index, span) in state.spans.iter().enumerate() {
        table.row(json!([index, span.start, span.end, span.from]));
    }
    table
}
