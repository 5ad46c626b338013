//! A job's attempts and partitions as SVG.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use maud::{Markup, html};
use tenon_model::counted;

use crate::dispatcher::messages::AttemptRecord;

const WIDTH: f64 = 1000.0;
const LABEL_WIDTH: f64 = 80.0;
const LANE: f64 = 26.0;
const STAGE_COLOURS: usize = 4;
const BARS_HEIGHT: f64 = 90.0;
const MAX_BARS: usize = 250;

/// A lane for each worker, and in it a bar for each attempt.
pub fn timeline(attempts: &[AttemptRecord]) -> Markup {
    let workers: Vec<_> = attempts.iter().map(|attempt| attempt.worker).collect::<BTreeSet<_>>().into_iter().collect();
    let start = attempts.iter().map(|attempt| attempt.started).min().unwrap_or_default();
    let seconds = attempts.iter().map(|attempt| (attempt.ended - start).as_secs_f64()).fold(1e-3, f64::max);
    let x = |time: std::time::Duration| LABEL_WIDTH + (time - start).as_secs_f64() / seconds * (WIDTH - LABEL_WIDTH);
    let bottom = LANE * workers.len() as f64;
    html! {
        svg role="img" aria-label="Task attempts by worker" viewBox={ "0 0 " (WIDTH) " " (bottom + 16.0) } {
            @for (lane, worker) in workers.iter().enumerate() { text x="0" y=(LANE * lane as f64 + 16.0) { "worker " (worker) } }
            @for attempt in attempts {
                @let class = if attempt.succeeded { format!("stage{}", attempt.stage % STAGE_COLOURS) } else { "lost".to_owned() };
                @let lane = workers.partition_point(|worker| *worker < attempt.worker) as f64;
                rect class=(class) x=(x(attempt.started)) y=(LANE * lane) width=((x(attempt.ended) - x(attempt.started) - 1.0).max(1.0)) height=(LANE - 4.0) rx="2" {
                    title { (format!("stage {}, task {}: {:.1?}", attempt.stage + 1, attempt.task + 1, attempt.ended - attempt.started)) }
                }
            }
            text x=(LABEL_WIDTH) y=(bottom + 12.0) { "0" }
            text x=(WIDTH) y=(bottom + 12.0) text-anchor="end" { (format!("{seconds:.2} s")) }
        }
        p.quiet { "A colour for each stage. Red attempts failed or were lost." }
    }
}

/// A bar for each partition, or if there are many, for the largest of some neighbours.
pub fn partitions(bytes: &[u64]) -> Markup {
    let bars: Vec<u64> =
        bytes.chunks(bytes.len().div_ceil(MAX_BARS)).filter_map(|some| some.iter().copied().max()).collect();
    let (largest, step) = (bars.iter().copied().max().unwrap_or(0), (WIDTH / bars.len() as f64).min(60.0));
    html! {
        svg role="img" aria-label="Partition sizes" viewBox={ "0 0 " (WIDTH) " " (BARS_HEIGHT) } {
            @for (index, &size) in bars.iter().enumerate() {
                @let height = BARS_HEIGHT * size as f64 / largest.max(1) as f64;
                rect.stage0 x=(step * index as f64) y=(BARS_HEIGHT - height) width=(step * 0.85) height=(height) { title { (ByteSize(size)) } }
            }
        }
        p.quiet { (counted(bytes.len() as u64, "partition")) ": " (ByteSize(bytes.iter().sum::<u64>() / bytes.len() as u64)) " on average, and " (ByteSize(largest)) " at most." }
    }
}
