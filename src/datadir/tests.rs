use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use tempfile::TempDir;

use super::*;

const NODE: BrokerId = BrokerId(1);

/// With the directories that have been given up.
struct Host(TempDir, Home, Vec<DirectoryId>);

impl Host {
    fn new() -> Host {
        Host(tempfile::tempdir().unwrap(), Home::Embedded, Vec::new())
    }

    /// With these directories already in use by one node.
    fn with(names: &[&str]) -> Host {
        let host = Host::new();
        host.open(names).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn open_as(&self, names: &[&str], node: BrokerId) -> Result<DataDirs, DataDirError> {
        let paths: Vec<PathBuf> = names.iter().map(|name| self.path(name)).collect();
        let mut dirs = DataDirs::lock(&paths, node, self.1, &self.2)?;
        dirs.stamp(dirs.cluster_id().unwrap_or_else(ClusterId::random))?;
        Ok(dirs)
    }

    fn open(&self, names: &[&str]) -> Result<DataDirs, DataDirError> {
        self.open_as(names, NODE)
    }

    /// Every entry's inode, time of change and contents.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u64, i64, Option<Vec<u8>>)> {
        let (mut entries, mut todo) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(path) = todo.pop() {
            let found = fs::symlink_metadata(&path).unwrap();
            if found.is_dir() {
                todo.extend(
                    fs::read_dir(&path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
            }
            let contents = fs::read(&path).ok();
            entries.insert(path, (found.ino(), found.ctime_nsec(), contents));
        }
        entries
    }

    /// The start must be refused for `cause`, blame `culprit`, and touch nothing, not even by
    /// making the new directory that is listed first.
    #[track_caller]
    fn assert_refused(&self, names: &[&str], culprit: &str, cause: &str) {
        let before = self.snapshot();
        let error = self
            .open(&[&["new"], names].concat())
            .err()
            .expect("a refusal");
        assert_eq!(error.path, self.path(culprit), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(self.snapshot(), before);
    }
}

#[test]
fn reopening_keeps_the_identity_in_any_order_and_writes_nothing() {
    let host = Host::new();
    let cluster_id = host.open(&["deep/a", "b"]).unwrap().cluster_id();
    let before = host.snapshot();
    let dirs = host.open(&["b", "deep/a"]).unwrap();
    assert_eq!(dirs.cluster_id(), cluster_id);
    assert_eq!(host.snapshot(), before);
}

#[test]
fn a_directory_may_be_moved_or_added() {
    let host = Host::with(&["a"]);
    fs::rename(host.path("a"), host.path("moved")).unwrap();
    host.open(&["added", "moved"]).unwrap();
    host.assert_refused(&["moved"], "added", "left out of log.dirs");
}

#[test]
fn one_directory_under_several_names_is_used_once() {
    let host = Host::with(&["a", "b"]);
    symlink(host.path("b"), host.path("link")).unwrap();
    let dirs = host.open(&["a", "link", "a/", "x/../b"]).unwrap();
    assert_eq!(dirs.paths(), [host.path("a"), host.path("b")]);
    assert_eq!(dirs.index_of(&host.path("link")), Some(1));
    assert_eq!(dirs.index_of(&host.path("other")), None);
}

#[test]
fn a_fresh_mount_and_an_interrupted_first_start_count_as_empty() {
    let host = Host::new();
    host.write("a/lost+found/1", "");
    host.write("a/tailrace.json.new", "{");
    host.open(&["a"]).unwrap();
    assert!(host.path("a/tailrace.json").exists());
}

#[test]
fn a_directory_in_use_is_refused_until_it_is_released() {
    let host = Host::new();
    let held = host.open(&["a"]).unwrap();
    host.assert_refused(&["a"], "a", "in use");
    drop(held);
    host.open(&["a"]).unwrap();
}

#[test]
fn what_another_product_wrote_is_refused() {
    let host = Host::new();
    host.write("kafka/meta.properties", "version=1");
    host.write("photos/cat.jpg", "");
    symlink(host.path("unmounted"), host.path("link")).unwrap();
    host.assert_refused(&["kafka"], "kafka", "Apache Kafka");
    host.assert_refused(&["photos"], "photos", "cat.jpg");
    host.assert_refused(&["photos/cat.jpg"], "photos/cat.jpg", "not a directory");
    host.assert_refused(&["link"], "link", "No such file");
}

#[test]
fn a_newer_or_damaged_stamp_is_refused() {
    let host = Host::new();
    for (stamp, cause) in [
        (r#"{"format": 2}"#, "format 2"),
        (r#"{"format": 1}"#, "damaged"),
        ("", "damaged"),
    ] {
        host.write("a/tailrace.json", stamp);
        host.assert_refused(&["a"], "a", cause);
    }
}

#[test]
fn a_directory_of_another_node_or_cluster_is_refused() {
    let host = Host::with(&["a"]);
    host.open(&["b"]).unwrap();
    host.open_as(&["c"], BrokerId(7)).unwrap();
    host.assert_refused(&["a", "b"], "b", "belongs to cluster");
    host.assert_refused(&["c"], "c", "belongs to node 7, but node.id is 1");
}

#[test]
fn a_copied_or_nested_directory_is_refused() {
    let host = Host::with(&["a"]);
    host.write(
        "copy/tailrace.json",
        &fs::read_to_string(host.path("a/tailrace.json")).unwrap(),
    );
    host.assert_refused(&["a", "copy"], "copy", "is a copy of");
    host.assert_refused(&["a/inner", "a"], "a/inner", "is inside");
}

#[test]
fn an_unmounted_disk_is_offline_and_left_alone_until_it_is_given_up() {
    let mut host = Host::new();
    let old = host.open(&["a", "b"]).unwrap().ids()[1];
    fs::remove_dir_all(host.path("b")).unwrap();
    host.assert_refused(&["a", "b"], "a", "metadata.redb is missing");
    host.write("a/metadata.redb", "");
    let before = host.snapshot();
    let dirs = host.open(&["a", "b"]).unwrap();
    assert_eq!(dirs.paths(), [host.path("a")]);
    assert_eq!(dirs.offline_paths(), [host.path("b")]);
    assert_eq!((dirs.has_lost_any(), host.snapshot()), (false, before));
    drop(dirs);
    host.assert_refused(&["a"], "b", &format!("lost.directory.ids={old}"));

    // The stamps remember it.
    for given_up in [vec![old], Vec::new()] {
        host.2 = given_up;
        let dirs = host.open(&["a", "b"]).unwrap();
        assert!(dirs.has_lost_any() && dirs.offline_paths().is_empty());
        assert_ne!(dirs.ids()[1], old);
    }
}

#[test]
fn an_unreadable_directory_is_offline_only_in_place_of_one_that_is_absent() {
    let host = Host::with(&["a", "b"]);
    host.write("a/metadata.redb", "");
    fs::rename(host.path("b"), host.path("away")).unwrap();
    for name in ["b", "c"] {
        symlink(host.path("unmounted"), host.path(name)).unwrap();
    }
    host.assert_refused(&["a", "b", "c"], "c", "No such file");
    host.assert_refused(&["b"], "b", "No such file");
    let offline = |names| host.open(names).unwrap().offline_paths();
    assert_eq!(offline(&["a", "b", "added"]), [host.path("b")]);
    assert_eq!(offline(&["a", "away", "added"]), [] as [PathBuf; 0]);
}

#[test]
fn records_without_their_metadata_store_are_refused() {
    let host = Host::with(&["a", "b"]);
    host.write("b/orders-0/00000000000000000000.log", "");
    host.assert_refused(&["a", "b"], "b", "metadata.redb is missing");
}

#[test]
fn a_single_node_and_a_member_refuse_each_others_directories() {
    let mut host = Host::with(&["single"]);
    host.1 = Home::ZooKeeper;
    host.open(&["member"]).unwrap();
    host.assert_refused(&["single"], "single", "run `tailrace cluster adopt`");
    host.write("member/orders-0/00000000000000000000.log", "");
    host.open(&["member"]).unwrap();
    host.1 = Home::Embedded;
    host.assert_refused(&["member"], "member", "zookeeper.connect is not set");
}

#[test]
fn a_move_is_unfinished_while_any_directory_says_so() {
    let mut host = Host::with(&["a", "b"]);
    let paths = [host.path("a"), host.path("b")];
    let mut dirs = DataDirs::lock_used(&paths, NODE).unwrap();
    dirs.set_home(Home::Moving).unwrap();
    let moving = fs::read_to_string(host.path("b/tailrace.json")).unwrap();
    dirs.set_home(Home::ZooKeeper).unwrap();
    drop(dirs);
    host.write("b/tailrace.json", &moving);
    host.assert_refused(&["a", "b"], "a", "cut short");
    host.1 = Home::ZooKeeper;
    host.assert_refused(&["a", "b"], "b", "cut short");
    let dirs = DataDirs::lock_used(&paths, NODE).unwrap();
    assert_eq!(dirs.home(), Home::Moving);
}
