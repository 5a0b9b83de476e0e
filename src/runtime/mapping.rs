//! Lets the process outlive a file system that refuses a page of a mapped file.
//!
//! Linux reports that with SIGBUS, and runs the instruction again when the handler returns. So the
//! handler raises the mapping's flag and puts plain memory in the page's place. Whoever writes to a
//! mapping has to check the flag before it counts on the file to hold what was written.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use memmap2::MmapRaw;
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{SysconfVar, sysconf};

/// A list that only grows, which a signal handler can walk without a lock.
type Link = OnceLock<Box<Guarded>>;

struct Guarded {
    addresses: Range<usize>,
    page_bytes: usize,
    has_failed: Arc<AtomicBool>,
    next: Link,
}

static GUARDED: Link = OnceLock::new();

/// The mapping has to last as long as the process.
pub fn guard(mapping: &MmapRaw, has_failed: Arc<AtomicBool>) -> io::Result<()> {
    let start = mapping.as_ptr().addr();
    let mut new = Box::new(Guarded {
        addresses: start..start + mapping.len(),
        page_bytes: page_bytes()?,
        has_failed,
        next: Link::new(),
    });
    let mut link = &GUARDED;
    while let Err(refused) = link.set(new) {
        (link, new) = (&link.wait().next, refused);
    }
    let handler = SigHandler::SigAction(on_bus_error);
    let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler takes no lock and allocates nothing. It reads a list whose nodes are never
    // changed or freed, and makes system calls. Linux reports a stack overflow with SIGSEGV, so
    // nothing depends on the handler that it displaces.
    unsafe { sigaction(Signal::SIGBUS, &action) }?;
    Ok(())
}

fn page_bytes() -> io::Result<usize> {
    Ok(sysconf(SysconfVar::PAGE_SIZE)?.ok_or(io::ErrorKind::Unsupported)? as usize)
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a whole `siginfo_t`. If a process sent the signal, the field holds
    // no address, and is not taken for one below.
    let (address, is_fault) = unsafe { ((*info).si_addr(), (*info).si_code > 0) };
    let mut all = std::iter::successors(GUARDED.get(), |guarded| guarded.next.get());
    let found = all.find(|guarded| is_fault && guarded.addresses.contains(&address.addr()));
    let is_mended = found.is_some_and(|guarded| {
        guarded.has_failed.store(true, SeqCst);
        let page = address.map_addr(|address| address - address % guarded.page_bytes);
        // SAFETY: the page is part of a guarded mapping.
        unsafe { detach_page(page, guarded.page_bytes) }
    });
    if !is_mended {
        // SAFETY: both calls are allowed in a handler. The process ends when this one returns.
        unsafe {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
    Errno::set_raw(errno);
}

/// Swaps a page for private memory, in one step. Other threads may be sending earlier bytes of the
/// page, so it keeps its contents, unless the file system can no longer give even those.
///
/// # Safety
/// `page` must be a page of a mapping that holds only plain bytes.
unsafe fn detach_page(page: *mut c_void, bytes: usize) -> bool {
    let (access, kind) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    let vector = |iov_base| libc::iovec {
        iov_base,
        iov_len: bytes,
    };
    // SAFETY: the first two calls touch only fresh memory, and the kernel's copy fails with an error
    // where one of ours would fault again. The last leaves `page` mapped and writable throughout.
    unsafe {
        let copy = libc::mmap(null_mut(), bytes, access, kind, -1, 0);
        if copy == libc::MAP_FAILED {
            return false;
        }
        libc::process_vm_readv(libc::getpid(), &vector(copy), 1, &vector(page), 1, 0);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        libc::mremap(copy, bytes, bytes, flags, page) == page
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::io::buffer::Chunk;

    /// A file of two pages, and a chunk over all of it.
    fn mapped(has_failed: &Arc<AtomicBool>) -> (File, &'static mut Chunk, usize) {
        let (file, page) = (tempfile::tempfile().unwrap(), page_bytes().unwrap());
        file.set_len(2 * page as u64).unwrap();
        let mapping = MmapRaw::map_raw(&file).unwrap();
        guard(&mapping, has_failed.clone()).unwrap();
        let chunks = Chunk::split(mapping, std::iter::once(0..2 * page));
        (file, &mut chunks.leak()[0], page)
    }

    #[test]
    fn a_write_that_the_file_cannot_take_raises_only_its_own_mappings_flag() {
        let flags: [Arc<AtomicBool>; 2] = Default::default();
        let (_other, (file, chunk, page)) = (mapped(&flags[0]), mapped(&flags[1]));
        file.set_len(page as u64).unwrap();
        let bytes = vec![7; 2 * page];
        assert!(*std::hint::black_box(chunk.append(&[&bytes])) == bytes);
        assert_eq!(flags.map(|flag| flag.load(SeqCst)), [false, true]);
    }

    #[test]
    fn a_detached_page_keeps_its_bytes_and_no_longer_reaches_the_file() {
        let (file, chunk, page) = mapped(&Arc::default());
        let earlier = chunk.append(&[b"old"]);
        // SAFETY: the chunk starts at the first page of its mapping.
        assert!(unsafe { detach_page(earlier.as_ptr().cast_mut().cast(), page) });
        assert_eq!([&*earlier, &*chunk.append(&[b"new"])], [b"old", b"new"]);
        let mut stored = [1; 6];
        file.read_exact_at(&mut stored, 0).unwrap();
        assert_eq!(&stored, b"old\0\0\0");
    }
}
