//! The environment that nodeboot works in: the configuration's variables over the process's own.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

pub type Variables = BTreeMap<String, String>;

/// The process's own environment cannot be changed safely once there are threads.
static CONFIGURED: Mutex<Variables> = Mutex::new(Variables::new());

pub fn adopt(variables: Variables) {
    *CONFIGURED.lock().unwrap_or_else(PoisonError::into_inner) = variables;
}

/// What the configuration adds, which programs that nodeboot starts get too.
pub fn configured() -> Variables {
    (CONFIGURED.lock().unwrap_or_else(PoisonError::into_inner)).clone()
}

/// A variable's value, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    variable_under(&configured(), name)
}

pub fn variable_under(variables: &Variables, name: &str) -> Option<String> {
    let value = variables.get(name).cloned();
    (value.or_else(|| std::env::var(name).ok())).filter(|value| !value.is_empty())
}
