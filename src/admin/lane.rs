//! Bounds what one kind of request may take: the work under way, and the answers not yet sent.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;

use super::failure::Failure;

pub struct Lane {
    places: Arc<Semaphore>,
    unsent_bytes: Arc<Semaphore>,
}

struct Unsent {
    body: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Lane {
    pub fn new(places: usize, unsent_bytes: usize) -> Lane {
        Lane {
            places: Semaphore::new(places).into(),
            unsent_bytes: Semaphore::new(unsent_bytes).into(),
        }
    }

    /// The work keeps its place until it ends, so a client cannot start more by hanging up.
    pub async fn run<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> T {
        let place = self.places.clone().acquire_owned().await;
        let work = spawn_local(async move { (work.await, place).0 });
        work.await.expect("the work neither panics nor is aborted")
    }

    /// The body takes up room until its client has read it, or has gone.
    pub fn hold(&self, text: String) -> Result<Bytes, Failure> {
        let size = u32::try_from(text.len()).unwrap_or(u32::MAX);
        let room = self.unsent_bytes.clone().try_acquire_many_owned(size);
        let full =
            |_| Failure::unavailable("Too many answers wait for their clients to read them.");
        Ok(Bytes::from_owner(Unsent {
            _room: room.map_err(full)?,
            body: text.into(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_takes_up_room_until_the_last_of_it_is_sent() {
        let lane = Lane::new(1, 10);
        let hold = |size| lane.hold("x".repeat(size));
        let rest = hold(6).unwrap().slice(5..);
        assert!(hold(5).is_err() && hold(4).is_ok());
        drop(rest);
        assert_eq!(hold(10).unwrap().len(), 10);
    }
}
