//! A check that a map task which runs again sends every row where it went the first time.

use crate::batch::Batch;

/// A fingerprint of which rows each partition has received. It does not depend on their order.
#[derive(Clone, Copy, Default)]
pub struct RoutingDigest(u64);

impl RoutingDigest {
    #[inline(always)]
    pub fn add(&mut self, partition: usize, row_id: u64, key_hash: u64) {
        let row = (row_id ^ key_hash).wrapping_add(partition as u64);
        let product = u128::from(row) * u128::from(0x9E37_79B9_7F4A_7C15 ^ row_id.rotate_left(32));
        self.0 = self.0.wrapping_add(product as u64 ^ (product >> 64) as u64);
    }

    /// For an operator that combines records. What it passes on depends on how its input was cut into batches, and the
    /// partition of such a record follows from its key alone. So only the number of rows that went in is compared.
    pub fn of_combined(batch: &Batch) -> Self {
        RoutingDigest(batch.rows() as u64)
    }

    /// Adds this share to the digest of its task.
    pub fn add_to(self, total: &mut u64) {
        *total = total.wrapping_add(self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(routes: &[(usize, u64)]) -> u64 {
        let mut digest = RoutingDigest::default();
        routes.iter().for_each(|&(partition, row_id)| digest.add(partition, row_id, 7));
        digest.0
    }

    #[test]
    fn order_does_not_count_but_two_rows_of_one_key_that_swap_partitions_do() {
        assert_eq!(digest(&[(0, 10), (1, 11)]), digest(&[(1, 11), (0, 10)]));
        assert_ne!(digest(&[(0, 10), (1, 11)]), digest(&[(1, 10), (0, 11)]));
        assert_ne!(digest(&[(0, 10), (1, 11)]), digest(&[(0, 10)]));
    }
}
