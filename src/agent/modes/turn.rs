//! `loopx turn run-once`, whenever the scheduler asks for a Turn.

use crate::agent::driver::{Break, Driver};
use crate::error::Error;
use crate::record::End;

pub async fn run(_: &mut Driver<'_>) -> Result<End, Break> {
    Err(Error::input("the execution mode `turn` is not available yet").into())
}

pub async fn recover_pending(_: &mut Driver<'_>) -> Result<(), Break> {
    Ok(())
}
