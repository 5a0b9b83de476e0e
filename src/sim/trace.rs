//! Prints a run's log, the brokers' lines included, with the simulated time and thread of each.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::fmt::format::Writer;

thread_local! {
    static RUNNING: Cell<(Duration, Actor)> = const { Cell::new((Duration::ZERO, Actor::World)) };
}

#[derive(Clone, Copy)]
pub enum Actor {
    World,
    Thread { host: usize, index: usize },
}

/// Says whose the following lines are.
pub fn enter(time: Duration, actor: Actor) {
    RUNNING.set((time, actor));
}

pub fn printed<T>(run: impl FnOnce() -> T) -> T {
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_timer(write_prefix as fn(&mut Writer<'_>) -> fmt::Result)
        .with_target(false)
        .with_test_writer();
    tracing::subscriber::with_default(subscriber.finish(), run)
}

fn write_prefix(out: &mut Writer<'_>) -> fmt::Result {
    let (time, actor) = RUNNING.get();
    let name = match actor {
        Actor::World => "--".to_owned(),
        Actor::Thread { host: 0, .. } => "client".to_owned(),
        Actor::Thread { host, index: 0 } => format!("broker {host}"),
        Actor::Thread { host, index } => format!("broker {host}/{}", index - 1),
    };
    write!(out, "{:10.6} {name:10}", time.as_secs_f64())
}
