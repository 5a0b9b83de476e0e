//! One copy of a single node's store: a redb file.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, ready};
use nix::fcntl::{FallocateFlags, fallocate};
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::{Children, Node, Op, Reply, SessionId, Store, StoreError, Version, Watch};

/// Keyed by parent and name, so that a node's children lie together.
const NODES: TableDefinition<Key, Stored> = TableDefinition::new("nodes.v1");
type Key = (&'static str, &'static str);
/// Version, owner and data. A node that an earlier session owns counts as gone.
type Stored = (Version, Option<i64>, &'static [u8]);

/// The controller holds the whole image in memory, so the file is hardly ever read.
const CACHE_BYTES: usize = 1 << 20;

/// Disk space kept allocated past the file's end. With it, a node on a full disk can still
/// restart, and can record the deletion of a topic.
const HEADROOM_BYTES: u64 = 2 << 20;

/// The file holds the cluster's secret and users' credentials.
const PRIVATE: u32 = 0o600;

/// A session lasts from `open` to `close`. Every call blocks, and its reply is ready at once.
pub struct EmbeddedStore {
    path: PathBuf,
    session: Cell<Option<SessionId>>,
    /// `None` after a failure: redb then refuses everything until the file is opened again.
    database: RefCell<Option<Database>>,
    /// Dropping a sender fires its watch.
    watches: RefCell<Vec<(String, oneshot::Sender<()>)>>,
}

impl EmbeddedStore {
    /// Opens the file, making it first if there is none.
    pub fn open(path: &Path) -> Result<EmbeddedStore, StoreError> {
        if !path.try_exists().map_err(redb::Error::from)? {
            create(path)?;
        }
        // A copy that was restored from a backup may have lost its mode.
        let mode = fs::metadata(path)
            .map_err(redb::Error::from)?
            .permissions()
            .mode();
        if mode & 0o077 != 0 {
            fs::set_permissions(path, fs::Permissions::from_mode(PRIVATE))
                .map_err(redb::Error::from)?;
        }
        let session = SessionId(uuid::Uuid::new_v4().as_u64_pair().1 as i64);
        let store = EmbeddedStore {
            path: path.to_owned(),
            session: Cell::new(Some(session)),
            database: RefCell::default(),
            watches: RefCell::default(),
        };
        store.with_database(|_, _| Ok(()))?;
        Ok(store)
    }

    fn with_database<T>(
        &self,
        work: impl FnOnce(&Database, SessionId) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let closed = || StoreError::Failed("the store is closed".into());
        let session = self.session.get().ok_or_else(closed)?;
        let database = match self.database.take() {
            Some(database) => database,
            None => builder().open(&self.path).map_err(redb::Error::from)?,
        };
        let result = work(&database, session)?;
        self.database.replace(Some(database));
        Ok(result)
    }

    fn read(&self, path: &str) -> Result<Option<Node>, StoreError> {
        self.with_database(|database, session| {
            node_at(&database.begin_read()?.open_table(NODES)?, path, session)
        })
    }

    fn list(&self, path: &str) -> Result<Children, StoreError> {
        self.with_database(|database, session| {
            nodes_under(&database.begin_read()?.open_table(NODES)?, path, session)
        })
    }

    fn write(&self, ops: &[Op]) -> Result<(), StoreError> {
        let refusal = self.with_database(|database, session| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(NODES)?;
            for op in ops {
                if let Some(refusal) = refusal(&table, op, session)? {
                    return Ok(Some(refusal));
                }
                apply(&mut table, op, session)?;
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

    /// Fires when the node or one of its children changes.
    fn watch_at(&self, path: &str) -> Watch {
        let (sender, fired) = oneshot::channel();
        let mut watches = self.watches.borrow_mut();
        watches.retain(|(_, sender)| !sender.is_canceled());
        watches.push((path.to_owned(), sender));
        fired.map(drop).boxed_local()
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
    fn session(&self) -> Option<SessionId> {
        self.session.get()
    }

    fn get(&self, path: &str) -> Reply<Option<Node>> {
        ready(self.read(path)).boxed_local()
    }

    fn watch(&self, path: &str) -> Reply<(Option<Node>, Watch)> {
        ready(self.read(path).map(|node| (node, self.watch_at(path)))).boxed_local()
    }

    fn children(&self, path: &str) -> Reply<Children> {
        ready(self.list(path)).boxed_local()
    }

    fn watch_children(&self, path: &str) -> Reply<(Children, Watch)> {
        let watched = self.read(path).and_then(|parent| match parent {
            Some(_) => Ok((self.list(path)?, self.watch_at(path))),
            None => Err(StoreError::NoNode(path.to_owned())),
        });
        ready(watched).boxed_local()
    }

    fn multi(&self, ops: Vec<Op>) -> Reply<()> {
        let written = self.write(&ops);
        if written.is_ok() {
            let changes = ops.iter().filter(|op| !matches!(op, Op::Check { .. }));
            let paths = changes.flat_map(|op| [op.path(), key(op.path()).0]);
            let touched: BTreeSet<&str> = paths.collect();
            let mut watches = self.watches.borrow_mut();
            watches.retain(|(path, _)| !touched.contains(path.as_str()));
        }
        ready(written).boxed_local()
    }

    fn close(&self) -> LocalBoxFuture<'static, ()> {
        self.session.set(None);
        self.database.take();
        self.watches.take();
        ready(()).boxed_local()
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

/// Empty, and for this user alone from its first moment.
fn create_private(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create_new(true)
        .mode(PRIVATE)
        .open(path)
}

/// Builds the file under another name, so that a crash never leaves half of one at `path`.
fn create(path: &Path) -> Result<(), redb::Error> {
    let unfinished = path.with_added_extension("new");
    match fs::remove_file(&unfinished) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        other => other?,
    }
    create_private(&unfinished)?;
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

fn node((version, owner, data): (Version, Option<i64>, &[u8]), session: SessionId) -> Option<Node> {
    let owner = owner.map(SessionId);
    owner.is_none_or(|owner| owner == session).then(|| Node {
        data: data.to_vec(),
        version,
        owner,
    })
}

fn node_at(
    table: &impl ReadableTable<Key, Stored>,
    path: &str,
    session: SessionId,
) -> Result<Option<Node>, redb::Error> {
    let stored = table.get(key(path))?;
    Ok(stored.and_then(|stored| node(stored.value(), session)))
}

fn nodes_under(
    table: &impl ReadableTable<Key, Stored>,
    path: &str,
    session: SessionId,
) -> Result<Children, redb::Error> {
    let mut children = Vec::new();
    for entry in table.range((path, "")..)? {
        let (key, stored) = entry?;
        let (parent, name) = key.value();
        if parent != path {
            break;
        }
        children.extend(node(stored.value(), session).map(|node| (name.to_owned(), node)));
    }
    Ok(children)
}

/// Why `op` cannot be applied, if it cannot.
fn refusal(
    table: &Table<Key, Stored>,
    op: &Op,
    session: SessionId,
) -> Result<Option<StoreError>, redb::Error> {
    let (path, (parent, _)) = (op.path(), key(op.path()));
    let expected = match op {
        Op::Create { .. } | Op::CreateEphemeral { .. } => None,
        Op::Set { version, .. } | Op::Delete { version, .. } | Op::Check { version, .. } => {
            Some(*version)
        }
    };
    let refuse = match (expected, node_at(table, path, session)?) {
        (None, Some(_)) => StoreError::NodeExists,
        (None, None) if parent.is_empty() || node_at(table, parent, session)?.is_some() => {
            return Ok(None);
        }
        (_, None) => StoreError::NoNode,
        (Some(version), Some(found)) if found.version != version => StoreError::BadVersion,
        _ if matches!(op, Op::Delete { .. }) && !nodes_under(table, path, session)?.is_empty() => {
            StoreError::NotEmpty
        }
        _ => return Ok(None),
    };
    Ok(Some(refuse(path.to_owned())))
}

fn apply(table: &mut Table<Key, Stored>, op: &Op, session: SessionId) -> Result<(), redb::Error> {
    let at = key(op.path());
    match op {
        Op::Create { data, .. } => table.insert(at, (0, None, &data[..]))?,
        Op::CreateEphemeral { data, .. } => table.insert(at, (0, Some(session.0), &data[..]))?,
        Op::Set { data, version, .. } => {
            let owner = table.get(at)?.and_then(|stored| stored.value().1);
            table.insert(at, (version + 1, owner, &data[..]))?
        }
        Op::Delete { .. } => table.remove(at)?,
        Op::Check { .. } => None,
    };
    Ok(())
}
