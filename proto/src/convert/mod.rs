//! Between wire types and plain ones. Wire types go no further than the services and the client.

pub mod enums;
pub mod errors;
pub mod spec;
pub mod status;
