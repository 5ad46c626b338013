//! How fast the scheduler alone hands out tasks: `cargo bench --bench scheduler`.

use std::collections::VecDeque;
use std::time::Instant;

use tenon_coordinator::scheduler::{Action, Event, Policy, Scheduler, StageShape};
use tenon_model::{Bounds, JobId, WorkerId};

const TASKS: usize = 100_000;
const WORKERS: u64 = 1000;

fn main() {
    let mut scheduler = Scheduler::new(Policy::LOCAL, 1);
    let mut events: VecDeque<Event> = (0..WORKERS).map(|worker| Event::WorkerJoined(WorkerId(worker))).collect();
    let shape = StageShape { follows: vec![false; TASKS], reads: Vec::new(), leaves_shuffle_files: true };
    events.push_back(Event::StageAdded(JobId(1), shape, Vec::new()));
    let (started, mut accepted) = (Instant::now(), 0);
    while let Some(event) = events.pop_front() {
        for action in scheduler.handle(started.elapsed(), event) {
            match action {
                Action::Launch { attempt, .. } => {
                    events.push_back(Event::AttemptEnded {
                        attempt,
                        bounds: Bounds::default(),
                        routing_digest: 0,
                        failure: None,
                    });
                }
                Action::Accept(..) => accepted += 1,
                _ => {}
            }
        }
    }
    assert_eq!(accepted, TASKS);
    println!("{TASKS} tasks on {WORKERS} workers: {:.0} a second", TASKS as f64 / started.elapsed().as_secs_f64());
}
