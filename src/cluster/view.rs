//! A broker's copy of the image, and how it differs from what the host has been given. Changes that
//! come while the host is busy are merged, so nothing queues up behind a slow host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::Update;
use crate::controller::{Image, Record};
use crate::metadata::{BrokerId, BrokerInfo, BrokerStatus, Members, Topic, TopicId};

pub(super) struct View {
    id: BrokerId,
    incarnation: Uuid,
    image: Image,
    controller: Option<BrokerId>,
    /// The topics that the host has been given.
    published: BTreeMap<TopicId, Arc<Topic>>,
    /// May differ from `published`.
    touched: BTreeSet<TopicId>,
    /// Deletions that the host is yet to be told of.
    deleted: BTreeSet<TopicId>,
    is_changed: bool,
}

impl View {
    /// The host already has the topics of `image`.
    pub fn new(id: BrokerId, incarnation: Uuid, image: Image) -> View {
        View {
            id,
            incarnation,
            published: image.topics().map(|it| (it.id, it.clone())).collect(),
            image,
            controller: None,
            touched: BTreeSet::new(),
            deleted: BTreeSet::new(),
            is_changed: false,
        }
    }

    pub fn replace(&mut self, controller: BrokerId, records: &[Record]) {
        self.controller = Some(controller);
        self.image = Image::default();
        self.touched.extend(self.published.keys());
        self.apply(records);
    }

    pub fn apply(&mut self, records: &[Record]) {
        for record in records {
            self.image.apply(record);
            match record {
                Record::ProducerIds { .. } | Record::TopicForgotten(_) => continue,
                Record::TopicDeleted(id, _) => drop(self.deleted.insert(*id)),
                _ => {}
            }
            self.touched.extend(record.topic_id());
            self.is_changed = true;
        }
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// What the host must be given to catch up.
    pub fn take_update(&mut self) -> Option<Update> {
        if !std::mem::take(&mut self.is_changed) {
            return None;
        }
        let deleted = std::mem::take(&mut self.deleted);
        let (mut topics, mut missing) = (Vec::new(), Vec::new());
        for id in std::mem::take(&mut self.touched) {
            match self.image.topic(id) {
                Some(topic) => {
                    if self.published.insert(id, topic.clone()).as_ref() != Some(topic) {
                        topics.push(topic.clone());
                    }
                }
                None => {
                    if self.published.remove(&id).is_some() && !deleted.contains(&id) {
                        missing.push(id);
                    }
                }
            }
        }
        Some(Update {
            members: members(&self.image, self.controller),
            own_epoch: self.own().map(|own| own.epoch),
            settings: self.image.settings().clone(),
            topics,
            deleted: deleted.into_iter().collect(),
            missing,
        })
    }

    /// Whether this broker can stop without leaving a partition to wait for an election.
    pub fn is_relieved(&self) -> bool {
        self.own().is_none_or(|own| {
            own.status != BrokerStatus::Live && !self.image.is_handing_over(self.id)
        })
    }

    /// The record of this run of the process.
    pub fn own(&self) -> Option<&BrokerInfo> {
        let own = self.image.brokers().get(&self.id)?;
        (own.incarnation == self.incarnation).then_some(own)
    }
}

pub(super) fn members(image: &Image, controller: Option<BrokerId>) -> Arc<Members> {
    Arc::new(Members {
        controller,
        brokers: image.brokers().clone(),
    })
}
