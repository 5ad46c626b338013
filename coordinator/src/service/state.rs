//! What the gRPC services share.

use std::sync::Arc;

use tenon_model::Result;
use tenon_proto::status_of;
use tonic::Status;

use crate::registry::Registry;

pub type Answer<T> = Result<tonic::Response<T>, Status>;

#[derive(Clone)]
pub struct Service {
    pub registry: Arc<Registry>,
}

impl Service {
    /// Runs file work away from tokio's threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(Service) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(service))
            .await
            .map_err(|error| Status::internal(error.to_string()))?
            .map_err(status_of)
    }
}
