//! A job that fails publishes nothing, and no job harms another's files.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::harness::{Cluster, Folder, Process, table, wait_for};

const JOIN: &str = "tenon join a.csv b.csv --on k --unmatched-left lost.csv";

fn with_old_side_file() -> Folder {
    Folder::with(&[("a.csv", "k,a\n1,x\n2,z\n"), ("b.csv", "k,b\n1,y\n"), ("lost.csv", "old")])
}

fn held_at(folder: &Folder, point: &str, line: &str) -> Process {
    folder.arm(point);
    let job = Process::start(folder, "job", line);
    folder.wait_until_held();
    job
}

fn scratch_folders(folder: &Folder, parent: &str) -> Vec<String> {
    folder.list(parent).into_iter().filter(|name| name.starts_with(".tenon-scratch")).collect()
}

#[test]
fn an_obstacle_before_or_during_the_commit_leaves_every_output_as_it_was() {
    for point in ["commit-begins.1", "publication-starts.3"] {
        let folder = with_old_side_file();
        folder.write("out/part-00000.csv", "old");
        let mut job = held_at(&folder, point, &format!("{JOIN} --unmatched-right new.csv -o out/ --overwrite"));
        assert_eq!(folder.path("new.csv").exists(), point.starts_with("publication"));
        folder.write("out/notes.txt", "mine");
        folder.release();
        assert_eq!(job.exit_code(), Some(1));
        assert!(folder.read("job.log").contains("nothing was published"));
        assert_eq!([folder.read("lost.csv"), folder.read("out/part-00000.csv")], ["old", "old"]);
        assert!(!folder.path("new.csv").exists() && scratch_folders(&folder, ".").is_empty());
    }
}

#[test]
fn a_stream_that_fails_keeps_the_files_from_being_published() {
    let cluster = Cluster::with_token(with_old_side_file(), "", 1);
    for place in ["", "TENON_COORDINATOR="] {
        // The check holds the rows back until the job has ended.
        cluster.run(&format!("{place} {JOIN} --max-unmatched 5 --overwrite >/dev/full")).fails(1, &["standard output"]);
        assert_eq!(cluster.read("lost.csv"), "old");
    }
}

#[test]
fn a_failed_download_can_be_retried_with_its_request_id() {
    let cluster = Cluster::with_token(with_old_side_file(), "", 1);
    let join = format!("{JOIN} --overwrite --request-id nightly");
    cluster.run(&format!("{join} >/dev/full")).fails(1, &["standard output"]);
    assert_eq!([cluster.run(&join).ok(), cluster.read("lost.csv")], ["k,a,b\n1,x,y\n", "k,a\n2,z\n"]);
}

#[test]
fn a_signal_stops_a_job_whose_reader_has_stalled() {
    let folder = with_old_side_file();
    folder.write("a.csv", table("k,a", 20_000, |row| format!("1,{row:200}.")));
    folder.run("mkfifo pipe").ok();
    let mut job = Process::start(&folder, "job", &format!("{JOIN} --max-unmatched 5 --overwrite -o pipe"));
    let mut pipe = File::open(folder.path("pipe")).unwrap();
    pipe.read_exact(&mut [0]).unwrap();
    job.signal(Signal::TERM);
    assert_eq!((job.exit_code(), folder.read("lost.csv").as_str()), (Some(1), "old"));
    assert_eq!(scratch_folders(&folder, "."), [""; 0]);
}

#[test]
fn a_job_that_is_forced_to_stop_in_its_commit_names_what_it_may_have_published() {
    let folder = with_old_side_file();
    let mut job = held_at(&folder, "publication-starts.2", &format!("{JOIN} --overwrite -o out.csv"));
    job.signal(Signal::TERM);
    job.signal(Signal::INT);
    assert_eq!(job.exit_code(), Some(5));
    assert!(folder.read("job.log").contains("lost.csv"));
}

