//! Which version of a registry's dataset is meant when none is named. Pure.

/// `head`, or else the highest by Python's rules, or else the last by spelling.
pub fn latest<'a>(versions: &[&'a str]) -> Option<&'a str> {
    versions.iter().copied().max_by_key(|version| (*version == "head", Rank::of(version), *version))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Without zeros at its end.
    release: Vec<u64>,
    /// The stage and the number of each suffix, and then those of a release.
    suffixes: Vec<[u64; 2]>,
}

const STAGES: [&[&str]; 6] =
    [&["dev"], &["a", "alpha"], &["b", "beta"], &["rc", "c", "pre", "preview"], &[], &["post", "rev", "r"]];
const RELEASED: [u64; 2] = [4, 0];

impl Rank {
    /// `None` for what is no such version.
    fn of(version: &str) -> Option<Self> {
        let version = version.trim().to_lowercase();
        let public = version.trim_start_matches('v').split('+').next()?;
        let mut rest = public.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let numbers = public[..public.len() - rest.len()].trim_end_matches('.').split('.');
        let mut release = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
        while release.pop_if(|last| *last == 0).is_some() {}
        let mut suffixes = Vec::new();
        while !rest.is_empty() {
            let word = take(&mut rest, char::is_ascii_alphabetic);
            let stage = STAGES.iter().position(|words| words.contains(&word))?;
            suffixes.push([stage as u64, take(&mut rest, char::is_ascii_digit).parse().unwrap_or(0)]);
        }
        suffixes.push(RELEASED);
        Some(Self { release, suffixes })
    }
}

/// Takes a separator, and then such characters, from the start of `rest`.
fn take<'a>(rest: &mut &'a str, is_wanted: fn(&char) -> bool) -> &'a str {
    let start = rest.trim_start_matches(['.', '-', '_']);
    *rest = start.trim_start_matches(|c| is_wanted(&c));
    &start[..start.len() - rest.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_any_versions_the_one_that_comes_last_in_pythons_order_is_taken() {
        let rising = "alpha nightly 0.9 1.0.dev1 1.0a1.dev2 1.0a1 1.0b2 1.0rc1 1.0 1.0.post1 1.2 v1.9 1.10 2 head";
        let rising = Vec::from_iter(rising.split(' '));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let count = random.usize(1..5);
            let mut places = random.choose_multiple(0..rising.len(), count);
            random.shuffle(&mut places);
            let versions = Vec::from_iter(places.iter().map(|&place| rising[place]));
            assert_eq!(latest(&versions), places.iter().max().map(|&place| rising[place]), "{versions:?}");
        }
    }
}
