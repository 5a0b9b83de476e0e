//! The store of a single node: one redb file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::{Node, Op, Store, StoreError, Version};

/// Keyed by parent and name, so that a node's children lie together.
const NODES: TableDefinition<Key, Stored> = TableDefinition::new("nodes.v1");
type Key = (&'static str, &'static str);
type Stored = (Version, &'static [u8]);

/// The controller holds the whole image in memory, so the file is hardly ever read.
const CACHE_BYTES: usize = 1 << 20;

/// Disk space kept allocated past the file's end. With it, a node on a full disk can still
/// restart, and can record the deletion of a topic.
const HEADROOM_BYTES: u64 = 2 << 20;

pub struct EmbeddedStore {
    path: PathBuf,
    /// `None` after a failure: redb then refuses everything until the file is opened again.
    database: Option<Database>,
}

impl EmbeddedStore {
    /// Opens the file, making it first if there is none.
    pub fn open(path: &Path) -> Result<EmbeddedStore, StoreError> {
        if !path.try_exists().map_err(redb::Error::from)? {
            create(path)?;
        }
        let mut store = EmbeddedStore {
            path: path.to_owned(),
            database: None,
        };
        store.with_database(|_| Ok(()))?;
        Ok(store)
    }

    fn with_database<T>(
        &mut self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let database = match self.database.take() {
            Some(database) => database,
            None => builder().open(&self.path).map_err(redb::Error::from)?,
        };
        let result = work(&database)?;
        self.database = Some(database);
        Ok(result)
    }

    fn keep_headroom(&self) -> io::Result<()> {
        let file = File::options().write(true).open(&self.path)?;
        let bytes = file.metadata()?.len() + HEADROOM_BYTES;
        Ok(fallocate(
            &file,
            FallocateFlags::FALLOC_FL_KEEP_SIZE,
            0,
            bytes as i64,
        )?)
    }
}

impl Store for EmbeddedStore {
    fn get(&mut self, path: &str) -> Result<Option<Node>, StoreError> {
        self.with_database(|database| {
            let table = database.begin_read()?.open_table(NODES)?;
            Ok(table.get(key(path))?.map(|stored| node(stored.value())))
        })
    }

    fn children(&mut self, path: &str) -> Result<Vec<(String, Node)>, StoreError> {
        self.with_database(|database| {
            let table = database.begin_read()?.open_table(NODES)?;
            let mut children = Vec::new();
            for entry in table.range((path, "")..)? {
                let (key, stored) = entry?;
                let (parent, name) = key.value();
                if parent != path {
                    break;
                }
                children.push((name.to_owned(), node(stored.value())));
            }
            Ok(children)
        })
    }

    fn multi(&mut self, ops: &[Op]) -> Result<(), StoreError> {
        let refusal = self.with_database(|database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(NODES)?;
            for op in ops {
                if let Some(refusal) = refusal(&table, op)? {
                    return Ok(Some(refusal));
                }
                match op {
                    Op::Create { path, data } => table.insert(key(path), (0, &data[..]))?,
                    Op::Set {
                        path,
                        data,
                        version,
                    } => table.insert(key(path), (version + 1, &data[..]))?,
                    Op::Delete { path, .. } => table.remove(key(path))?,
                    Op::Check { .. } => None,
                };
            }
            drop(table);
            transaction.commit()?;
            Ok(None)
        })?;
        if let Err(error) = self.keep_headroom() {
            tracing::debug!("cannot reserve space for the metadata store: {error}");
        }
        refusal.map_or(Ok(()), Err)
    }
}

impl From<redb::Error> for StoreError {
    fn from(error: redb::Error) -> Self {
        StoreError::Failed(error.to_string())
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    // Unchecked, a damaged file could panic or read as different metadata.
    builder
        .set_cache_size(CACHE_BYTES)
        .set_check_integrity_on_open(true);
    builder
}

/// Builds the file under another name, so that a crash never leaves half of one at `path`.
fn create(path: &Path) -> Result<(), redb::Error> {
    let unfinished = path.with_added_extension("new");
    match fs::remove_file(&unfinished) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        other => other?,
    }
    let database = builder().create(&unfinished)?;
    let transaction = database.begin_write()?;
    transaction.open_table(NODES)?;
    transaction.commit()?;
    database.close()?;
    fs::rename(unfinished, path)?;
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}

fn key(path: &str) -> (&str, &str) {
    path.rsplit_once('/').expect("a path starts with a slash")
}

fn node((version, data): (Version, &[u8])) -> Node {
    Node {
        data: data.to_vec(),
        version,
    }
}

/// Why `op` cannot be applied, if it cannot.
fn refusal(table: &Table<Key, Stored>, op: &Op) -> Result<Option<StoreError>, redb::Error> {
    let version_of =
        |path| Ok::<_, redb::Error>(table.get(key(path))?.map(|stored| stored.value().0));
    let (path, expected) = match op {
        Op::Create { path, .. } => {
            let (parent, _) = key(path);
            if !parent.is_empty() && version_of(parent)?.is_none() {
                return Ok(Some(StoreError::NoNode(parent.to_owned())));
            }
            return Ok(version_of(path)?.map(|_| StoreError::NodeExists(path.clone())));
        }
        Op::Set { path, version, .. }
        | Op::Delete { path, version }
        | Op::Check { path, version } => (path, *version),
    };
    match version_of(path)? {
        None => return Ok(Some(StoreError::NoNode(path.clone()))),
        Some(version) if version != expected => {
            return Ok(Some(StoreError::BadVersion(path.clone())));
        }
        Some(_) => {}
    }
    if matches!(op, Op::Delete { .. })
        && let Some(next) = table.range((path.as_str(), "")..)?.next()
        && next?.0.value().0 == path
    {
        return Ok(Some(StoreError::NotEmpty(path.clone())));
    }
    Ok(None)
}
