//! Filters a list where a branch would be mispredicted.

/// Like `Vec::retain` for the items from `start` on, but as fast when the test is unpredictable.
#[inline(always)]
pub fn retain_without_branching<T: Copy>(items: &mut Vec<T>, start: usize, keep: impl Fn(T) -> bool) {
    let (all, mut kept) = (items.as_mut_slice(), start);
    for index in start..all.len() {
        let item = all[index];
        all[kept] = item;
        kept += usize::from(keep(item));
    }
    items.truncate(kept);
}
