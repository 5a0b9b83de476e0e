//! What is done to a running cluster. Each fault ends by itself, and no more data is destroyed
//! than the brokers promise to survive.

use std::rc::Rc;
use std::time::Duration;

use super::clients::Clients;
use super::machine::{CLIENT_HOST, Host, STORE_HOST};
use super::run::{Sim, Verdict};
use crate::metadata::BrokerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    Restart,
    Pause,
    PowerCut,
    /// Of every broker at once.
    Blackout,
    EmptyDisk,
    WriteBack,
    CutOneWay,
    Isolate,
    SlowLink,
    ResetConnection,
    HoldConnection,
    StoreOutage,
    ExpireSession,
    Reassign,
    ElectLeaders,
    RecreateTopic,
    AddPartition,
    DeleteRecords,
}

impl Fault {
    pub const ALL: [Fault; 19] = [
        Fault::Crash,
        Fault::Restart,
        Fault::Pause,
        Fault::PowerCut,
        Fault::Blackout,
        Fault::EmptyDisk,
        Fault::WriteBack,
        Fault::CutOneWay,
        Fault::Isolate,
        Fault::SlowLink,
        Fault::ResetConnection,
        Fault::HoldConnection,
        Fault::StoreOutage,
        Fault::ExpireSession,
        Fault::Reassign,
        Fault::ElectLeaders,
        Fault::RecreateTopic,
        Fault::AddPartition,
        Fault::DeleteRecords,
    ];
}

impl Sim {
    /// Injects the profile's faults.
    pub fn wreak_havoc(&mut self) -> Verdict {
        if self.world.chance(900) {
            let limit = Duration::from_secs(3);
            self.run_at_most(limit, |sim| sim.checker.committed_batches() > 2)?;
        }
        for _ in 0..self.profile.fault_count {
            self.await_moment()?;
            self.inject(self.world.pick(&self.profile.faults).unwrap());
        }
        Ok(())
    }

    /// The narrow windows are around a write, and just after the metadata has changed.
    fn await_moment(&mut self) -> Verdict {
        let (writes, appends) = (self.ensemble.writes(), self.checker.appends());
        let (pause, moment) = (self.world.millis(0..800), self.world.rng().u8(..4));
        self.run_at_most(pause, |sim| match moment {
            0 => sim.ensemble.writes() > writes,
            1 => sim.checker.appends() > appends,
            _ => false,
        })?;
        let after_us = 1 << self.world.rng().u8(4..14);
        self.run_for(Duration::from_micros(after_us))
    }

    fn victim(&self) -> Host {
        let leaders = self.checker.stored().partitions();
        let leaders: Vec<_> = leaders.filter_map(|(_, state)| state.leader).collect();
        let choice = self.world.rng().u8(..5);
        let chosen = match choice {
            0 | 1 => self.world.pick(&leaders).map(|id| id.0 as Host),
            2 => self.controller(),
            _ => None,
        };
        chosen.or_else(|| self.world.pick(&self.hosts())).unwrap()
    }

    /// As some running broker sees it.
    pub fn controller(&self) -> Option<Host> {
        let running = self.servers.iter().flat_map(|server| &server.running);
        let mut known = running.filter_map(|running| running.shard(0)?.members().controller);
        known.next().map(|id| id.0 as Host)
    }

    /// Often so short that nobody notices, and often longer than every timeout.
    fn duration(&self) -> Duration {
        let limit_ms = self.world.pick(&[20, 400, 2500, 2500]).unwrap();
        self.world.millis(0..limit_ms)
    }

