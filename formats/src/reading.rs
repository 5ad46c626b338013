//! What a reader is given.

use tenon_engine::ReadRequest;
use tenon_model::Control;
use tenon_storage::Store;

/// What to read, and with what.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub request: ReadRequest<'a>,
    pub store: &'a Store,
    pub control: &'a Control,
}
