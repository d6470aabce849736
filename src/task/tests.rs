//! Tests of reading and checking tasks.
