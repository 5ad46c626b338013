//! A worker's main loop.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::{Notice, Order};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::attempt::RunningAttempt;
use crate::worker::Worker;

pub const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// Why a worker has stopped taking orders.
#[derive(Debug, PartialEq)]
pub enum Disconnect {
    Released,
    Disconnected,
}

impl Worker {
    /// Carries out orders until they end. No attempt is running when this returns.
    pub async fn serve(self: &Arc<Self>, mut orders: UnboundedReceiver<Order>, notify: impl Fn(Notice)) -> Disconnect {
        let mut running: Option<RunningAttempt> = None;
        let parting = loop {
            let order = match &mut running {
                None => orders.recv().await,
                Some(current) => tokio::select! {
                    order = orders.recv() => order,
                    () = tokio::time::sleep(PROGRESS_EVERY) => {
                        current.progress().into_iter().for_each(&notify);
                        continue;
                    }
                    notice = current.next_notice() => {
                        running.take_if(|_| matches!(notice, Notice::Ended { .. }));
                        notify(notice);
                        continue;
                    }
                },
            };
            match order {
                Some(Order::Run(task)) => running = Some(RunningAttempt::start(self, task)),
                Some(Order::Cancel(attempt)) => {
                    running.iter().filter(|current| current.id == attempt).for_each(RunningAttempt::cancel)
                }
                Some(Order::EndJob(job)) => {
                    running.iter().filter(|current| current.job == job).for_each(RunningAttempt::cancel);
                    self.drop_shuffle_files(job);
                }
                Some(Order::Leave) => break Disconnect::Released,
                None => break Disconnect::Disconnected,
            }
        };
        if let Some(mut current) = running {
            current.cancel();
            while !matches!(current.next_notice().await, Notice::Ended { .. }) {}
        }
        parting
    }
}
