//! What Prometheus can scrape.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tenon_model::{JobState, JobStatus, WorkerStatus};

type Labels = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    jobs_ended: Family<Labels, Counter>,
    job_seconds: Histogram,
    rows: Family<Labels, Counter>,
    bytes: Family<Labels, Counter>,
    task_retries: Counter,
    workers: Family<Labels, Gauge>,
    jobs_running: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let job_seconds = Histogram::new(exponential_buckets(0.0625, 4.0, 10));
        let mut metrics = Metrics {
            registry: Registry::with_prefix("tenon"),
            jobs_ended: Default::default(),
            job_seconds,
            rows: Default::default(),
            bytes: Default::default(),
            task_retries: Default::default(),
            workers: Default::default(),
            jobs_running: Default::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("jobs_ended", "Jobs that have ended, by how", metrics.jobs_ended.clone());
        registry.register("job_duration_seconds", "From a job's submission to its end", metrics.job_seconds.clone());
        registry.register("rows", "Rows of ended jobs, by what became of them", metrics.rows.clone());
        registry.register("moved_bytes", "Bytes that ended jobs have moved, by why", metrics.bytes.clone());
        registry.register(
            "task_retries",
            "Attempts of ended jobs that had to be repeated",
            metrics.task_retries.clone(),
        );
        registry.register("workers", "Live workers, by what they are doing", metrics.workers.clone());
        registry.register("jobs_running", "Jobs that are waiting or under way", metrics.jobs_running.clone());
        metrics
    }
}

impl Metrics {
    pub fn count_job(&self, job: &JobStatus, took: Duration) {
        let (report, tables) = (&job.report, job.report.tables.iter().map(|table| table.counts));
        self.jobs_ended.get_or_create(&[("state", job.state.name())]).inc();
        self.job_seconds.observe(took.as_secs_f64());
        self.task_retries.inc_by(report.task_retries);
        let written = if job.state == JobState::Succeeded { report.rows_written } else { 0 };
        for (fate, rows) in [
            ("read", tables.clone().map(|counts| counts.read).sum()),
            ("rejected", tables.map(|counts| counts.rejected).sum()),
            ("written", written),
        ] {
            self.rows.get_or_create(&[("fate", fate)]).inc_by(rows);
        }
        for (why, bytes) in report.io.moved() {
            self.bytes.get_or_create(&[("reason", why)]).inc_by(bytes);
        }
    }

    /// In Prometheus's own text format, which differs from OpenMetrics in giving a counter's full name.
    pub fn encode(&self, workers: &[WorkerStatus], jobs_running: usize) -> String {
        for (state, busy) in [("busy", true), ("idle", false)] {
            self.workers
                .get_or_create(&[("state", state)])
                .set(workers.iter().filter(|worker| worker.busy == busy).count() as i64);
        }
        self.jobs_running.set(jobs_running as i64);
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        let counters: Vec<&str> =
            text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
        let rename = |renamed: String, name: &&str| renamed.replace(&format!(" {name} "), &format!(" {name}_total "));
        counters.iter().fold(text.replace("# EOF\n", ""), rename)
    }
}
