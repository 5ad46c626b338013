//! Page-aligned memory, for direct I/O and for hash tables.

use memmap2::{MmapMut, MmapOptions};
use tenon_model::{Cannot, Result};

/// Zeroed address space, on huge pages where the system has them. Only the pages that are touched take memory.
pub fn reserve(bytes: usize) -> Result<MmapMut> {
    let pages = MmapOptions::new().len(bytes.max(8)).no_reserve_swap().map_anon();
    let pages = pages.cannot("reserve", "memory (try a lower --memory-limit)")?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}
