//! Whether an arm of one job is an arm of another. Pure.

use super::Arm;

/// All that tells one arm from another.
pub struct ArmIdentity<'a> {
    /// With its name and settings.
    pub arm: &'a Arm,
    /// Those by which its provider is known. With none, it may be any.
    pub addresses: Vec<String>,
}

impl ArmIdentity<'_> {
    fn shares_provider_with(&self, other: &Self) -> bool {
        let is_unknown = self.addresses.is_empty() || other.addresses.is_empty();
        is_unknown || self.addresses.iter().any(|address| other.addresses.contains(address))
    }

    /// The names of those among `arms` that have its settings, in order.
    fn twins<'b>(&self, arms: &'b [ArmIdentity]) -> Vec<&'b str> {
        let alike = arms.iter().filter(|other| other.arm.is_like(self.arm));
        let mut names = Vec::from_iter(alike.map(|other| other.arm.name.as_str()));
        names.sort_unstable();
        names
    }
}

type Likeness<'a> = &'a dyn Fn(&ArmIdentity, &ArmIdentity) -> bool;

/// For each of `arms`, the index of the same arm among `others`. No two get the same.
///
/// The settings must be equal. Among such twins the provider decides before the name, which may be only a number.
pub fn counterparts(arms: &[ArmIdentity], others: &[ArmIdentity]) -> Vec<Option<usize>> {
    let is_namesake = |arm: &ArmIdentity, other: &ArmIdentity| arm.arm.name == other.arm.name;
    let tests: [Likeness; 3] = [
        &|arm, other| is_namesake(arm, other) && arm.shares_provider_with(other),
        &|arm, other| arm.shares_provider_with(other),
        // Its provider has moved.
        &|arm, other| is_namesake(arm, other) && arm.twins(arms) == arm.twins(others),
    ];
    let mut found = vec![None; arms.len()];
    for test in tests {
        for (index, arm) in arms.iter().enumerate() {
            let fits = |&place: &usize| {
                let is_free = !found.contains(&Some(place));
                is_free && arm.arm.is_like(others[place].arm) && test(arm, &others[place])
            };
            if found[index].is_none() {
                found[index] = (0..others.len()).find(fits);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each arm is written `name@address`.
    fn pairs(arms: &[&str], others: &[&str]) -> Vec<Option<usize>> {
        let named = |word: &&str| Arm { name: word.split('@').next().unwrap().to_owned(), ..Arm::default() };
        let settings = [arms, others].map(|words| Vec::from_iter(words.iter().map(named)));
        let identities = |words: &[&str], side: usize| {
            let addresses = words.iter().map(|word| Vec::from_iter(word.split('@').skip(1).map(str::to_owned)));
            Vec::from_iter(settings[side].iter().zip(addresses).map(|(arm, addresses)| ArmIdentity { arm, addresses }))
        };
        counterparts(&identities(arms, 0), &identities(others, 1))
    }

    #[test]
    fn twins_are_told_apart_by_their_provider_and_then_by_their_name() {
        assert_eq!(pairs(&["a@x", "b@x"], &["b@x", "a@x"]), [Some(1), Some(0)]);
        assert_eq!(pairs(&["arm@x", "arm-2@y"], &["arm@y", "arm-2@x"]), [Some(1), Some(0)]);
        assert_eq!(pairs(&["a@x", "b@y"], &["b@moved", "a@gone"]), [Some(1), Some(0)]);
        assert_eq!(pairs(&["a@x", "b@x"], &["c@x"]), [Some(0), None]);
        assert_eq!(pairs(&["arm@z"], &["arm@x", "arm-2@y"]), [None]);
        assert_eq!(pairs(&["a@x"], &["b@y"]), [None]);
    }
}
