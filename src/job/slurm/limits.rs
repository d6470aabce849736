//! What a cluster allows: the size of an array, and the time of a job.

use super::flags::SbatchFlags;
use crate::error::{Error, Result};
use crate::job::queue::{command, run};

pub struct Limits {
    pub array_size: usize,
    /// What the user asks for, or else what the partition allows.
    pub minutes: Option<u64>,
}

impl Limits {
    /// Of several clusters, the lowest: sbatch has yet to choose one.
    pub async fn ask(flags: SbatchFlags<'_>, chosen_cluster: Option<&str>) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let clusters = chosen_cluster.or(flags.clusters()).map(str::to_owned);
        let clusters = clusters.or_else(|| variable("SBATCH_CLUSTERS")).or_else(|| variable("SLURM_CLUSTERS"));
        let partitions = flags.partitions().map(str::to_owned).or_else(|| variable("SBATCH_PARTITION"));
        let mut sizes = Vec::new();
        let mut times = Vec::new();
        for cluster in clusters.as_deref().unwrap_or_default().split(',') {
            let cluster = Some(cluster).filter(|name| !["", "all"].contains(name));
            sizes.extend(array_sizes(&run(command("scontrol", cluster).args(["show", "config"])).await?));
            // A site may hide its partitions. Sbatch then says what is wrong with a time.
            let listing = run(command("scontrol", cluster).args(["show", "partition", "--oneliner", "--all"])).await;
            times.extend(longest_time(&listing.unwrap_or_default(), partitions.as_deref()));
        }
        let no_arrays = || Error::failed("this cluster allows no job arrays").hint("spread the job with --shard");
        Ok(Self {
            array_size: sizes.into_iter().min().filter(|&size| size > 0).ok_or_else(no_arrays)?,
            minutes: flags.time().map_or(times.into_iter().min(), minutes),
        })
    }
}

/// Slurm has two limits on an array.
fn array_sizes(config: &str) -> Vec<usize> {
    let limit = |name: &str| {
        let value = config.split_once(name)?.1.trim_start_matches([' ', '=']);
        value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    ["MaxArraySize", "max_array_tasks"].into_iter().filter_map(limit).collect()
}

/// Of the `named` partitions, or of the default one. `None` if one of them has no limit.
fn longest_time(listing: &str, named: Option<&str>) -> Option<u64> {
    fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
        line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
    let is_used = |line: &&str| match named {
        Some(names) => names.split(',').any(|name| value(line, "PartitionName") == Some(name)),
        None => value(line, "Default") == Some("YES"),
    };
    let times = listing.lines().filter(is_used).map(|line| minutes(value(line, "MaxTime")?));
    times.collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// Of a time in any of Slurm's forms. `None` for no limit.
fn minutes(time: &str) -> Option<u64> {
    let units: &[u64] = match (time.contains('-'), time.matches(':').count()) {
        (true, _) => &[86400, 3600, 60, 1],
        (false, 2) => &[3600, 60, 1],
        (false, _) => &[60, 1],
    };
    let parts = time.split(['-', ':']).zip(units).map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    Some(parts.sum::<Option<u64>>()?.div_ceil(60)).filter(|&minutes| minutes > 0)
}

/// Whether sbatch may take fewer jobs. Slurm has one sentence for all limits of an account or a QOS.
pub fn may_be_about_submitted_jobs(refusal: &Error) -> bool {
    let said = refusal.to_string();
    ["MaxSubmit", "GrpSubmit", "job submit limit"].iter().any(|words| said.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_time_is_read() {
        for (time, expected) in
            [("90", 90), ("1:30", 2), ("02:00:00", 120), ("1-2", 1560), ("1-00:05", 1445), ("2-00:00:00", 2880)]
        {
            assert_eq!(minutes(time), Some(expected), "{time}");
        }
        assert!(["UNLIMITED", "infinite", "0", "-1", ""].iter().all(|time| minutes(time).is_none()));
    }

    #[test]
    fn the_limit_is_that_of_the_partitions_in_use() {
        let listing = "PartitionName=short Default=YES DefaultTime=00:10:00 MaxTime=01:00:00\n\
                       PartitionName=long Default=NO MaxTime=1-00:00:00\nPartitionName=any Default=NO MaxTime=UNLIMITED";
        let named = [None, Some("long"), Some("short,long"), Some("short,any"), Some("other")];
        assert_eq!(named.map(|names| longest_time(listing, names)), [Some(60), Some(1440), Some(1440), None, None]);
    }
}
