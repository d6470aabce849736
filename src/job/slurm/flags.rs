//! The user's flags for sbatch, read as sbatch reads them, so that nothing of ours replaces them. Pure.

use crate::error::{Error, Result};

/// Sbatch takes any start of a long name that no other name shares.
#[derive(Clone, Copy)]
struct Flag {
    long: &'static str,
    shortest: &'static str,
    letter: Option<char>,
}

const fn flag(long: &'static str, shortest: &'static str, letter: Option<char>) -> Flag {
    Flag { long, shortest, letter }
}

const TIME: Flag = flag("time", "time", Some('t'));
const TIME_MIN: Flag = flag("time-min", "time-", None);
const PARTITION: Flag = flag("partition", "part", Some('p'));
const CLUSTERS: Flag = flag("clusters", "cluster", Some('M'));
const HOLD: Flag = flag("hold", "ho", Some('H'));
const GRES: Flag = flag("gres", "gres", None);
const TRES: Flag = flag("tres-per-task", "tres-p", None);
const OF_MEMORY: [Flag; 3] =
    [flag("mem", "mem", None), flag("mem-per-cpu", "mem-per-c", None), flag("mem-per-gpu", "mem-per-g", None)];
const OF_CPUS: [Flag; 6] = [
    flag("cpus-per-task", "cpus-per-t", Some('c')),
    flag("cpus-per-gpu", "cpus-per-g", None),
    flag("mincpus", "mi", None),
    flag("ntasks", "ntasks", Some('n')),
    flag("ntasks-per-node", "ntasks-per-n", None),
    flag("nodes", "nodes", Some('N')),
];
const OF_GPUS: [Flag; 4] = [
    flag("gpus", "gpus", Some('G')),
    flag("gpus-per-node", "gpus-per-n", None),
    flag("gpus-per-task", "gpus-per-t", None),
    flag("gpus-per-socket", "gpus-per-s", None),
];
/// Each with the reason why ours takes its place.
const REPLACED: [(Flag, &str); 2] = [
    (flag("job-name", "job-n", Some('J')), "the job is found in the queue by a name of its own"),
    (flag("array", "ar", Some('a')), "the array has an element for each trial, and -n says how many run at once"),
];
/// With these no array would ever be released.
const REFUSED: [Flag; 3] = [flag("wait", "wait", Some('W')), flag("wrap", "wr", None), flag("test-only", "te", None)];

#[derive(Clone, Copy)]
pub struct SbatchFlags<'a>(pub &'a [String]);

impl<'a> SbatchFlags<'a> {
    /// Returns warnings.
    pub fn check(self) -> Result<Vec<String>> {
        if let Some(flag) = REFUSED.into_iter().find(|flag| self.has(*flag)) {
            return Err(Error::input(format!("--sbatch cannot pass --{}", flag.long))
                .hint("remove it; `lhtb-docker status` follows a job, and --dry-run shows one"));
        }
        let replaced = REPLACED.into_iter().filter(|(flag, _)| self.has(*flag));
        Ok(replaced.map(|(flag, reason)| format!("sbatch's --{} has no effect: {reason}", flag.long)).collect())
    }

    pub fn time(self) -> Option<&'a str> {
        self.value(TIME)
    }

    /// Slurm refuses a limit below `--time-min`.
    pub fn fixes_time(self) -> bool {
        self.has(TIME) || self.has(TIME_MIN)
    }

    pub fn sets_memory(self) -> bool {
        OF_MEMORY.into_iter().any(|flag| self.has(flag))
    }

    pub fn sets_cpus(self) -> bool {
        let repeats_ours = |flag: Flag| flag.long.starts_with('n') && self.value(flag) == Some("1");
        OF_CPUS.into_iter().any(|flag| self.has(flag) && !repeats_ours(flag)) || self.names(TRES, "cpu")
    }

    pub fn sets_gpus(self) -> bool {
        OF_GPUS.into_iter().any(|flag| self.has(flag)) || self.names(GRES, "gpu") || self.names(TRES, "gpu")
    }

    pub fn gres(self) -> Option<&'a str> {
        self.value(GRES).filter(|gres| !gres.eq_ignore_ascii_case("none"))
    }

    /// Names with commas between them, as `clusters` is.
    pub fn partitions(self) -> Option<&'a str> {
        self.value(PARTITION)
    }

    pub fn clusters(self) -> Option<&'a str> {
        self.value(CLUSTERS)
    }

    pub fn holds(self) -> bool {
        self.has(HOLD)
    }

    fn names(self, flag: Flag, resource: &str) -> bool {
        self.value(flag).is_some_and(|list| list.split([',', ':', '=', '/']).any(|word| word == resource))
    }

    fn has(self, flag: Flag) -> bool {
        self.value(flag).is_some()
    }

    /// The last one's. It means nothing for a flag that takes none.
    fn value(self, flag: Flag) -> Option<&'a str> {
        self.0.iter().enumerate().rev().find_map(|(index, word)| {
            let next = self.0.get(index + 1).map_or("", String::as_str);
            if let Some(long) = word.strip_prefix("--") {
                let (name, value) = long.split_once('=').unwrap_or((long, next));
                return (name.starts_with(flag.shortest) && flag.long.starts_with(name)).then_some(value);
            }
            let attached = word.strip_prefix('-')?.strip_prefix(flag.letter?)?.trim();
            Some(if attached.is_empty() { next } else { attached })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all() -> Vec<Flag> {
        let single = [TIME, TIME_MIN, PARTITION, CLUSTERS, HOLD, GRES, TRES];
        [&single[..], &OF_MEMORY, &OF_CPUS, &OF_GPUS, &REPLACED.map(|(flag, _)| flag), &REFUSED].concat()
    }

    #[test]
    fn every_spelling_of_a_flag_is_taken_for_it_and_for_no_other() {
        for flag in all() {
            let longs = (flag.shortest.len()..=flag.long.len()).map(|length| &flag.long[..length]);
            let mut spellings = Vec::from_iter(longs.flat_map(|name| [format!("--{name}=7"), format!("--{name} 7")]));
            spellings.extend(flag.letter.iter().flat_map(|letter| [format!("-{letter}7"), format!("-{letter} 7")]));
            for spelling in spellings {
                let line = format!("--{}=1 --gres-flags=a --mem-bind=b {spelling} --wait-all-nodes=0", flag.long);
                let words = Vec::from_iter(line.split(' ').map(str::to_owned));
                let found = all().into_iter().filter_map(|it| Some((it.long, SbatchFlags(&words).value(it)?)));
                assert_eq!(Vec::from_iter(found), [(flag.long, "7")], "{line}");
            }
        }
    }
}
