//! Tenon as its users meet it. One binary, since linking one for each topic would take longer than the tests.

mod checks;
mod cluster;
mod faults;
mod formats;
mod grouping;
mod harness;
mod joining;
mod limits;
mod more_joins;
mod outputs;
mod property;
mod reading;
