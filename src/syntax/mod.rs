//! Reading files that users write: text, YAML, `.env` and variables.

mod digest;
pub mod dotenv;
mod field;
mod interpolate;
pub mod keys;
mod path;
mod text;
pub mod yaml;

pub use digest::sha256_of;
pub use field::{Field, Table, Warnings};
pub use interpolate::{Fallback, Lookup, interpolate};
pub use path::{folder_name, plain_relative};
pub use text::{blame_pasting, read_text};

/// Variables by name.
pub type Vars = std::collections::BTreeMap<String, String>;
