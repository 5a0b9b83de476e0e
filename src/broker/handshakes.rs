//! The TLS handshakes of one shard's clients, bounded in number and time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures::future::{AbortHandle, abortable};

use crate::config::NameRules;
use crate::io::{Burden, Handle, Io};
use crate::net::{self, Socket};
use crate::tls::{self, Keys};

/// One more ends the oldest, so that clients who stay silent keep nobody out.
const HANDSHAKES_MAX: usize = 2048;
/// Unless `socket.request.max.ms` is less.
const TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Handshakes {
    under_way: RefCell<BTreeMap<u64, AbortHandle>>,
    started: Cell<u64>,
}

impl Handshakes {
    /// Also gives the client's name, if it has a certificate and there are rules.
    /// Errors are as for [`net::shake_hands`].
    pub async fn run(
        &self,
        io: &Io,
        handle: Handle,
        (keys, rules): (&Keys, Option<&NameRules>),
        request_time_max: Duration,
    ) -> io::Result<(Socket, Option<String>)> {
        let (shaking, abort) = abortable(async {
            let shaken = net::shake_hands(io, handle, keys.accept()?, Burden::Computes);
            let (socket, certificate) = shaken.await?;
            let Some((certificate, rules)) = certificate.zip(rules.cloned()) else {
                return Ok((socket, None));
            };

            let name = io.compute(move || tls::client_name(&rules, &certificate));
            Ok((socket, Some(name.await?)))
        });
        let serial = self.enter(abort);
        let time_max = TIME_MAX.min(request_time_max);
        let outcome = io.within(io.now() + time_max, shaking).await;
        self.under_way.borrow_mut().remove(&serial);
        let reason = match outcome {
            Some(Ok(finished)) => return finished,
            Some(Err(_)) => format!("{HANDSHAKES_MAX} newer handshakes are under way"),
            None => format!("the handshake took more than {time_max:?}"),
        };
        Err(io::Error::new(ErrorKind::InvalidData, reason))
    }

    fn enter(&self, abort: AbortHandle) -> u64 {
        let serial = self.started.replace(self.started.get() + 1);
        let mut under_way = self.under_way.borrow_mut();
        under_way.insert(serial, abort);
        if under_way.len() > HANDSHAKES_MAX {
            under_way.pop_first().inspect(|(_, oldest)| oldest.abort());
        }
        serial
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_handshake_too_many_ends_the_oldest() {
        let handshakes = Handshakes::default();
        let all: Vec<_> = (0..=HANDSHAKES_MAX)
            .map(|_| AbortHandle::new_pair().0)
            .collect();
        all.iter()
            .for_each(|abort| _ = handshakes.enter(abort.clone()));
        assert!(all[0].is_aborted() && !all[1..].iter().any(AbortHandle::is_aborted));
    }
}
