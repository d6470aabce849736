//! The parts of an image's name.

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// With its registry, if the name has one.
    pub repository: String,
    pub tag: String,
    pub digest: Option<String>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let reference = Self { repository: repository.into(), tag: tag.into(), digest: digest.map(Into::into) };
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let registry_is_valid = reference.registry().is_none_or(|host| {
            !host.starts_with('.') && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
        });
        let path = reference.path();
        let path_is_valid = path.split('/').all(is_word) && !path.contains(|c: char| c.is_ascii_uppercase());
        if registry_is_valid && path_is_valid && is_word(tag) && digest.is_none_or(is_digest) {
            return Ok(reference);
        }
        Err(Error::input(format!("`{text}` is not an image name"))
            .hint("write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with the name in lower case"))
    }

    /// The registry's host, unless it is the engine's default one.
    pub fn registry(&self) -> Option<&str> {
        let (first, _) = self.repository.split_once('/')?;
        (first.contains(['.', ':']) || first == "localhost").then_some(first)
    }

    fn path(&self) -> &str {
        &self.repository[self.registry().map_or(0, |host| host.len() + 1)..]
    }

    /// The name under which the image is pinned.
    pub fn tagged(&self) -> String {
        format!("{}:{}", self.repository, self.tag)
    }

    pub fn at(&self, digest: &str) -> String {
        format!("{}@{digest}", self.repository)
    }

    /// The digests that this repository gave an image, out of the engine's `NAME@DIGEST` list.
    pub fn digests_among<'a>(&self, repo_digests: &'a [String]) -> Vec<&'a str> {
        // The engine leaves its default registry and the `library/` namespace out of the names it lists.
        let short = |path: &'_ str| path.strip_prefix("library/").unwrap_or(path).to_owned();
        let names = [self.repository.clone(), short(self.path())];
        let pairs = repo_digests.iter().filter_map(|entry| entry.split_once('@'));
        pairs.filter(|(name, _)| names.iter().any(|own| own == name)).map(|(_, digest)| digest).collect()
    }
}

/// Whether `text` has the form of a manifest digest or an image ID.
pub fn is_digest(text: &str) -> bool {
    let sum = text.strip_prefix("sha256:");
    sum.is_some_and(|sum| sum.len() == 64 && sum.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_a_tag() {
        for (text, registry, tagged) in [
            ("debian", None, "debian:latest"),
            ("team/app:1.0", None, "team/app:1.0"),
            ("localhost:5000/app", Some("localhost:5000"), "localhost:5000/app:latest"),
            ("hub.example/a/b:V2", Some("hub.example"), "hub.example/a/b:V2"),
        ] {
            let reference = Reference::parse(text).unwrap();
            assert_eq!((reference.registry(), reference.tagged().as_str()), (registry, tagged));
        }
    }

    #[test]
    fn what_would_change_a_request_path_is_refused() {
        for text in ["", "a b", "App", "a/../b", "a?x=1", "a:", "a@sha256:12", "../a", "a//b", "h.example#/a"] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_the_digests_of_the_same_repository_count() {
        let listed = ["debian@sha256:1".to_owned(), "other/debian@sha256:2".to_owned()];
        assert_eq!(Reference::parse("library/debian:12").unwrap().digests_among(&listed), ["sha256:1"]);
        assert!(Reference::parse("third/debian").unwrap().digests_among(&listed).is_empty());
    }
}
