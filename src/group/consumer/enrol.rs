//! Lets a member in, or takes what it now says of itself, whichever protocol it speaks.
//!
//! Every check comes before the first change, so a refused request leaves no trace.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::members::Member;
use super::pattern::Pattern;
use super::{Consumer, Denial, JOIN_EPOCH};
use crate::config::GroupConfig;
use crate::group::limits::{
    CONSUMER_GROUP_BYTES_MAX, MEMBERS_MAX, PATTERNS_MAX, SUBSCRIBED_TOPICS_MAX,
};
use crate::group::record::{Current, Profile};
use crate::group::step::Step;

/// A member that has passed the checks.
pub struct Admission {
    pub(super) id: StrBytes,
    /// The member whose place it has: itself, or the last process of its instance.
    known: Option<StrBytes>,
    pub(super) profile: Profile,
    /// The group has just left the classic protocol, perhaps in the middle of a rebalance.
    pub is_upgrade: bool,
}

pub(super) fn members_max(config: &GroupConfig) -> usize {
    config.consumer.max_size.min(MEMBERS_MAX)
}

impl Consumer {
    pub(super) fn admit(
        &self,
        step: &mut Step<'_>,
        id: StrBytes,
        known: Option<StrBytes>,
        profile: Profile,
    ) -> Result<Admission, Denial> {
        let old = known.as_ref().map(|id| &*self.members[id].profile);
        if old.is_none() && self.members.len() >= members_max(step.config) {
            let most = members_max(step.config);
            return Err(full(format!("The group has its {most} members.")));
        }
        if old != Some(&profile) {
            let growth = profile.size().saturating_sub(old.map_or(0, Profile::size));
            self.need_room(step, growth + self.check_subscription(&profile)?)?;
        }
        Ok(Admission {
            id,
            known,
            profile,
            is_upgrade: false,
        })
    }

    /// Returns the memory that it would add.
    fn check_subscription(&self, profile: &Profile) -> Result<usize, Denial> {
        let (subscription, known) = (&profile.subscription, &self.members.subscriptions);
        if known.contains(subscription) {
            return Ok(0);
        }
        if subscription.names.len() > known.room_for_topics().unwrap_or(0) {
            return Err(full(format!(
                "The group's subscriptions would have over {SUBSCRIBED_TOPICS_MAX} topics in all."
            )));
        }
        if subscription.pattern.is_empty() {
            return Ok(subscription.bytes());
        }
        if known.patterns() >= PATTERNS_MAX {
            return Err(full(format!(
                "The group has its {PATTERNS_MAX} different subscriptions by pattern."
            )));
        }
        let pattern = Pattern::new(&subscription.pattern).map_err(|reason| {
            let message = format!(
                "SubscribedTopicRegex `{:.200}` is not a valid regular expression: {reason}.",
                subscription.pattern.as_str()
            );
            Denial::new(ResponseError::InvalidRegularExpression, message)
        })?;
        Ok(subscription.bytes() + pattern.bytes())
    }

    fn need_room(&self, step: &mut Step<'_>, bytes: usize) -> Result<(), Denial> {
        let fits = self.members.bytes() + bytes <= CONSUMER_GROUP_BYTES_MAX;
        if bytes == 0 || (fits && step.has_room(bytes)) {
            Ok(())
        } else {
            Err(full(
                "The coordinator has no more memory for this group.".into(),
            ))
        }
    }

    /// Returns whether the member's subscription changed.
    pub(super) fn enrol(&mut self, step: &mut Step<'_>, admission: Admission) -> bool {
        let Admission {
            id,
            known,
            profile,
            is_upgrade,
        } = admission;
        let assignor = self.assignor(step.config);
        let is_resubscribed = match &known {
            Some(known) => self.members[known].profile.subscription != profile.subscription,
            None => profile.subscription != Rc::default(),
        };
        let mut needs_target = is_upgrade || is_resubscribed;
        match known {
            Some(known) if known != id => {
                needs_target |= self.remove(&id).is_some();
                self.replace(&known, &id, profile);
            }
            Some(_) if *self.members[&id].profile == profile => {}
            Some(_) => self.members.set_profile(&id, profile),
            None => {
                let member = Member {
                    profile: profile.into(),
                    ..Member::default()
                };
                self.members.insert(&id, member);
            }
        }
        if needs_target || assignor != self.assignor(step.config) {
            self.raise_epoch();
        }
        self.renew_session(step, &id);
        self.update_target(step);
        is_resubscribed
    }

    /// A static member's new process inherits its partitions, and disturbs nobody.
    fn replace(&mut self, old_id: &StrBytes, id: &StrBytes, profile: Profile) {
        let old = &self.members[old_id];
        let current = Current {
            epoch: JOIN_EPOCH,
            previous_epoch: JOIN_EPOCH,
            ..Current::clone(&old.current)
        };
        let member = Member {
            profile: profile.into(),
            target: old.target.clone(),
            current: current.into(),
        };
        self.members.insert(id, member);
        self.remove(old_id);
    }
}

fn full(message: String) -> Denial {
    Denial::new(ResponseError::GroupMaxSizeReached, message)
}
