//! The limits that really hold in the container. An engine may accept one and not enforce it.

use crate::protocol::Measures;
use crate::{cgroup, sys};

pub fn take(folders: &[String]) -> Measures {
    Measures {
        nano_cpus: cgroup::nano_cpus(),
        memory_bytes: cgroup::memory_limit_bytes(),
        open_files: open_files(),
        free_disk_bytes: folders.iter().filter_map(|folder| sys::free_disk_bytes(folder)).min(),
    }
}

/// Our own limit is that of an exec, which runc does not always set.
fn open_files() -> Option<(u64, u64)> {
    let limits = std::fs::read_to_string("/proc/1/limits").ok()?;
    let mut numbers = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace();
    numbers.next()?.parse().ok().zip(numbers.next()?.parse().ok())
}
