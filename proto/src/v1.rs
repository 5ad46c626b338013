//! The code that is generated from the protos.

tonic::include_proto!("tenon.v1");
