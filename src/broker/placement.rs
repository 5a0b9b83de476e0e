//! Chooses each partition's shard and data directory, by how many partitions each already has.
//!
//! Directories are named by their place in the node's list. Nothing of this is stored, so the
//! number of shards may change between starts.

use crate::io::ShardId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub shard: ShardId,
    pub dir: usize,
}

pub struct Placement {
    /// For each shard, the directory that is its own.
    own_dirs: Vec<Option<usize>>,
    /// For the other shards.
    shared_dirs: Vec<usize>,
    /// Those that have not failed.
    working_dirs: Vec<usize>,
    shard_loads: Vec<usize>,
    dir_loads: Vec<usize>,
}

impl Placement {
    pub fn new(
        own_dirs: Vec<Option<usize>>,
        shared_dirs: Vec<usize>,
        dir_count: usize,
    ) -> Placement {
        let working_dirs: Vec<usize> = (0..dir_count).collect();
        Placement {
            shard_loads: vec![0; own_dirs.len()],
            dir_loads: vec![0; dir_count],
            own_dirs,
            shared_dirs: match shared_dirs.is_empty() {
                true => working_dirs.clone(),
                false => shared_dirs,
            },
            working_dirs,
        }
    }

    /// Where a shard's new partitions go.
    pub fn dirs_of(&self, shard: ShardId) -> Vec<usize> {
        self.own_dirs[shard.index()].map_or_else(|| self.shared_dirs.clone(), |own| vec![own])
    }

    /// Puts nothing more in a directory that has failed, unless it is the last.
    pub fn avoid(&mut self, failed: usize) {
        if self.working_dirs == [failed] {
            return;
        }
        self.working_dirs.retain(|dir| *dir != failed);
        self.shared_dirs.retain(|dir| *dir != failed);
        if self.shared_dirs.is_empty() {
            self.shared_dirs.clone_from(&self.working_dirs);
        }
        for own in &mut self.own_dirs {
            own.take_if(|dir| *dir == failed);
        }
    }

    /// Places more of one topic's partitions beside those that are `placed`, given the directory
    /// that each is already in, if any.
    ///
    /// A topic's partitions tend to be busy together, so they are spread evenly among themselves,
    /// and the loads only decide who gets the odd ones.
    pub fn place_topic(
        &mut self,
        placed: &[Option<Place>],
        found_in: impl Iterator<Item = Option<usize>>,
    ) -> Vec<Place> {
        let (mut shard_shares, mut dir_shares) = (
            vec![0; self.shard_loads.len()],
            vec![0; self.dir_loads.len()],
        );
        for place in placed.iter().flatten() {
            shard_shares[place.shard.index()] += 1;
            dir_shares[place.dir] += 1;
        }
        let place = |found: Option<usize>| {
            // A directory stays with the shards whose own it is, or else with those that have none.
            let affinity = |shard: &ShardId| match (found, self.own_dirs[shard.index()]) {
                (None, _) => 0,
                (_, own) if own == found => 0,
                (_, own) => 1 + usize::from(own.is_some()),
            };
            let shards = ShardId::all(self.own_dirs.len());
            let shard = shards.min_by_key(|shard| {
                (
                    affinity(shard),
                    shard_shares[shard.index()],
                    self.shard_loads[shard.index()],
                )
            });
            let shard = shard.expect("there is a shard");
            let shared = self
                .shared_dirs
                .iter()
                .copied()
                .min_by_key(|dir| (dir_shares[*dir], self.dir_loads[*dir]));
            let dir = found
                .or(self.own_dirs[shard.index()])
                .or(shared)
                .expect("there is a directory");
            shard_shares[shard.index()] += 1;
            dir_shares[dir] += 1;
            self.shard_loads[shard.index()] += 1;
            self.dir_loads[dir] += 1;
            Place { shard, dir }
        };
        found_in.map(place).collect()
    }

    pub fn release(&mut self, place: Place) {
        self.shard_loads[place.shard.index()] -= 1;
        self.dir_loads[place.dir] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(placement: &mut Placement, found_in: &[Option<usize>]) -> Vec<(u16, usize)> {
        let places = placement.place_topic(&[], found_in.iter().copied());
        places
            .iter()
            .map(|place| (place.shard.0, place.dir))
            .collect()
    }

    #[test]
    fn a_topic_is_spread_evenly_and_its_odd_partition_goes_to_the_least_loaded() {
        let mut placement = Placement::new(vec![None; 2], vec![0], 1);
        assert_eq!(place(&mut placement, &[None; 3]), [(0, 0), (1, 0), (0, 0)]);
        assert_eq!(place(&mut placement, &[None]), [(1, 0)]);
        (0..2).for_each(|_| {
            placement.release(Place {
                shard: ShardId(1),
                dir: 0,
            })
        });
        assert_eq!(place(&mut placement, &[None; 3]), [(1, 0), (0, 0), (1, 0)]);
    }

    #[test]
    fn a_failed_directory_gets_nothing_new_while_another_works() {
        for (failed, working) in [(0, 1), (1, 0)] {
            let mut placement = Placement::new(vec![None, Some(1)], vec![0], 2);
            let expected = [(0, working), (1, working)];
            for dir in [failed, working] {
                placement.avoid(dir);
                assert_eq!(place(&mut placement, &[None; 2]), expected);
            }
        }
    }

    #[test]
    fn a_partition_stays_in_its_directory_and_goes_to_that_directorys_shard() {
        let mut placement = Placement::new(vec![None, Some(1)], vec![0], 2);
        assert_eq!(
            place(&mut placement, &[Some(1), Some(1), Some(0), None]),
            [(1, 1), (1, 1), (0, 0), (0, 0)]
        );
    }
}
