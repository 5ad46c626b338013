//! A look at a bounded part of a table, for estimates. Nothing that a result depends on may come from here.

use std::sync::Arc;

use parking_lot::Mutex;
use tenon_engine::{ReadRequest, ThreadPool};
use tenon_model::{BadRows, Control, Failure, InputFile, Sample, SampleSize, Scan, Split};
use tenon_storage::Store;

use crate::reading::Reading;

/// Calls `visit` with one field of each sampled record whose key is not null. Field 0 is the key.
pub fn sample(
    store: &Store,
    scan: &Scan,
    files: &[Arc<InputFile>],
    size: SampleSize,
    field: usize,
    visit: impl FnMut(&[u8]) + Send,
) -> Sample {
    /// Compressed input is given up at this many times the bytes that were asked for.
    const MAX_EXPANSION: u64 = 4;

    let scan =
        Scan { bad_rows: if scan.bad_rows == BadRows::Pad { BadRows::Pad } else { BadRows::Skip }, ..scan.clone() };
    let total: u64 = files.iter().map(|file| Split::whole(file).stored_bytes()).sum();
    let is_small = total <= size.stretches * size.bytes_each;
    let stretches = if is_small {
        vec![(files.iter().map(Split::whole).collect(), size.stretches)]
    } else {
        spread(files, total, size.stretches)
    };
    let control = Control::default();
    let state = Mutex::new((Sample::default(), visit));
    let mut read_all = is_small;
    for (splits, shares) in &stretches {
        let (allowance, before, decoded) = (shares * size.bytes_each, control.bytes_read(), Mutex::new(0));
        let source =
            Reading { request: ReadRequest::new(&scan, splits, allowance as usize), store, control: &control }.open();
        let read = ThreadPool { threads: 1, control: &control }.for_each_batch(
            &*source,
            || (),
            |(), batch, _| {
                let ((sample, visit), decoded) = (&mut *state.lock(), &mut *decoded.lock());
                for (_, record) in batch.records() {
                    sample.rows += 1;
                    sample.record_bytes += record.stored_len() as u64;
                    record.key().inspect(|_| visit(record.field(field)));
                }
                sample.filtered_rows += batch.counts.filtered;
                *decoded += (batch.bytes.len() + batch.spans.len()) as u64;
                let enough = !is_small && control.bytes_read() - before >= allowance
                    || *decoded > MAX_EXPANSION * allowance.max(256 << 10);
                if enough { Err(Failure::cancelled()) } else { Ok(()) }
            },
        );
        // The job itself will report whatever is wrong with the input.
        read_all &= read.is_ok();
    }
    let share = if read_all { 1.0 } else { (control.bytes_read() as f64 / total as f64).min(1.0) };
    Sample { share, ..state.into_inner().0 }
}

/// Splits to read the front of, each with the number of stretches that it stands for.
fn spread(files: &[Arc<InputFile>], total: u64, count: u64) -> Vec<(Vec<Split>, u64)> {
    let step = total / count;
    let mut wanted = (0..count).map(|nth| step * nth).peekable();
    let (mut stretches, mut passed) = (Vec::new(), 0);
    for file in files {
        let len = Split::whole(file).stored_bytes();
        let offsets: Vec<u64> = std::iter::from_fn(|| wanted.next_if(|&offset| offset < passed + len)).collect();
        // A packed file can only be read from its start, and so can a small one of row groups.
        if file.packing.is_plain() && offsets.len() > 1 {
            stretches.extend(offsets.iter().map(|offset| {
                let start = file.rows_start + offset - offsets[0];
                (
                    vec![Split {
                        file: file.clone(),
                        start,
                        end: Some(start + step).filter(|&end| end < file.stored.size),
                    }],
                    1,
                )
            }));
        } else if !offsets.is_empty() {
            stretches.push((vec![Split::whole(file)], offsets.len() as u64));
        }
        passed += len;
    }
    stretches
}
