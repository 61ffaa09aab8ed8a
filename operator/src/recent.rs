//! A map that forgets, so that nothing has to be cleaned up after a resource that is gone.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

pub struct Recent<V> {
    lifetime: Duration,
    entries: Mutex<HashMap<String, (V, Instant)>>,
}

impl<V: Clone> Recent<V> {
    pub fn lasting(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub fn get(&self, key: &str) -> Option<V> {
        self.dated(key).map(|(value, _)| value)
    }

    /// The value, and when it was set.
    pub fn dated(&self, key: &str) -> Option<(V, Instant)> {
        let entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.get(key).filter(|(_, at)| at.elapsed() < self.lifetime).cloned()
    }

    pub fn set(&self, key: &str, value: V) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.len() == entries.capacity() {
            entries.retain(|_, (_, at)| at.elapsed() < self.lifetime);
        }
        entries.insert(key.to_owned(), (value, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_expired_is_neither_returned_nor_kept() {
        let recent = Recent::lasting(Duration::ZERO);
        (0..1000).for_each(|key| recent.set(&key.to_string(), key));
        assert_eq!(recent.get("999"), None);
        assert!(recent.entries.lock().unwrap().len() < 10);
    }
}
