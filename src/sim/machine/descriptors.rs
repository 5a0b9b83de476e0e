//! A process's open files and sockets. A handle must be `Send`, so it holds only a number.

use std::cell::RefCell;
use std::sync::Arc;

use crossbeam::queue::SegQueue;
use slab::Slab;

use super::disk::Node;
use super::network::Socket;
use crate::io::{Descriptor, Handle};

#[derive(Clone)]
pub enum Opened {
    Node(Node),
    Socket(Socket),
}

#[derive(Debug)]
struct Number {
    value: usize,
    dropped: Arc<SegQueue<usize>>,
}

impl Descriptor for Number {
    fn raw(&self) -> i32 {
        self.value as i32
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        self.dropped.push(self.value);
    }
}

#[derive(Default)]
pub struct Descriptors {
    open: RefCell<Slab<Opened>>,
    dropped: Arc<SegQueue<usize>>,
}

impl Descriptors {
    pub fn add(&self, opened: Opened) -> Handle {
        Arc::new(Number {
            value: self.open.borrow_mut().insert(opened),
            dropped: self.dropped.clone(),
        })
    }

    pub fn get(&self, handle: &Handle) -> Opened {
        self.open.borrow()[handle.raw() as usize].clone()
    }

    pub fn socket(&self, handle: &Handle) -> Socket {
        match self.get(handle) {
            Opened::Socket(socket) => socket,
            Opened::Node(_) => panic!("a file is used as a socket"),
        }
    }

    /// The next of those whose last handle has gone.
    pub fn take_dropped(&self) -> Option<Opened> {
        Some(self.open.borrow_mut().remove(self.dropped.pop()?))
    }

    pub fn take_all(&self) -> Vec<Opened> {
        self.open.borrow_mut().drain().collect()
    }
}
