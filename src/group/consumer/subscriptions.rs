//! The distinct subscriptions of one group. Members share them, and most groups have only one.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;

use super::pattern::{Budget, Pattern, Progress};
use crate::group::limits::{NAME_BYTES, SUBSCRIBED_TOPICS_MAX};
use crate::group::record::Subscription;
use crate::group::{Topics, copy_text};
use crate::metadata::{Topic, TopicId};

/// The steps that one event may spend on matching, which is some milliseconds at worst.
const MATCHING_BUDGET: usize = 1 << 20;

#[derive(Default)]
pub struct Subscriptions {
    distinct: BTreeMap<Rc<Subscription>, Shared>,
    patterns: usize,
    /// Over all of `distinct`.
    names: usize,
    matches: usize,
    bytes: usize,
}

struct Shared {
    members: usize,
    pattern: Option<Pattern>,
}

/// The subscriptions, numbered, against the topics that exist.
pub struct Resolved {
    /// For looking up only, so the order of addresses cannot show.
    numbers: BTreeMap<*const Subscription, usize>,
    pub topics: BTreeMap<TopicId, Subscribed>,
    /// False if a pattern matches topics that there was no room for.
    pub is_whole: bool,
}

pub struct Subscribed {
    pub partitions: i32,
    /// The numbers of the subscriptions that have the topic, ascending.
    pub subscriptions: Vec<usize>,
}

impl Subscription {
    pub fn new(mut names: Vec<StrBytes>, pattern: StrBytes) -> Rc<Self> {
        names.sort_unstable();
        names.dedup();
        Rc::new(Self { names, pattern })
    }

    pub fn has_name(&self, topic: &str) -> bool {
        let found = self.names.binary_search_by(|name| name.as_str().cmp(topic));
        found.is_ok()
    }

    /// The memory for its one shared copy.
    pub fn bytes(&self) -> usize {
        self.names.iter().map(|name| NAME_BYTES + name.len()).sum()
    }
}

impl Subscriptions {
    /// Counts a member, and returns the copy for it to keep.
    pub fn add(&mut self, subscription: &Subscription) -> Rc<Subscription> {
        let kept = match self.distinct.get_key_value(subscription) {
            Some((kept, _)) => kept.clone(),
            None => Rc::new(Subscription {
                names: subscription.names.iter().map(|it| copy_text(it)).collect(),
                pattern: copy_text(&subscription.pattern),
            }),
        };
        let shared = self.distinct.entry(kept.clone()).or_insert_with(|| {
            // It compiled when its member first sent it.
            let text = Some(&kept.pattern).filter(|text| !text.is_empty());
            let pattern = text.and_then(|text| Pattern::new(text).ok());
            self.patterns += usize::from(pattern.is_some());
            self.names += kept.names.len();
            self.bytes += kept.bytes() + pattern.as_ref().map_or(0, Pattern::bytes);
            Shared {
                members: 0,
                pattern,
            }
        });
        shared.members += 1;
        kept
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        let shared = self.distinct.get_mut(subscription).expect("it was added");
        shared.members -= 1;
        if shared.members == 0 {
            self.patterns -= usize::from(shared.pattern.is_some());
            self.names -= subscription.names.len();
            self.matches -= shared.pattern.as_ref().map_or(0, |it| it.matched.len());
            self.bytes -= subscription.bytes() + shared.pattern.as_ref().map_or(0, Pattern::bytes);
            self.distinct.remove(subscription);
        }
    }

    pub fn contains(&self, subscription: &Subscription) -> bool {
        self.distinct.contains_key(subscription)
    }

    /// How many more topics may be named or matched. `None` past the limit.
    pub fn room_for_topics(&self) -> Option<usize> {
        SUBSCRIBED_TOPICS_MAX.checked_sub(self.names + self.matches)
    }

    /// How many have a pattern.
    pub fn patterns(&self) -> usize {
        self.patterns
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.matches * NAME_BYTES
    }

    /// Every topic that is named or matched, perhaps more than once.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.distinct.iter().flat_map(|(subscription, shared)| {
            let matched = shared.pattern.iter().flat_map(|pattern| &pattern.matched);
            let named = subscription.names.iter().map(StrBytes::as_str);
            named.chain(matched.map(|name| name.as_str()))
        })
    }

    /// Tries the patterns on new topics.
    pub fn catch_up(&mut self, topics: &dyn Topics, room_bytes: usize) -> Progress {
        let matches = self
            .room_for_topics()
            .unwrap_or(0)
            .min(room_bytes / NAME_BYTES);
        let mut budget = Budget {
            steps: MATCHING_BUDGET,
            matches,
        };
        let patterns = self
            .distinct
            .values_mut()
            .filter_map(|it| it.pattern.as_mut());
        let stopped = patterns
            .map(|pattern| pattern.catch_up(topics, &mut budget))
            .find(|progress| *progress != Progress::Current);
        self.matches += matches - budget.matches;
        stopped.unwrap_or(Progress::Current)
    }

    /// `None` while the patterns have more topics to try than one event has time for. Of their
    /// matches, only those count that `is_visible`.
    pub fn resolve(
        &mut self,
        topics: &dyn Topics,
        room_bytes: usize,
        is_visible: impl Fn(&Topic) -> bool,
    ) -> Option<Resolved> {
        let progress = self.catch_up(topics, room_bytes);
        if progress == Progress::OutOfTime {
            return None;
        }
        let mut resolved = Resolved {
            numbers: BTreeMap::new(),
            topics: BTreeMap::new(),
            is_whole: progress == Progress::Current,
        };
        for (number, (subscription, shared)) in self.distinct.iter_mut().enumerate() {
            resolved.numbers.insert(Rc::as_ptr(subscription), number);
            for name in &subscription.names {
                resolved.note(number, topics.named(name));
            }
            if let Some(pattern) = &mut shared.pattern {
                let before = pattern.matched.len();
                pattern.matched.retain(|name| {
                    let topic = topics.named(name);
                    let exists = topic.is_some();
                    resolved.note(number, topic.filter(|topic| is_visible(topic)));
                    exists
                });
                self.matches -= before - pattern.matched.len();
            }
        }
        Some(resolved)
    }
}

impl Resolved {
    fn note(&mut self, number: usize, topic: Option<Arc<Topic>>) {
        let Some(topic) = topic else { return };
        let subscribed = self.topics.entry(topic.id).or_insert(Subscribed {
            partitions: topic.partitions.len() as i32,
            subscriptions: Vec::new(),
        });
        if subscribed.subscriptions.last() != Some(&number) {
            subscribed.subscriptions.push(number);
        }
    }

    /// For a copy that [`Subscriptions::add`] returned.
    pub fn number_of(&self, subscription: &Rc<Subscription>) -> usize {
        self.numbers[&Rc::as_ptr(subscription)]
    }
}
