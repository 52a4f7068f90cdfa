//! The working memory of runs. All sessions of a thread share one block, so that idle ones hold none of their own.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use weft_graph::{Buffer, Result};

thread_local!(static SHARED: RefCell<Weak<Cell<Buffer>>> = const { RefCell::new(Weak::new()) });

/// A share in the block, which is freed with the last share.
pub struct Workspace(Rc<Cell<Buffer>>);

impl Default for Workspace {
    /// Frees the block too: a model is about to load, and may need its place.
    fn default() -> Workspace {
        let block = SHARED.with_borrow(Weak::upgrade).unwrap_or_default();
        block.take();
        SHARED.set(Rc::downgrade(&block));
        Workspace(block)
    }
}

impl Workspace {
    /// One that shares with no other.
    pub(crate) fn private() -> Workspace {
        Workspace(Rc::default())
    }

    /// At least `bytes`, with any contents. While a paused run has the block, another gets a new one.
    pub(crate) fn lease(&self, bytes: usize) -> Result<Lease<'_>> {
        let mut block = self.0.take();
        if block.view::<u8>().len() < bytes {
            // The old block goes first, so that the new one can take its place.
            drop(block);
            block = Buffer::zeros(bytes)?;
        }
        Ok(Lease { block, home: self })
    }
}

pub(crate) struct Lease<'a> {
    pub block: Buffer,
    home: &'a Workspace,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let (own, other) = (std::mem::take(&mut self.block), self.home.0.take());
        self.home.0.set(std::cmp::max_by_key(own, other, |block| block.view::<u8>().len()));
    }
}

#[test]
fn runs_in_turn_share_a_block_and_overlapping_ones_do_not() {
    let (a, b) = (Workspace::default(), Workspace::default());
    let address = |lease: &Lease| lease.block.view::<u8>().as_ptr();
    let first = a.lease(4096).unwrap();
    let (place, second) = (address(&first), b.lease(64).unwrap());
    assert_ne!(address(&second), place);
    drop((first, second));
    assert_eq!(address(&b.lease(64).unwrap()), place);
}
