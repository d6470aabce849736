//! A setting, with what reads it.

use crate::config::Setting;
use crate::error::Result;
use crate::syntax::Field;

pub type Reader<T> = fn(&mut T, &Field) -> Result<()>;

pub struct Row<T> {
    pub setting: Setting,
    pub read: Reader<T>,
}
