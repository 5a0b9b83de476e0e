//! How a partition wakes the fetches that have read it, on whichever shard they are.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::io::{ShardId, Signal};
use crate::shard::Shard;

/// Names one slot of one fetch set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Watch {
    pub shard: ShardId,
    pub set: u64,
    pub slot: u32,
}

impl Watch {
    pub fn fire(self, here: &Shard) {
        if self.shard == here.mesh.here() {
            here.watchers.wake(self);
        } else {
            here.mesh.tell(self.shard, move |shard: Rc<Shard>| {
                shard.watchers.wake(self)
            });
        }
    }
}

/// The slots of a set whose watches have fired.
#[derive(Default)]
pub struct Woken {
    pub slots: RefCell<Vec<u32>>,
    pub signal: Signal,
}

/// A shard's fetch sets. Their ids are never reused, so a late watch finds nothing.
#[derive(Default)]
pub struct Watchers {
    sets: RefCell<FxHashMap<u64, Rc<Woken>>>,
    next_id: Cell<u64>,
}

impl Watchers {
    pub fn register(&self) -> (u64, Rc<Woken>) {
        let (id, woken) = (
            self.next_id.replace(self.next_id.get() + 1),
            Rc::<Woken>::default(),
        );
        self.sets.borrow_mut().insert(id, woken.clone());
        (id, woken)
    }

    pub fn unregister(&self, id: u64) {
        self.sets.borrow_mut().remove(&id);
    }

    fn wake(&self, watch: Watch) {
        if let Some(woken) = self.sets.borrow().get(&watch.set) {
            woken.slots.borrow_mut().push(watch.slot);
            woken.signal.notify();
        }
    }
}
