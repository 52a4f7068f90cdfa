//! The module's edge: the calls that `tests/fuzz/worker.js` supplies, and an allocator that soon says no.

use std::alloc::{GlobalAlloc, Layout, System};

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    safe fn seed_size(which: u32) -> usize;
    fn copy_seed(which: u32, into: *mut u8);
    safe fn note_model(bytes: *const u8, size: usize);
    safe fn note_panic(text: *const u8, size: usize);
}

/// The file to mutate (0), or the one to borrow parts from (1).
pub fn seed(which: u32) -> Vec<u8> {
    let mut bytes = vec![0; seed_size(which)];
    // SAFETY: the host writes exactly `seed_size` bytes.
    unsafe { copy_seed(which, bytes.as_mut_ptr()) };
    bytes
}

/// Leaves the file that is about to be tried with the host, which keeps it if the trial fails.
pub fn announce(file: &[u8]) {
    note_model(file.as_ptr(), file.len());
    std::panic::set_hook(Box::new(|panic| {
        let text = panic.to_string();
        note_panic(text.as_ptr(), text.len());
    }));
}

/// No fixed buffer of the engine is this large, so a larger request has a size that the model chose. Refusing it shows
/// whether the request can fail cleanly, and keeps each trial short.
const LARGEST_ALLOCATION: usize = 4 << 20;

struct Stingy;

// SAFETY: every block comes from `System` and goes back to it, and null is a lawful answer to any request.
unsafe impl GlobalAlloc for Stingy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_ALLOCATION {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` took this block from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Stingy = Stingy;
