//! Settings of the system's allocator.
#![allow(unsafe_code)]

/// Has glibc keep a few freed megabytes for the next use.
///
/// Every Parquet page is read into a new buffer of about a megabyte. By default each would come fresh from the kernel,
/// and faulting it in would take longer than decoding it.
pub fn reuse_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 8 << 20), (libc::M_TRIM_THRESHOLD, 16 << 20)] {
        // SAFETY: the call only sets a number, and no other thread is running yet.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
