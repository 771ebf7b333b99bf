//! Asks for huge pages under large allocations. Most systems give them only on request, and with small ones the page
//! faults of a table of rows take a tenth of a check.

use std::alloc::{GlobalAlloc, Layout, System};

use nix::libc;

const LARGE: usize = 4 << 20;

/// The system's allocator otherwise.
pub struct HugePages;

#[expect(unsafe_code)]
// SAFETY: every call is passed to `System` as it is, and the advice changes no byte.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs, and it gives a block of `malloc` or null.
        unsafe { advise(System.alloc(layout), layout.size()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe { advise(System.alloc_zeroed(layout), layout.size()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe { advise(System.realloc(block, layout, size), size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Covers every page that the block touches: a mapping that is split by advice can no longer grow in place.
///
/// # Safety
///
/// `block` is null, or a live block of `malloc`.
#[expect(unsafe_code)]
#[inline]
unsafe fn advise(block: *mut u8, size: usize) -> *mut u8 {
    if size >= LARGE && !block.is_null() {
        let lead = block.addr() % rustix::param::page_size();
        // SAFETY: the block is live, so its pages are mapped. A refusal leaves them as they were.
        unsafe {
            let length = lead + libc::malloc_usable_size(block.cast());
            libc::madvise(block.wrapping_sub(lead).cast(), length, libc::MADV_HUGEPAGE);
        }
    }
    block
}
