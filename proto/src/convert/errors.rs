//! Between failures and gRPC statuses.

use std::error::Error;

use tenon_model::{Failure, FailureKind};
use tonic::{Code, Status};

use crate::tls::with_certificate_advice;

pub fn status_of(failure: Failure) -> Status {
    let code = match failure.kind {
        FailureKind::Usage => Code::InvalidArgument,
        FailureKind::Data => Code::DataLoss,
        FailureKind::Unavailable => Code::Aborted,
        FailureKind::Cancelled => Code::Cancelled,
        _ => Code::Internal,
    };
    Status::new(code, failure.to_string())
}

/// What a failed call to `peer` means to the caller.
pub fn failure_of(status: &Status, peer: &str) -> Failure {
    match (status.code(), status.source()) {
        (_, Some(cause)) => Failure::io(format!("cannot reach {peer}: {}", with_certificate_advice(explain(cause)))),
        (Code::InvalidArgument | Code::NotFound | Code::AlreadyExists, _) => Failure::usage(status.message()),
        (Code::Aborted, _) => Failure::new(FailureKind::Unavailable, status.message()),
        _ => Failure::io(format!("{peer}: {}", status.message())),
    }
}

/// The innermost cause, since the outer ones say only "transport error".
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
