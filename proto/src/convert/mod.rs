//! Between wire types and plain ones. Wire types go no further than the services and the client.

mod spec;
mod status;

use std::error::Error;

use tenon_model::{BadRows, Failure, FailureKind, Format, How, JobState, Mode, Multiple, Result, Role, Side, Strategy};
use tonic::{Code, Status};

use crate::v1;

/// A plain value that travels as an enum of the protos.
pub trait WireEnum: Copy + PartialEq + 'static {
    /// Each value with its number on the wire.
    const NUMBERS: &[(Self, i32)];
    /// What 0 stands for.
    const UNSPECIFIED: Self;

    fn to_wire(self) -> i32 {
        Self::NUMBERS.iter().find(|(value, _)| *value == self).map_or(0, |(_, number)| *number)
    }

    /// An unknown number is refused, since taking the default for it would quietly run another job.
    fn from_wire(number: i32) -> Result<Self> {
        let known = Self::NUMBERS.iter().find(|(_, other)| *other == number).map(|(value, _)| *value);
        known
            .or((number == 0).then_some(Self::UNSPECIFIED))
            .ok_or_else(|| Failure::usage(format!("the enum value {number} is unknown to this version")))
    }
}

macro_rules! wire_enum {
    ($plain:ty as $wire:ident, $unspecified:expr, { $($name:ident = $value:expr),+ $(,)? }) => {
        impl WireEnum for $plain {
            const NUMBERS: &[(Self, i32)] = &[$(($value, v1::$wire::$name as i32)),+];
            const UNSPECIFIED: Self = $unspecified;
        }
    };
}

wire_enum!(How as How, How::Inner, {
    Inner = How::Inner, Left = How::Left, Right = How::Right, Full = How::Full, Semi = How::Semi, Anti = How::Anti,
});
wire_enum!(Multiple as Multiple, Multiple::All, { All = Multiple::All, First = Multiple::First, Last = Multiple::Last });
wire_enum!(Option<Strategy> as Strategy, None, { Broadcast = Some(Strategy::Broadcast), Shuffle = Some(Strategy::Shuffle) });
wire_enum!(Option<Format> as Format, None, { Csv = Some(Format::Csv), Tsv = Some(Format::Tsv), Hive = Some(Format::Hive) });
wire_enum!(BadRows as BadRows, BadRows::Error, { Error = BadRows::Error, Skip = BadRows::Skip, Pad = BadRows::Pad });
wire_enum!(Mode as Mode, Mode::Run, { Run = Mode::Run, DryRun = Mode::DryRun, Explain = Mode::Explain });
wire_enum!(JobState as JobState, JobState::Running, {
    Running = JobState::Running, Succeeded = JobState::Succeeded, Failed = JobState::Failed,
    Cancelled = JobState::Cancelled,
});
wire_enum!(Role as OutputRole, Role::Rows, {
    Rows = Role::Rows, UnmatchedLeft = Role::Unmatched(Side::Left), UnmatchedRight = Role::Unmatched(Side::Right),
    Rejects = Role::Rejects(None), RejectsLeft = Role::Rejects(Some(Side::Left)),
    RejectsRight = Role::Rejects(Some(Side::Right)),
});

pub fn status_of(failure: Failure) -> Status {
    let code = match failure.kind {
        FailureKind::Usage => Code::InvalidArgument,
        FailureKind::Data => Code::DataLoss,
        FailureKind::InputChanged => Code::Aborted,
        FailureKind::Cancelled => Code::Cancelled,
        FailureKind::Io | FailureKind::ShuffleLost(_) | FailureKind::TableTooLarge => Code::Internal,
    };
    Status::new(code, failure.to_string())
}

/// What a failed call to `peer` means to the caller.
pub fn failure_of(status: &Status, peer: &str) -> Failure {
    match (status.code(), status.source()) {
        (_, Some(cause)) => Failure::io(format!("cannot reach {peer}: {}", explain(cause))),
        (Code::InvalidArgument | Code::NotFound | Code::AlreadyExists, _) => Failure::usage(status.message()),
        (Code::Aborted, _) => Failure::new(FailureKind::InputChanged, status.message()),
        _ => Failure::io(format!("{peer}: {}", status.message())),
    }
}

/// The innermost cause, since the outer ones say only "transport error".
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