    fn inject(&mut self, fault: Fault) {
        let (world, host, duration) = (self.world.clone(), self.victim(), self.duration());
        let has_remote_store = !self.profile.is_single_node;
        let mut others = self.hosts();
        others.retain(|other| *other != host);
        let brokers = others.clone();
        others.push(CLIENT_HOST);
        others.extend(has_remote_store.then_some(STORE_HOST));
        let other = world.pick(&others).unwrap();
        let (from, to) = world.pick(&[(host, other), (other, host)]).unwrap();
        self.calm_at = self.calm_at.max(world.now() + duration);
        match fault {
            Fault::Crash => self.crash(host, duration),
            Fault::Restart => self.restart(host, duration),
            Fault::Pause => self.pause(host, duration),
            Fault::PowerCut if self.survives_power_cut(host) => self.cut_power(host, duration),
            Fault::Blackout if self.profile.flushes_every_message => {
                for host in self.hosts() {
                    let share = world.rng().f32();
                    self.cut_power(host, duration.mul_f32(share));
                }
            }
            Fault::EmptyDisk if self.may_damage(host) => self.empty_disk(host, duration),
            Fault::PowerCut | Fault::Blackout | Fault::EmptyDisk => self.crash(host, duration),
            Fault::WriteBack => self.write_back(host),
            Fault::CutOneWay => self.cut(from, to, duration),
            Fault::Isolate => {
                let from = world.pick(&[brokers, others]).unwrap();
                self.isolate(host, &from, duration);
            }
            Fault::SlowLink => {
                let (network, delay) = (self.network.clone(), world.millis(10..600));
                tracing::warn!("FAULT {from} to {to} takes {delay:?} for {duration:?}");
                network.slow_down(from, to, delay);
                world.after(duration, move || {
                    network.slow_down(from, to, Duration::ZERO)
                });
            }
            Fault::ResetConnection | Fault::HoldConnection => {
                for _ in 0..3 {
                    let Some((socket, from, to)) = self.network.pick_end() else {
                        return;
                    };
                    tracing::warn!("FAULT {fault:?} from {from} to {to}, {duration:?}");
                    match fault {
                        Fault::ResetConnection => self.network.reset(socket),
                        _ => self.network.hold(socket, duration),
                    }
                }
            }
            Fault::StoreOutage if has_remote_store => self.stop_store(duration),
            Fault::ExpireSession if has_remote_store => {
                tracing::warn!("FAULT the session of broker {host} expires");
                self.ensemble.expire_sessions_of(host);
            }
            Fault::StoreOutage | Fault::ExpireSession => {}
            Fault::Reassign => self.reassign_any(),
            Fault::DeleteRecords => {
                let ids: Vec<_> = self.checker.stored().partitions().map(|it| it.0).collect();
                let history = world.pick(&ids).map(|id| self.checker.history(id));
                if let Some(history) = history.filter(|it| !Clients::is_left_alone(&it.topic)) {
                    let offset = history.end_offset() - world.pick(&[0, 1, 5, 20]).unwrap();
                    self.clients.delete_records(history, offset.max(0));
                }
            }
            Fault::ElectLeaders => self.clients.elect_preferred_leaders(),
            Fault::RecreateTopic | Fault::AddPartition => {
                let topics = self.checker.stored().topics().cloned();
                let topics: Vec<_> = topics
                    .filter(|it| !Clients::is_left_alone(&it.name))
                    .collect();
                match (world.pick(&topics), fault) {
                    (Some(topic), Fault::RecreateTopic) if self.clients.may_delete(&topic.name) => {
                        self.clients.recreate(&topic)
                    }
                    (Some(topic), _) if topic.partitions.len() < 3 => self.clients.grow(&topic),
                    _ => {}
                }
            }
        }
    }

    fn reassign_any(&self) {
        let stored = self.checker.stored();
        let ids: Vec<_> = stored.partitions().map(|(id, _)| id).collect();
        let Some(id) = self.world.pick(&ids) else {
            return;
        };
        let mut target: Vec<_> = (1..=self.profile.brokers as i32).map(BrokerId).collect();
        self.world.rng().shuffle(&mut target);
        // With fewer replicas than min.insync.replicas, the promise would be a smaller one.
        let sizes = self.profile.min_isr..=self.profile.replication_factor();
        target.truncate(self.world.rng().usize(sizes));
        let cancels = stored.partition(id).unwrap().is_reassigning() && self.world.chance(500);
        let topic = stored.topic(id.topic).unwrap();
        (self.clients).reassign(topic, id.index, (!cancels).then_some(target));
    }