#[test]
fn a_resumed_commit_keeps_an_output_whose_predecessor_is_gone() {
    let mut cluster = Cluster::with_token(with_old_side_file(), "--state-dir state", 1);
    cluster.write("root/out/part-00000.csv", "old");
    cluster.write("root/lost.csv", "old");
    cluster.arm("publication-starts.2");
    let id = cluster.detach("join a.csv b.csv --on k --unmatched-left cluster:lost.csv -o cluster:out/ --overwrite");
    cluster.wait_until_held();
    // This is what a plain rename leaves.
    cluster.run("rm $(find . -name ready -type f)").ok();
    cluster.write("root/out/notes.txt", "mine");
    cluster.restart_coordinator();
    cluster.job(&id);
    cluster.run(&format!("tenon jobs watch {id}")).fails(5, &["published", "lost.csv"]);
    assert_eq!(cluster.read("root/lost.csv"), "k,a\n2,z\n");
}

#[test]
fn a_report_that_cannot_be_written_stops_the_job_at_its_start_or_has_its_own_exit_code() {
    let folder = with_old_side_file();
    folder.run(&format!("ulimit -f 1; {JOIN} --overwrite --report r.json")).fails(1, &["r.json"]);
    assert_eq!(folder.read("lost.csv"), "old");
    folder.run(&format!("{JOIN} --overwrite --report /dev/full")).fails(5, &["/dev/full", "published", "lost.csv"]);
    assert_eq!(folder.read("lost.csv"), "k,a\n2,z\n");
}

#[test]
fn a_hangup_cleans_up_unless_it_is_ignored() {
    for (prefix, code) in [("", 1), ("nohup", 0)] {
        let folder = with_old_side_file();
        let mut job = held_at(&folder, "map-starts.1", &format!("{prefix} {JOIN} --overwrite -o out.csv"));
        job.signal(Signal::HUP);
        if prefix.is_empty() {
            job.exit_code();
        }
        folder.release();
        assert_eq!((job.exit_code(), folder.path("out.csv").exists()), (Some(code), code == 0));
        assert_eq!(scratch_folders(&folder, "."), [""; 0]);
    }
}

#[test]
fn a_free_lock_proves_a_folder_abandoned_only_on_the_same_machine() {
    let folder = with_old_side_file();
    held_at(&folder, "map-starts.1", &format!("{JOIN} --overwrite")).signal(Signal::KILL);
    assert_eq!(scratch_folders(&folder, ".").len(), 1);
    for name in ["running", "ancient"] {
        folder.write(&format!(".tenon-scratch-{name}/lock"), "another machine");
    }
    let long_ago = SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    File::open(folder.path(".tenon-scratch-ancient/lock")).unwrap().set_modified(long_ago).unwrap();
    folder.run(&format!("{JOIN} --overwrite")).ok();
    assert_eq!(scratch_folders(&folder, "."), [".tenon-scratch-running"]);
}

#[test]
fn a_local_job_spares_the_folders_of_a_coordinator_that_is_down() {
    let mut cluster = Cluster::with_token(with_old_side_file(), "--state-dir state", 1);
    cluster.arm("commit-begins.1");
    let id = cluster.detach("join a.csv b.csv --on k -o cluster:out.csv");
    cluster.wait_until_held();
    cluster.coordinator.signal(Signal::KILL);
    cluster.coordinator.exit_code();
    cluster.run("TENON_COORDINATOR= tenon join a.csv b.csv --on k -o root/other.csv").ok();
    cluster.start_coordinator();
    assert_eq!(cluster.job(&id)["state"], "succeeded");
    assert_eq!(cluster.read("root/out.csv"), "k,a,b\n1,x,y\n");
    assert_eq!(cluster.run("stat -c %a state state/* | sort -u").ok(), "600\n700\n");
}

#[test]
fn a_worker_makes_its_temporary_folder_again() {
    let cluster = Cluster::with_token(with_old_side_file(), "", 1);
    for strategy in ["shuffle", "broadcast"] {
        cluster.run("rm -r worker1").ok();
        assert_eq!(cluster.run(&format!("tenon join a.csv b.csv --on k --strategy {strategy}")).ok(), "k,a,b\n1,x,y\n");
        wait_for("its lock", || cluster.files_under("worker1").into_iter().find(|name| name.ends_with("/lock")));
    }
}
