
mod field;
pub mod keys;
mod text;

pub use field::{Field, Table, Warnings};
pub use text::read_text;