    /// A record is on `min.insync.replicas` brokers, so one fewer may be without their copies.
    fn may_damage(&self, host: Host) -> bool {
        let others = self.servers.iter().filter(|server| server.host != host);
        others.filter(|server| server.is_damaged).count() + 1 < self.profile.min_isr
    }

    fn survives_power_cut(&mut self, host: Host) -> bool {
        self.profile.flushes_every_message || self.server(host).is_synced || self.may_damage(host)
    }

    pub fn crash(&mut self, host: Host, downtime: Duration) {
        tracing::warn!("FAULT broker {host} is killed, for {downtime:?}");
        self.kill(host, downtime);
    }

    pub fn restart(&mut self, host: Host, downtime: Duration) {
        tracing::warn!("FAULT broker {host} is asked to stop, for {downtime:?}");
        let server = self.server(host);
        server.downtime = downtime;
        if let Some(running) = &mut server.running {
            running.ask_to_stop();
        }
    }

    pub fn pause(&mut self, host: Host, duration: Duration) {
        tracing::warn!("FAULT broker {host} is paused for {duration:?}");
        if let Some(running) = &self.servers[host - 1].running {
            running.process.kernel.is_paused.set(true);
            let kernel = Rc::downgrade(&running.process.kernel);
            self.world.after(duration, move || {
                kernel.upgrade().inspect(|it| it.is_paused.set(false));
            });
        }
    }

    fn write_back(&mut self, host: Host) {
        let percent = self.world.pick(&[0, 0, 50, 90, 100]).unwrap();
        tracing::warn!("FAULT broker {host} writes back {percent}% of what is unsynced");
        let mut disk = self.servers[host - 1].volume.disk.borrow_mut();
        disk.write_back(&mut self.world.rng(), percent);
    }

    pub fn cut_power(&mut self, host: Host, downtime: Duration) {
        self.write_back(host);
        self.drop_page_cache(host, downtime);
    }

    /// A power cut before which the kernel wrote nothing back.
    pub fn drop_page_cache(&mut self, host: Host, downtime: Duration) {
        tracing::warn!("FAULT broker {host} loses power, for {downtime:?}");
        self.network.power_off(host);
        self.kill(host, downtime);
        let is_flushed = self.profile.flushes_every_message;
        let server = self.server(host);
        server.is_damaged |= !(is_flushed || server.is_synced);
        server.volume.disk.borrow_mut().lose_power();
    }

    pub fn empty_disk(&mut self, host: Host, downtime: Duration) {
        tracing::warn!("FAULT broker {host} is killed, and has an empty disk in {downtime:?}");
        self.kill(host, downtime);
        let server = &mut self.servers[host - 1];
        server.is_damaged = true;
        server.replace_disk(&self.world);
    }

    pub fn cut(&mut self, from: Host, to: Host, duration: Duration) {
        tracing::warn!("FAULT nothing passes from {from} to {to} for {duration:?}");
        let network = self.network.clone();
        network.cut(from, to);
        self.world.after(duration, move || network.mend(from, to));
    }

    pub fn isolate(&mut self, host: Host, from: &[Host], duration: Duration) {
        for &other in from {
            self.cut(host, other, duration);
            self.cut(other, host, duration);
        }
    }

    pub fn stop_store(&mut self, duration: Duration) {
        tracing::warn!("FAULT the store is down for {duration:?}");
        let ensemble = self.ensemble.clone();
        ensemble.begin_outage();
        self.world.after(duration, move || ensemble.end_outage());
    }
}
