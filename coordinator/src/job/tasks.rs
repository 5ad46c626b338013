//! Cuts work into tasks.

use std::sync::Arc;

use tenon_model::{Capacity, Failure, InputFile, Pairing, Result, Share, Split, grouped};

const MAX_TASKS: u64 = 1_000_000;
/// More tasks than workers even out their differences, and let other jobs in between.
const TASKS_PER_WORKER: u64 = 4;
const MIN_TASK: u64 = 8 << 20;
const MAX_TASK_PER_THREAD: u64 = 128 << 20;

/// How many bytes a task of a cluster should take, out of `total`.
pub fn task_bytes(total: u64, capacity: Capacity) -> u64 {
    let even_share = total.div_ceil(TASKS_PER_WORKER * capacity.workers as u64);
    even_share.clamp(MIN_TASK, MAX_TASK_PER_THREAD * capacity.budget.threads as u64).max(total / MAX_TASKS * 2)
}

/// The files up to about this many bytes into them.
pub fn front_of(files: &[Arc<InputFile>], mut bytes: u64) -> Vec<Split> {
    let mut splits = Vec::new();
    for whole in files.iter().map(Split::whole) {
        let Some(left) = bytes.checked_sub(whole.stored_bytes()) else {
            splits.push(Split { end: Some(whole.file.stored.size - whole.stored_bytes() + bytes), ..whole });
            break;
        };
        splits.push(whole);
        bytes = left;
    }
    splits
}

/// The splits of each task, in reading order. Large files are cut up, and small ones share a task.
pub fn split_files(files: Vec<Split>, task_bytes: u64) -> Result<Vec<Vec<Split>>> {
    let mut tasks: Vec<Vec<Split>> = Vec::new();
    let mut room_in_last = 0;
    for whole in files {
        let bytes = whole.stored_bytes();
        if bytes > task_bytes && whole.file.packing.is_plain() {
            let count = bytes.div_ceil(task_bytes);
            if tasks.len() as u64 + count > MAX_TASKS {
                return Err(Failure::usage(format!(
                    "--split-size would make more than {} tasks; raise it",
                    grouped(MAX_TASKS)
                )));
            }
            let starts = (0..count).map(|nth| whole.start + nth * task_bytes);
            tasks.extend(starts.map(|start| {
                let end = Some(start + task_bytes).filter(|&end| end < whole.start + bytes).or(whole.end);
                vec![Split { file: whole.file.clone(), start, end }]
            }));
            room_in_last = 0;
        } else if let Some(last) = tasks.last_mut().filter(|_| bytes < room_in_last) {
            last.push(whole);
            room_in_last -= bytes;
        } else {
            tasks.push(vec![whole]);
            room_in_last = task_bytes.saturating_sub(bytes);
        }
    }
    Ok(tasks)
}

/// The pairings of a shuffle that hold anything, with their bytes. `hot_totals` are the hot keys, each with
/// the number of probe rows that have it.
pub fn pairings(
    partitions: usize,
    build_bytes: &[u64],
    probe_bytes: &[u64],
    hot_totals: Vec<(Vec<u8>, u64)>,
) -> Vec<(Pairing, u64)> {
    let bytes = |sizes: &[u64], partition: usize| sizes.get(partition).copied().unwrap_or(0);
    let cold = (0..partitions).map(|partition| Pairing { build: partition, probe: partition, share: Share::Whole });
    let mut totals = Some(Share::PartWithTotals(hot_totals));
    let hot = (partitions..probe_bytes.len().max(build_bytes.len())).map(|probe| Pairing {
        build: partitions,
        probe,
        share: totals.take().unwrap_or(Share::Part),
    });
    let sized = cold.chain(hot).map(|pairing| {
        let (build, probe) = (bytes(build_bytes, pairing.build), bytes(probe_bytes, pairing.probe));
        let has_work = probe > 0 || pairing.share != Share::Part;
        (pairing, if has_work { build + probe } else { 0 })
    });
    sized.filter(|(_, bytes)| *bytes > 0).collect()
}

/// Merges small neighbouring partitions into tasks of about `task_bytes`.
pub fn pack<T>(partitions: Vec<(T, u64)>, task_bytes: u64) -> Vec<(Vec<T>, u64)> {
    let mut tasks: Vec<(Vec<T>, u64)> = Vec::new();
    for (partition, bytes) in partitions {
        match tasks.last_mut() {
            Some((last, filled)) if *filled + bytes / 2 <= task_bytes => {
                last.push(partition);
                *filled += bytes;
            }
            _ => tasks.push((vec![partition], bytes)),
        }
    }
    tasks
}
