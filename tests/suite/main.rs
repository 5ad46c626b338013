//! Tenon as its users meet it. One binary, since linking one for each topic would take longer than the tests.

mod checks;
mod cluster;
mod harness;
mod joining;
mod limits;
mod outputs;
mod property;
mod reading;
