//! The container's own counters, under cgroup v2 or v1. A counter that cannot be read is simply absent.

fn counter(file: &str, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

pub fn oom_kills() -> u64 {
    counter("memory.events", "oom_kill ").or_else(|| counter("memory/memory.oom_control", "oom_kill ")).unwrap_or(0)
}

pub fn peak_memory_bytes() -> Option<u64> {
    counter("memory.peak", "").or_else(|| counter("memory/memory.max_usage_in_bytes", ""))
}

/// Without the cache of files, which gives way before a process is killed.
pub fn held_memory_bytes() -> Option<u64> {
    let v2 = || Some(counter("memory.stat", "anon ")? + counter("memory.stat", "shmem ")?);
    let v1 = || Some(counter("memory/memory.stat", "total_rss ")? + counter("memory/memory.stat", "total_shmem ")?);
    v2().or_else(v1)
}

pub fn cpu_ms() -> Option<u64> {
    let v1 = || counter("cpuacct/cpuacct.usage", "").map(|nanoseconds| nanoseconds / 1_000_000);
    counter("cpu.stat", "usage_usec ").map(|microseconds| microseconds / 1000).or_else(v1)
}

pub fn memory_limit_bytes() -> Option<u64> {
    counter("memory.max", "").or_else(|| counter("memory/memory.limit_in_bytes", ""))
}

/// In billionths of a CPU. No limit is `max` or `-1`, and so no number.
pub fn nano_cpus() -> Option<u64> {
    let v2 = || {
        let both = std::fs::read_to_string("/sys/fs/cgroup/cpu.max").ok()?;
        let (quota, period) = both.trim().split_once(' ')?;
        quota.parse().ok().zip(period.parse().ok())
    };
    let v1 = || counter("cpu/cpu.cfs_quota_us", "").zip(counter("cpu/cpu.cfs_period_us", ""));
    let (quota, period): (u64, u64) = v2().or_else(v1)?;
    quota.checked_mul(1_000_000_000)?.checked_div(period)
}
