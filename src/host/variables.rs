//! nodeboot's environment variables: the configuration's over the process's own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub type Map = BTreeMap<String, String>;

/// Clones share their variables. The process's own cannot be changed safely once it has threads.
#[derive(Clone, Default)]
pub struct Variables {
    inherited: Arc<Map>,
    configured: Arc<Mutex<Map>>,
}

impl Variables {
    pub fn of_process() -> Self {
        let text = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            inherited: Arc::new(text.collect()),
            ..Self::default()
        }
    }

    /// What the configuration adds. Programs that nodeboot starts get these too.
    pub fn configured(&self) -> MutexGuard<'_, Map> {
        (self.configured.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// A copy that has `configured` in place of the configuration's.
    pub fn with(&self, configured: Map) -> Self {
        Self {
            inherited: self.inherited.clone(),
            configured: Arc::new(Mutex::new(configured)),
        }
    }

    /// A variable's value, unless it is empty.
    pub fn get(&self, name: &str) -> Option<String> {
        let configured = self.configured().get(name).cloned();
        let value = configured.or_else(|| self.inherited.get(name).cloned());
        value.filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, name: &str) -> bool {
        (self.get(name)).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}
