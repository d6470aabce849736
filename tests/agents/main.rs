//! Every agent under the same fence, clock and grader: `cargo test --test agents`. Only the model is a stand-in.

#[path = "../support/mod.rs"]
mod support;

mod classes;
mod environment;
mod proxies;
mod rounds;
mod six;
mod table;
mod terminus;
mod timed;
