//! One run: the machines and their clients, stepped one event or one thread's turn at a time.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::check::{Checker, Invariant, Violation};
use super::clients::Clients;
use super::machine::{CLIENT_HOST, Disk, Ensemble, Host, Network, Process};
use super::profile::Profile;
use super::server::Server;
use super::trace::{self, Actor};
use super::world::{Weather, World};
use crate::cluster::OpenError;

/// For whatever must happen by itself, such as recovering once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(60);
/// Far more than any run takes, unless some task spins.
const STEPS_MAX: u64 = 3_000_000;
const RESTART_PAUSE: Duration = Duration::from_millis(300);

pub type Verdict = Result<(), Violation>;

pub struct Sim {
    pub profile: Profile,
    pub world: Rc<World>,
    pub network: Rc<Network>,
    pub ensemble: Rc<Ensemble>,
    pub servers: Vec<Server>,
    pub clients: Rc<Clients>,
    pub checker: Checker,
    /// When the last of the faults so far ends.
    pub calm_at: Duration,
    client_process: Option<Process>,
    steps: u64,
}

impl Sim {
    pub fn new(seed: u64, profile: Profile) -> Sim {
        trace::enter(Duration::ZERO, Actor::World);
        tracing::info!("seed {seed}: {profile:?}");
        let mut weather = profile.weather;
        if profile.is_single_node {
            weather.lost_replies = 0;
        }
        let world = World::new(seed, weather);
        let network = Network::new(world.clone(), profile.window_bytes);
        let ensemble = Ensemble::start(&world, &network, profile.store_timeout);
        let disk = Rc::new(RefCell::new(Disk::formatted(&[])));
        let process = Process::new((&world, &network), CLIENT_HOST, disk, 1);
        let io = process.threads[0].io();
        let server = |host| Server::new(&world, &profile, host);
        Sim {
            servers: (1..=profile.brokers).map(server).collect(),
            clients: Clients::start(io.clone(), world.clone(), &profile),
            checker: Checker::new(world.clone(), ensemble.clone()),
            calm_at: Duration::ZERO,
            client_process: Some(process),
            steps: 0,
            profile,
            world,
            network,
            ensemble,
        }
    }

    pub fn server(&mut self, host: Host) -> &mut Server {
        &mut self.servers[host - 1]
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.servers.iter().map(|server| server.host).collect()
    }

    pub fn run_for(&mut self, duration: Duration) -> Verdict {
        self.run_at_most(duration, |_| false).map(drop)
    }

    /// False if the time ran out first.
    pub fn run_at_most(
        &mut self,
        duration: Duration,
        mut is_reached: impl FnMut(&Sim) -> bool,
    ) -> Result<bool, Violation> {
        let limit = self.world.now() + duration;
        while !is_reached(self) {
            let has_stepped = self.step(limit);
            self.world.verdict()?;
            if !has_stepped {
                self.world.advance_to(limit);
                trace::enter(limit, Actor::World);
                return Ok(false);
            }
        }
        trace::enter(self.world.now(), Actor::World);
        Ok(true)
    }

    pub fn run_until(&mut self, what: &str, is_reached: impl FnMut(&Sim) -> bool) -> Verdict {
        if !self.run_at_most(PATIENCE, is_reached)? {
            let detail = format!("waited in vain until {what}");
            self.world.fail(Invariant::Progress, detail);
        }
        self.world.verdict()
    }

    /// Lets the faults end, and then demands that everything comes to rest.
    pub fn settle(&mut self) -> Verdict {
        self.run_for(self.calm_at.saturating_sub(self.world.now()))?;
        tracing::info!("the faults have stopped");
        self.world.weather.update(|weather| Weather {
            stalls: 0,
            lost_replies: 0,
            ..weather
        });
        self.clients.wind_down();
        let deadline = self.world.now() + PATIENCE;
        loop {
            let lack = self.unsettled().map(|lack| (Invariant::Progress, lack));
            let hanging = || Some((Invariant::NoHangingTransaction, self.checker.hanging()?));
            let Some((invariant, lack)) = lack.or_else(hanging) else {
                break;
            };
            if self.world.now() > deadline {
                self.world.fail(invariant, lack);
            }
            self.run_for(Duration::from_millis(50))?;
        }
        self.checker.read_all_again(&self.servers);
        // A log cannot be read while a compacted segment is being renamed.
        self.run_at_most(Duration::from_secs(1), |sim| sim.unsettled().is_none())?;
        if let Some(lack) = self.unsettled() {
            self.world.fail(Invariant::ReplicasAgree, lack);
        }
        self.world.verdict()
    }

