//! A log's start offset, and what it tells and hears of the other replicas' old ends.

use std::rc::{Rc, Weak};

use super::Log;
use super::upkeep::{Chore, ChoreError};
use crate::protocol::FloorOrder;
use crate::replica::Floor;

impl Log {
    pub fn floor(&self) -> Floor {
        self.state.borrow().floor
    }

    /// Hides the records below `offset`, which are committed, at once. [`Floor::report`] says when
    /// that is on the disk.
    pub fn delete_below(self: &Rc<Self>, offset: i64) {
        if offset > self.floor().report().deleted_below {
            self.change_floor(|floor| floor.delete_below(offset));
            self.announce();
            self.request(Chore::Start);
            self.request(Chore::Retention);
        }
    }

    /// See [`Floor::allow_purge`].
    pub fn allow_purge(&self, offset: i64) {
        self.change_floor(|floor| floor.allow_purge(offset));
    }

    /// For a follower.
    pub fn follow_floor(self: &Rc<Self>, order: FloorOrder) {
        self.delete_below(order.deleted_below.min(self.log_end().offset));
        if order.replaced_below > self.floor().replaced_below().max(self.log_end().offset) {
            // What it is about to copy has been compacted, which a start could not tell.
            self.request(Chore::Checkpoint);
        }
        self.change_floor(|floor| {
            floor.replace_below(order.replaced_below);
            floor.allow_purge(order.purge);
            floor.want_clean(order.wanted);
        });
    }

    /// For a new leader. After an unclean election, records that it has yet to copy never come.
    pub fn stop_following_floor(self: &Rc<Self>) {
        let end = self.log_end().offset;
        if self.floor().replaced_below() > end {
            self.state_of(|state| state.floor.truncate(end));
            self.request(Chore::Checkpoint);
        }
    }

    pub(super) fn change_floor(&self, change: impl FnOnce(&mut Floor)) {
        let before = self.floor();
        change(&mut self.state.borrow_mut().floor);
        if self.floor() != before
            && let Some(observer) = self.observer.borrow().as_ref().and_then(Weak::upgrade)
        {
            observer.on_floor_changed();
        }
    }

    pub(super) async fn store_start(self: &Rc<Self>) -> Result<(), ChoreError> {
        let offset = self.floor().deleted_below();
        self.checkpoint().await?;
        self.sync_dir(&self.spec.dir).await?;
        self.change_floor(|floor| floor.on_deletion_durable(offset));
        Ok(())
    }
}
