//! Finds the order in which a project's services start.

use super::{Definition, MAIN, Service};
use crate::error::{Error, Result};

pub fn start_order(definition: &Definition) -> Result<Vec<String>> {
    let mut order = Vec::new();
    let mut waiting = Vec::from_iter(&definition.services);
    // What `main` does not wait for still starts before it, so that its entrypoint finds the sidecars' names.
    waiting.sort_by_key(|(name, _)| *name == MAIN);
    while !waiting.is_empty() {
        let is_ready = |service: &Service| service.prerequisites().all(|name| order.iter().any(|done| done == name));
        let Some(next) = waiting.iter().position(|(_, service)| is_ready(service)) else {
            let names = Vec::from_iter(waiting.iter().map(|(name, _)| name.as_str())).join(", ");
            return Err(Error::input(format!(
                "`depends_on` or `links` forms a cycle, so these can never start: {names}"
            )));
        };
        order.push(waiting.remove(next).0.clone());
    }
    Ok(order)
}
