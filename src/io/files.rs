//! Operations as `async` functions that finish short reads and writes.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use bytes::{Bytes, BytesMut};

use super::{Done, Handle, Io, Op, OpenMode, Span};

/// Linux's `IOV_MAX`.
const SPANS_PER_WRITE: usize = 1024;

impl Io {
    /// Runs an operation that gives nothing back.
    pub async fn run(&self, op: Op) -> io::Result<()> {
        self.submit(op).await.map(drop)
    }

    /// Runs an operation that opens a file or accepts a socket.
    pub async fn run_open(&self, op: Op) -> io::Result<Handle> {
        match self.submit(op).await? {
            Done::Opened(handle) => Ok(handle),
            other => unreachable!("an open gave {other:?}"),
        }
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Handle> {
        let socket = self
            .driver()
            .connect(self.driver().resolve(host, port).await?)?;
        self.run(Op::AwaitWritable {
            socket: socket.clone(),
        })
        .await?;
        self.driver().take_error(&socket)?;
        Ok(socket)
    }

    pub async fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Handle> {
        let path = path.to_owned();
        self.run_open(Op::Open { path, mode }).await
    }

    /// Appends all of `range` to `buffer`: at once from the page cache, or else through the driver.
    pub async fn read_into(
        &self,
        file: &Handle,
        range: Range<u64>,
        mut buffer: BytesMut,
    ) -> io::Result<BytesMut> {
        buffer.reserve((range.end - range.start) as usize);
        let cached = self.driver().read_cached(file, range.clone(), &mut buffer);
        let mut position = range.start + cached as u64;
        while position < range.end {
            let (file, len) = (file.clone(), (range.end - position) as usize);
            match self
                .submit(Op::Read {
                    file,
                    position,
                    len,
                    buffer,
                })
                .await?
            {
                Done::Filled(_, 0) => return Err(ErrorKind::UnexpectedEof.into()),
                Done::Filled(filled, count) => {
                    buffer = filled;
                    position += count as u64;
                }
                other => unreachable!("a read gave {other:?}"),
            }
        }
        Ok(buffer)
    }

    pub async fn read(&self, file: &Handle, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.read_into(file, range, BytesMut::new()).await?.freeze())
    }

    /// Reads a whole file whose length is known from a listing.
    pub async fn read_file(&self, path: &Path, len: u64) -> io::Result<Bytes> {
        self.read(&self.open(path, OpenMode::Existing).await?, 0..len)
            .await
    }

    pub async fn write(
        &self,
        file: &Handle,
        mut position: u64,
        mut spans: Vec<Span>,
    ) -> io::Result<()> {
        spans.retain(|span| !span.is_empty());
        let mut next = 0;
        while next < spans.len() {
            let op = Op::Write {
                file: file.clone(),
                position,
                spans: spans[next..]
                    .iter()
                    .take(SPANS_PER_WRITE)
                    .cloned()
                    .collect(),
            };
            let mut count = match self.submit(op).await? {
                Done::Count(0) => return Err(ErrorKind::WriteZero.into()),
                Done::Count(count) => count,
                other => unreachable!("a write gave {other:?}"),
            };
            position += count as u64;
            while count > 0 && count >= spans[next].len() {
                count -= spans[next].len();
                next += 1;
            }
            if count > 0 {
                spans[next] = spans[next].clone().narrow(count..spans[next].len());
            }
        }
        Ok(())
    }

    /// Gives the file at `path` these contents, and returns it still unsynced.
    pub async fn write_file(&self, path: &Path, contents: Bytes) -> io::Result<Handle> {
        let file = self.open(path, OpenMode::Replace).await?;
        self.write(&file, 0, vec![contents.into()]).await?;
        Ok(file)
    }

    pub async fn sync(&self, file: Handle) -> io::Result<()> {
        self.run(Op::Sync { file, range: None }).await
    }

    pub async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.sync(self.open(dir, OpenMode::Directory).await?).await
    }

    /// Succeeds if the directory is already there.
    pub async fn make_dir(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        tolerate(
            ErrorKind::AlreadyExists,
            self.run(Op::MakeDir { path }).await,
        )
    }

    /// Succeeds if the file is already gone.
    pub async fn unlink(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        tolerate(ErrorKind::NotFound, self.run(Op::Unlink { path }).await)
    }

    pub async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.run(Op::Rename { from, to }).await
    }
}

fn tolerate(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == kind {
            Ok(())
        } else {
            Err(error)
        }
    })
}
