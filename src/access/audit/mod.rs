//! The audit log: one line for each login, refusal and change. Any thread may add to it, and none
//! waits. Each kind of event has a queue of its own, so a flood of one never costs another a line.

mod lane;
mod writer;

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::thread::Thread;

use super::Caller;
use crate::metadata::{Operation, ResourceType};
pub use lane::Count;
use lane::Lane;
pub use writer::Writer;

/// Longer text is cut short. An ACL's name and principal fit.
const TEXT_BYTES_MAX: usize = 2048;

static CHANGES: Lane = Lane::new("change", 64 << 20, usize::MAX);
static LOGINS: Lane = Lane::new("login", 8 << 20, 2000);
/// With failed logins: what anyone who reaches a port can cause.
static REFUSALS: Lane = Lane::new("refusal", 1 << 20, 100);
static LANES: [&Lane; 3] = [&CHANGES, &LOGINS, &REFUSALS];

/// Nothing is kept in a process that has started no writer.
static WRITER: OnceLock<Thread> = OnceLock::new();

/// Empty text is left out of its line.
#[derive(Default)]
struct Event {
    time: jiff::Timestamp,
    kind: &'static str,
    principal: String,
    address: String,
    listener: String,
    action: String,
    resource: String,
    detail: String,
    outcome: String,
}

impl Event {
    fn new(kind: &'static str, address: SocketAddr, listener: &str, action: &str) -> Event {
        Event {
            time: jiff::Timestamp::now(),
            kind,
            address: address.to_string(),
            listener: shortened(listener),
            action: shortened(action),
            ..Event::default()
        }
    }

    fn of(kind: &'static str, caller: &Caller, action: &str) -> Event {
        Event {
            principal: shortened(caller.principal.as_str()),
            ..Event::new(kind, caller.address, &caller.listener, action)
        }
    }

    fn fields(&self) -> [(&'static str, &str); 8] {
        [
            ("event", self.kind),
            ("principal", &self.principal),
            ("address", &self.address),
            ("listener", &self.listener),
            ("action", &self.action),
            ("resource", &self.resource),
            ("detail", &self.detail),
            ("outcome", &self.outcome),
        ]
    }

    fn bytes(&self) -> usize {
        let texts = self.fields().map(|(_, text)| text.len());
        size_of::<Event>() + texts.iter().sum::<usize>()
    }
}

fn shortened(text: &str) -> String {
    if text.len() <= TEXT_BYTES_MAX {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(TEXT_BYTES_MAX)])
}

fn record(lane: &Lane, event: impl FnOnce() -> Event) {
    if let Some(writer) = WRITER.get() {
        lane.offer(event);
        writer.unpark();
    }
}

pub fn login(caller: &Caller, mechanism: &str) {
    record(&LOGINS, || Event::of("login", caller, mechanism));
}

/// `user` is who the client said it was. `reason` must hold no secret.
pub fn failed_login(
    address: SocketAddr,
    listener: &str,
    mechanism: &str,
    user: Option<&str>,
    reason: &dyn Display,
) {
    record(&REFUSALS, || Event {
        principal: user.map_or_else(String::new, |user| format!("User:{}", shortened(user))),
        detail: shortened(&reason.to_string()),
        ..Event::new("failed_login", address, listener, mechanism)
    });
}

pub fn refusal(caller: &Caller, action: &str, needed: Operation, kind: ResourceType, name: &str) {
    record(&REFUSALS, || Event {
        resource: format!("{kind}:{}", shortened(name)),
        detail: format!("needs {needed}"),
        ..Event::of("refusal", caller, action)
    });
}

/// `detail` must hold no secret.
pub fn change(caller: &Caller, action: &str, resource: &str, detail: &str, outcome: &str) {
    record(&CHANGES, || Event {
        resource: shortened(resource),
        detail: shortened(detail),
        outcome: shortened(outcome),
        ..Event::of("change", caller, action)
    });
}

/// Since the process started.
pub fn counts() -> [Count; 3] {
    LANES.map(Lane::count)
}
