//! Reading files that users write: text, YAML, `.env` and variables.

mod digest;
pub mod dotenv;
mod field;
mod interpolate;
pub mod keys;
mod text;
pub mod yaml;

pub use digest::sha256_of;
pub use field::{Field, Table, Warnings};
pub use interpolate::{Fallback, Lookup, interpolate};
pub use text::{blame_pasting, read_text};

/// Variables by name.
pub type Vars = std::collections::BTreeMap<String, String>;
