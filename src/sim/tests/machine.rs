//! The fakes must be as harsh as what they stand for, or the seeds prove little.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::io::{Io, OpenMode, buffer::Chunk};
use crate::sim::machine::{Disk, Ensemble, Network, Process};
use crate::sim::world::{Weather, World};
use crate::store::{Store, contract};

/// Runs `task` in a process of its own, which is then killed.
fn run(disk: &Rc<RefCell<Disk>>, task: impl AsyncFnOnce(Io, Rc<dyn Store>) + 'static) {
    let world = World::new(0, Weather::default());
    let network = Network::new(world.clone(), 1 << 20);
    let ensemble = Ensemble::start(&world, &network, Duration::from_secs(1));
    let mut process = Process::new((&world, &network), 1, disk.clone(), 1);
    let (io, store) = (process.threads[0].io().clone(), ensemble.connect(&process));
    let is_done = Rc::new(Cell::new(false));
    let report = is_done.clone();
    process.threads[0].io().spawn(async move {
        task(io, store).await;
        report.set(true);
    });
    while !is_done.get() {
        assert!(world.now() < Duration::from_secs(600), "the task hangs");
        let turn = process.next_turn().map_or(Duration::MAX, |turn| turn.0);
        if !world.run_event_by(turn) {
            world.advance_to(turn);
            process.threads[0].turn();
        }
    }
    assert!(process.kill());
    world.end();
}

fn new_disk() -> Rc<RefCell<Disk>> {
    Rc::new(RefCell::new(Disk::formatted(&[])))
}

#[test]
fn the_store_keeps_the_contract() {
    run(&new_disk(), async |_, store| {
        contract::check(1, &*store).await
    });
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_tears_the_rest() {
    let outcomes = Rc::new(RefCell::new(BTreeSet::new()));
    for seed in 0..40 {
        let disk = new_disk();
        run(&disk, async |io, _| {
            let file = io.write_file(Path::new("/a"), vec![0; 1536].into());
            let file = file.await.unwrap();
            let mapping = io.driver().map(&file, 1536, Default::default()).unwrap();
            let mut chunk = Chunk::split(mapping, std::iter::once(0..1536)).remove(0);
            chunk.append(&[&[1; 512]]);
            io.sync(file).await.unwrap();
            io.sync_dir(Path::new("/")).await.unwrap();
            chunk.append(&[&[2; 512], &[3; 512]]);
            io.open(Path::new("/b"), OpenMode::Create).await.unwrap();
        });
        disk.borrow_mut().write_back(&mut Rng::with_seed(seed), 50);
        disk.borrow_mut().lose_power();
        let outcomes = outcomes.clone();
        run(&disk, async move |io, _| {
            let bytes = io.read_file(Path::new("/a"), 1536).await.unwrap();
            let has_b = io.open(Path::new("/b"), OpenMode::Existing).await.is_ok();
            let outcome = (bytes[0], bytes[512], bytes[1024], has_b);
            outcomes.borrow_mut().insert(outcome);
        });
    }
    assert!(outcomes.borrow().iter().all(|outcome| outcome.0 == 1));
    assert_eq!(outcomes.borrow().len(), 8, "every mix of old and new");
}
