//! The default bounds and the allocator's habits, which follow from the memory that the container gives this process.

use std::time::Duration;

use keylane_model::{Size, limits::MIB};
use keylane_server::Bounds;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The bounds are reckoned for at least this much.
const LEAST: usize = 256 * MIB;

/// With less, memory counts for more than speed.
const TIGHT: usize = 2048 * MIB;

/// The allocator keeps freed memory for some seconds. Unless it is asked, an idle process never gives that back.
const TIDYING: Duration = Duration::from_secs(1);

/// What a broker may use in all.
#[derive(Clone, Copy)]
pub struct Memory(usize);

impl Memory {
    /// The limit of this process's cgroup, or else the machine's memory. Only Linux has either to give.
    pub fn of_container() -> Self {
        let limit = || {
            let (id, mut system) = (sysinfo::get_current_pid().ok()?, System::new().ok()?);
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, ProcessRefreshKind::nothing());
            usize::try_from(system.process(id)?.cgroup_limits()?.total_memory).ok()
        };
        let limit = limit().unwrap_or(usize::MAX);
        if limit < LEAST {
            let (limit, least) = (Size(limit as u64), Size(LEAST as u64));
            tracing::warn!(%limit, %least, "a flood can take more memory than this container has; raise its limit");
        }
        Self(limit)
    }

    /// Keeping freed memory and using huge pages are faster, but can double what a flood of large bodies takes.
    pub fn tune_allocator(self) {
        if self.0 < TIGHT {
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        tokio::spawn(async {
            loop {
                tokio::time::sleep(TIDYING).await;
                mimalloc::collect(false);
            }
        });
    }

    /// Readers of other projects' streams take a quarter as much again, and a snapshot more while it is written.
    pub fn lanes(self) -> usize {
        (self.0 / 5).min(1024 * MIB)
    }

    pub fn cache(self) -> usize {
        (self.0 / 32).min(64 * MIB)
    }

    /// The most is enough for 26 million idempotency keys.
    pub fn index(self) -> usize {
        (self.0 / 32).min(64 * MIB)
    }

    pub fn bounds(self) -> Bounds {
        let most = Bounds::default();
        let bodies = |most| (self.0 / 16).clamp(Bounds::LEAST_BYTES, most);
        Bounds {
            connections: (self.0 / (128 << 10)).min(most.connections),
            requests: (self.0 / (256 << 10)).min(most.requests),
            request_bytes: bodies(most.request_bytes),
            reply_bytes: bodies(most.reply_bytes),
            ..most
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn defaults(limit: usize) -> ([usize; 5], [usize; 2]) {
        let (memory, bounds) = (Memory(limit), Memory(limit).bounds());
        let bytes = [memory.lanes(), memory.cache(), memory.index(), bounds.request_bytes, bounds.reply_bytes];
        (bytes.map(|bytes| bytes / MIB), [bounds.connections, bounds.requests])
    }

    #[test]
    fn the_defaults_grow_with_the_limit_up_to_5_gib() {
        assert_eq!(defaults(LEAST), ([51, 8, 8, 32, 32], [2048, 1024]));
        assert_eq!(defaults(5120 * MIB), ([1024, 64, 64, 128, 128], [32_768, 8192]));
        assert_eq!(defaults(usize::MAX), defaults(5120 * MIB));
    }
}
