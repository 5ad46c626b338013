//! What the scheduler does when things go wrong, one story at a time.

use std::time::Duration;

use tenon_model::FailureKind;

use super::protocol::Cause;
use super::simulation::{WORKER_WAIT, World};

#[test]
fn a_dead_workers_task_goes_to_another() {
    let mut world = World::new(2, 8);
    world.submit(1, &[1]);
    world.kill(0);
    assert_eq!(world.task_of(1), Some((0, 0)));
    world.finish(1);
    assert_eq!(world.ended[&1], Ok(()));
}

/// Worker 1 has died with the output of a map task, which worker 0 is running again.
fn after_losing_a_shuffle_file() -> World {
    let mut world = World::new(2, 8);
    world.submit(1, &[2, 3]);
    world.finish(0);
    world.finish(1);
    world.kill(1);
    world.finish(0);
    world
}

#[test]
fn only_the_lost_shuffle_files_are_made_again() {
    let mut world = after_losing_a_shuffle_file();
    assert_eq!(world.task_of(0), Some((0, 1)));
    world.settle();
    let (maps, reduces, again) = (2, 3, 2);
    assert_eq!(world.launches, maps + reduces + again);
}

#[test]
fn a_shuffle_file_that_is_made_again_differently_is_never_read() {
    let mut world = after_losing_a_shuffle_file();
    world.routing_digest += 1;
    world.finish(0);
    assert_eq!((world.ended[&1], world.task_of(0)), (Err(Cause::ShuffleDiffers), None));
}

#[test]
fn one_damaged_shuffle_file_condemns_all_of_its_workers() {
    let mut world = World::new(1, 2);
    world.submit(1, &[5, 1]);
    let first = world.workers[&0].unwrap().attempt;
    (0..5).for_each(|_| world.finish(0));
    world.end(0, 0, Some(FailureKind::ShuffleLost(vec![first])));
    world.settle();
    assert_eq!((world.ended[&1], world.launches), (Ok(()), 2 * (5 + 1)));
}

#[test]
fn a_wrong_guess_runs_again_from_the_proven_start_and_its_error_is_forgotten() {
    let mut world = World::new(2, 1);
    world.submit(1, &[2]);
    world.end(1, 7, Some(FailureKind::Data));
    world.finish(0);
    assert_eq!(world.workers[&0].unwrap().proven_start, Some(100));
    world.finish(0);
    assert_eq!(world.ended[&1], Ok(()));
}

#[test]
fn a_straggler_is_raced_and_the_loser_does_not_count() {
    let mut world = World::new(2, 8);
    world.submit(1, &[2]);
    world.finish(0);
    world.wait(Duration::from_secs(4));
    assert_eq!((world.task_of(0), world.task_of(1)), (Some((0, 1)), Some((0, 1))));
    world.finish(0);
    assert!(world.workers[&1].unwrap().cancelled);
    world.finish(1);
    assert_eq!(world.ended[&1], Ok(()));
}

#[test]
fn a_worker_that_keeps_failing_is_set_aside_for_a_while() {
    let mut world = World::new(2, 8);
    world.submit(1, &[5]);
    world.end(0, 0, Some(FailureKind::Io));
    world.end(0, 0, Some(FailureKind::Io));
    assert_eq!(world.task_of(0), None);
    world.wait(Duration::from_secs(30));
    assert!(world.task_of(0).is_some());
}

#[test]
fn a_draining_worker_stays_while_its_shuffle_files_are_needed() {
    let mut world = World::new(2, 8);
    world.submit(1, &[2, 2]);
    world.drain(0);
    world.finish(0);
    world.finish(1);
    world.wait(Duration::from_secs(1));
    assert_eq!(world.task_of(0), None);
    world.settle();
    assert_eq!((world.workers.len(), world.launches), (1, 4));
}

#[test]
fn a_small_job_does_not_wait_for_a_large_one() {
    let mut world = World::new(2, 8);
    world.submit(1, &[1000]);
    world.submit(2, &[1]);
    world.finish(0);
    world.finish(0);
    assert_eq!(world.ended.keys().collect::<Vec<_>>(), [&2]);
}

#[test]
fn a_job_without_workers_gives_up() {
    let mut world = World::new(0, 8);
    world.submit(1, &[1]);
    world.wait(Duration::ZERO);
    world.wait(WORKER_WAIT);
    assert_eq!(world.ended[&1], Err(Cause::NoWorkers));
}
