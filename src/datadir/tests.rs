use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use tempfile::TempDir;

use super::*;

const NODE: BrokerId = BrokerId(1);

struct Home(TempDir);

impl Home {
    fn new() -> Home {
        Home(tempfile::tempdir().unwrap())
    }

    /// With these directories already in use by one node.
    fn with(names: &[&str]) -> Home {
        let home = Home::new();
        home.open(names).unwrap();
        home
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
        DataDirs::open(&paths, node)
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
    let home = Home::new();
    let cluster_id = home.open(&["deep/a", "b"]).unwrap().cluster_id();
    let before = home.snapshot();
    let dirs = home.open(&["b", "deep/a"]).unwrap();
    assert_eq!(dirs.cluster_id(), cluster_id);
    assert_eq!(dirs.metadata_path(), home.path("deep/a/metadata.redb"));
    assert_eq!(home.snapshot(), before);
}

#[test]
fn a_directory_may_be_moved_or_added() {
    let home = Home::with(&["a"]);
    fs::rename(home.path("a"), home.path("moved")).unwrap();
    let dirs = home.open(&["added", "moved"]).unwrap();
    assert_eq!(dirs.metadata_path(), home.path("moved/metadata.redb"));
    drop(dirs);
    home.assert_refused(&["moved"], "added", "left out of log.dirs");
}

#[test]
fn one_directory_under_several_names_is_used_once() {
    let home = Home::with(&["a", "b"]);
    symlink(home.path("b"), home.path("link")).unwrap();
    let dirs = home.open(&["a", "link", "a/", "x/../b"]).unwrap();
    assert_eq!(dirs.paths(), [home.path("a"), home.path("b")]);
    assert_eq!(dirs.index_of(&home.path("link")), Some(1));
    assert_eq!(dirs.index_of(&home.path("other")), None);
}

#[test]
fn a_fresh_mount_and_an_interrupted_first_start_count_as_empty() {
    let home = Home::new();
    home.write("a/lost+found/1", "");
    home.write("a/tailrace.json.new", "{");
    home.open(&["a"]).unwrap();
    assert!(home.path("a/tailrace.json").exists());
}

#[test]
fn a_directory_in_use_is_refused_until_it_is_released() {
    let home = Home::new();
    let held = home.open(&["a"]).unwrap();
    home.assert_refused(&["a"], "a", "in use");
    drop(held);
    home.open(&["a"]).unwrap();
}

#[test]
fn what_another_product_wrote_is_refused() {
    let home = Home::new();
    home.write("kafka/meta.properties", "version=1");
    home.write("photos/cat.jpg", "");
    symlink(home.path("unmounted"), home.path("link")).unwrap();
    home.assert_refused(&["kafka"], "kafka", "Apache Kafka");
    home.assert_refused(&["photos"], "photos", "cat.jpg");
    home.assert_refused(&["photos/cat.jpg"], "photos/cat.jpg", "not a directory");
    home.assert_refused(&["link"], "link", "No such file");
}

#[test]
fn a_newer_or_damaged_stamp_is_refused() {
    let home = Home::new();
    for (stamp, cause) in [
        (r#"{"format": 2}"#, "format 2"),
        (r#"{"format": 1}"#, "damaged"),
        ("", "damaged"),
    ] {
        home.write("a/tailrace.json", stamp);
        home.assert_refused(&["a"], "a", cause);
    }
}

#[test]
fn a_directory_of_another_node_or_cluster_is_refused() {
    let home = Home::with(&["a"]);
    home.open(&["b"]).unwrap();
    home.open_as(&["c"], BrokerId(7)).unwrap();
    home.assert_refused(&["a", "b"], "b", "belongs to cluster");
    home.assert_refused(&["c"], "c", "belongs to node 7, but node.id is 1");
}

#[test]
fn a_copied_or_nested_directory_is_refused() {
    let home = Home::with(&["a"]);
    home.write(
        "copy/tailrace.json",
        &fs::read_to_string(home.path("a/tailrace.json")).unwrap(),
    );
    home.assert_refused(&["a", "copy"], "copy", "is a copy of");
    home.assert_refused(&["a/inner", "a"], "a/inner", "is inside");
}

#[test]
fn an_unmounted_disk_is_not_taken_for_a_new_one() {
    let home = Home::with(&["a", "b"]);
    fs::remove_file(home.path("b/tailrace.json")).unwrap();
    home.assert_refused(&["a", "b"], "b", "missing, empty or left out");
}

#[test]
fn records_without_their_metadata_store_are_refused() {
    let home = Home::with(&["a", "b"]);
    home.write("b/orders-0/00000000000000000000.log", "");
    home.assert_refused(&["a", "b"], "b", "metadata.redb is missing");
}
