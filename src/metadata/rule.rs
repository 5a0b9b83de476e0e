//! Safety rules that a test can take out, to show that the simulator notices the loss.

#[cfg(test)]
use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A follower truncates by comparing leader epochs, never to its own high watermark.
    TruncateByEpoch,
    /// Writes that await their commit fail as soon as the replica stops leading.
    FailWaitersOnRoleChange,
    /// The high watermark waits for the stored and the proposed ISR together.
    WaitForProposedIsr,
    /// A follower joins the ISR only in the broker epoch in which it caught up.
    CheckBrokerEpochs,
    /// The ISR may empty, and a replica that stopped uncleanly is not trusted to lead.
    EligibleLeaders,
    /// A tombstone stays until every replica has compacted past it, and one that has not starts anew.
    KeepTombstonesForReplicas,
    /// A truncation that takes a marker opens its transaction again.
    UndoTruncatedMarkers,
    /// A marker voids the verifications of its producer that are under way.
    CancelVerifications,
}

#[cfg(not(test))]
impl Rule {
    pub const fn holds(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    static TAKEN_OUT: Cell<Option<Rule>> = const { Cell::new(None) };
}

#[cfg(test)]
impl Rule {
    pub fn holds(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }

    /// On this thread, until the result is dropped.
    #[must_use]
    pub fn take_out(self) -> impl Drop {
        struct PutBack(Option<Rule>);
        impl Drop for PutBack {
            fn drop(&mut self) {
                TAKEN_OUT.set(self.0);
            }
        }
        PutBack(TAKEN_OUT.replace(Some(self)))
    }
}