    fn unsettled(&self) -> Option<String> {
        let of_brokers = self.checker.unsettled(&self.servers);
        of_brokers.or_else(|| self.clients.unsettled())
    }

    /// False if nothing is due by `limit`.
    fn step(&mut self, limit: Duration) -> bool {
        self.steps += 1;
        if self.steps == STEPS_MAX {
            let detail = format!("{STEPS_MAX} steps took only {:?}", self.world.now());
            self.world.fail(Invariant::Progress, detail);
        }
        let clients = self.client_process.as_mut().and_then(Process::next_turn);
        let mut next = clients.map(|(time, thread)| (time, CLIENT_HOST, thread));
        for server in &mut self.servers {
            let turn = match &mut server.running {
                Some(running) => running.process.next_turn(),
                None => Some((server.starts_at, 0)),
            };
            let turn = turn.map(|(time, thread)| (time, server.host, thread));
            next = next.into_iter().chain(turn).min();
        }
        let next = next.filter(|(time, ..)| *time <= limit);
        if !self.world.run_event_by(next.map_or(limit, |next| next.0)) {
            let Some((time, host, thread)) = next else {
                return false;
            };
            self.world.advance_to(time);
            self.turn(host, thread);
        }
        for history in self.checker.follow_store(&self.clients) {
            self.clients.serve(history);
        }
        self.checker.check_holders(&mut self.servers);
        true
    }

    fn turn(&mut self, host: Host, thread: usize) {
        if host == CLIENT_HOST {
            return self.client_process.as_mut().unwrap().threads[thread].turn();
        }
        let server = &mut self.servers[host - 1];
        let Some(running) = &mut server.running else {
            trace::enter(self.world.now(), Actor::World);
            return server.start((&self.world, &self.network), &self.ensemble, &self.profile);
        };
        running.process.threads[thread].turn();
        if let Some(shard) = thread.checked_sub(1) {
            return self.checker.inspect(host, running, shard);
        }
        match running.take_exit() {
            None => {}
            Some(Ok(())) => {
                server.is_synced = true;
                let downtime = server.downtime;
                self.kill(host, downtime);
            }
            // The store was out of reach, or still had the registration of a replaced disk.
            Some(Err(error)) if error.is::<OpenError>() => {
                tracing::warn!("cannot start: {error:#}");
                self.kill(host, RESTART_PAUSE);
            }
            Some(Err(error)) => {
                let detail = format!("broker {host}: {error:#}");
                self.world.fail(Invariant::StartsAndStops, detail);
            }
        }
    }

    /// Ends the broker's process, if it has one. The next starts after `downtime`.
    pub fn kill(&mut self, host: Host, downtime: Duration) {
        self.checker.forget(host);
        self.server(host).starts_at = self.world.now() + downtime;
        let running = self.server(host).running.take();
        if running.is_some_and(|running| !running.kill()) {
            let detail = format!("a cycle of references outlives broker {host}");
            self.world.fail(Invariant::Freed, detail);
        }
        if self.profile.is_single_node {
            self.ensemble.expire_sessions_of(host);
        }
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        // After a panic, the tasks' state may be such that dropping them panics again.
        if std::thread::panicking() {
            return std::mem::forget((self.servers.split_off(0), self.client_process.take()));
        }
        for host in self.hosts() {
            self.kill(host, Duration::ZERO);
        }
        self.client_process.take().map(Process::kill);
        self.world.end();
    }
}
