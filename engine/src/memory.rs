//! What the engine needs from the machine and safe Rust does not offer.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;

/// An empty list on huge pages, for one that will be read at random.
pub fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let list = Vec::<T>::with_capacity(capacity);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = list.as_ptr().cast_mut().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        if let Some(len @ HUGE_PAGE..) = (capacity * size_of::<T>()).checked_sub(skipped) {
            let (pages, advice) = (start.wrapping_add(skipped).cast(), rustix::mm::Advice::LinuxHugepage);
            // SAFETY: the pages are the list's own, and this advice changes neither their content nor their use.
            let _ = unsafe { rustix::mm::madvise(pages, len - len % HUGE_PAGE, advice) };
        }
    }
    list
}

/// Lets several threads fill `words`.
pub fn as_atomic(words: &mut [u64]) -> &[AtomicU64] {
    const { assert!(align_of::<AtomicU64>() == align_of::<u64>()) };
    // SAFETY: the two types have the same size and alignment, and the exclusive borrow rules out plain access.
    unsafe { std::slice::from_raw_parts(words.as_mut_ptr().cast(), words.len()) }
}

pub const CACHE_LINE: usize = 64;

/// Prefetches the cache line of `items[index]`. The index may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that neither faults nor changes memory, and every x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that neither faults nor changes memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    #[test]
    fn atomic_writes_show_in_the_plain_words() {
        let mut words = [1, 2, 3];
        super::as_atomic(&mut words)[1].fetch_add(5, Ordering::Relaxed);
        super::prefetch(&words, 1 << 40);
        assert_eq!(words, [1, 7, 3]);
    }

    #[test]
    fn a_huge_list_is_like_any_other() {
        let mut list = super::huge_vec(1 << 20);
        list.extend(0..2u64 << 20);
        assert!(list.into_iter().eq(0..2 << 20));
    }
}
