//! A look at a bounded part of a side, for estimates. Nothing that a result depends on may come from here.

use std::sync::Arc;

use parking_lot::Mutex;
use tenon_model::{BadRows, Failure, InputFile, Scan, Split};

use crate::pipeline::{Control, Crew};
use crate::store::Store;
use crate::text::TextSource;

/// A side that is too large to read whole is sampled in this many evenly spaced stretches.
const STRETCHES: u64 = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub rows: u64,
    /// The size of the sampled records in their stored form.
    pub record_bytes: u64,
    /// The part of the side that was read, from 0 to 1.
    pub share: f64,
}

impl Sample {
    /// Scales something counted in the sample to the whole side.
    pub fn scale(&self, count: u64) -> u64 {
        if self.share > 0.0 { (count as f64 / self.share) as u64 } else { 0 }
    }
}

/// Reads about `most_bytes` of a side and shows each key that is not null to `visit`.
pub fn sample_keys(
    store: &Store,
    scan: &Scan,
    files: &[Arc<InputFile>],
    most_bytes: u64,
    visit: impl FnMut(&[u8]) + Send,
) -> Sample {
    let scan =
        Scan { bad_rows: if scan.bad_rows == BadRows::Pad { BadRows::Pad } else { BadRows::Skip }, ..scan.clone() };
    let total: u64 = files.iter().map(|file| Split::whole(file).stored_bytes()).sum();
    let splits = if total <= most_bytes {
        files.iter().map(Split::whole).collect()
    } else {
        stretches(files, total, most_bytes)
    };
    let control = Control::default();
    let state = Mutex::new((Sample::default(), visit));
    for split in splits.chunks(1) {
        // A packed file can only be read from its start, so it gets a stretch's worth for its size.
        let allowance = (most_bytes as f64 * Split::whole(&split[0].file).stored_bytes() as f64 / total as f64) as u64;
        let (before, text_bytes) = (control.bytes_read(), Mutex::new(0));
        let source = TextSource::new(&scan, split, None, store, &control);
        // The job itself will report whatever is wrong with the input.
        let _ = Crew { threads: 1, control: &control }.for_each_block(
            &source,
            || (),
            |(), block, _| {
                let (sample, visit) = &mut *state.lock();
                for (_, record) in block.records() {
                    sample.rows += 1;
                    sample.record_bytes += record.stored_len() as u64;
                    record.key().map(&mut *visit);
                }
                *text_bytes.lock() += block.bytes.len() as u64;
                let enough = !split[0].file.packing.is_plain()
                    && (control.bytes_read() - before > allowance || *text_bytes.lock() > 4 * most_bytes);
                if enough { Err(Failure::cancelled()) } else { Ok(()) }
            },
        );
    }
    Sample { share: (control.bytes_read() as f64 / total.max(1) as f64).min(1.0), ..state.into_inner().0 }
}

fn stretches(files: &[Arc<InputFile>], total: u64, most_bytes: u64) -> Vec<Split> {
    let mut wanted = (0..STRETCHES).map(|nth| total / STRETCHES * nth).peekable();
    let (mut splits, mut passed) = (Vec::new(), 0);
    for file in files {
        let len = Split::whole(file).stored_bytes();
        let offsets: Vec<u64> = std::iter::from_fn(|| wanted.next_if(|&offset| offset < passed + len)).collect();
        if file.packing.is_plain() {
            splits.extend(offsets.iter().map(|offset| {
                let start = file.rows_start + offset - passed;
                let end = Some(start + most_bytes / STRETCHES).filter(|&end| end < file.stored.size);
                Split { file: file.clone(), start, end }
            }));
        } else if !offsets.is_empty() {
            splits.push(Split::whole(file));
        }
        passed += len;
    }
    splits
}
