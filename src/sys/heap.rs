//! Keeps glibc's allocator from holding on to what a busy spell made it take. Other allocators need no telling.

/// Threads would otherwise each get a heap, up to eight for each core, and each heap keeps a little of its peak.
#[cfg_attr(not(target_env = "gnu"), expect(unused_variables))]
pub fn limit_heaps(most: i32) {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes plain integers, and only sets a limit on heaps that are yet to be made.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, most)
    };
}

/// Gives back what has been freed in the middle of a heap.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}
