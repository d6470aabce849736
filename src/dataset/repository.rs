//! Reads a repository's address in the forms that Harbor's `--repo` takes. Pure.

use crate::error::{Error, Result};

const SCHEMES: [&str; 5] = ["https://", "http://", "ssh://", "git://", "file://"];

#[derive(Debug, PartialEq)]
pub struct Repository {
    pub url: String,
    /// `HOST/ORG/NAME`.
    pub name: String,
    pub revision: Option<String>,
    pub folder: Option<String>,
}

impl Repository {
    pub fn parse(written: &str) -> Result<Self> {
        let written = written.trim();
        let refusal = |why: &str| {
            Error::input(format!("the repository's address {why}"))
                .hint("write ORG/NAME, HOST/ORG/NAME or a git URL, with @REF if you like; give a local folder as -p")
        };
        if written.starts_with(['.', '/', '~', '-']) {
            return Err(refusal("is a local path"));
        }
        let (base, revision) = match written.rsplit_once('@') {
            Some((base, revision)) if !revision.is_empty() && !revision.contains(['/', ':']) => (base, Some(revision)),
            _ => (written, None),
        };
        let (server, path) = split_server(base);
        let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
        let tree = parts.iter().skip(2).position(|part| *part == "tree").map_or(parts.len(), |place| place + 2);
        let in_tree = parts.get(tree + 1).copied();
        if revision.is_some() && in_tree.is_some() {
            return Err(refusal("has both @REF and /tree/REF"));
        }
        let host = server.as_deref().map_or("github.com", host_of);
        let is_dataset = host == "huggingface.co" && parts.first() == Some(&"datasets");
        let [organisation, own, more @ ..] = &parts[usize::from(is_dataset)..tree] else {
            return Err(refusal("lacks an organisation or a name"));
        };
        let own = own.trim_end_matches(".git");
        let url = match &server {
            Some(server) => format!("{server}{}", parts[..tree].join("/")),
            None if more.is_empty() => format!("https://{host}/{organisation}/{own}.git"),
            None => return Err(refusal("has too many parts")),
        };
        Ok(Self {
            url,
            name: format!("{host}/{organisation}/{own}"),
            revision: revision.or(in_tree).map(str::to_owned),
            folder: parts.get(tree + 2..).map(|parts| parts.join("/")).filter(|folder| !folder.is_empty()),
        })
    }
}

/// All that comes before the path, unless that is left out, and the path.
fn split_server(base: &str) -> (Option<String>, &str) {
    if let Some(scheme) = SCHEMES.into_iter().find(|scheme| base.starts_with(scheme)) {
        let (authority, path) = base[scheme.len()..].split_once('/').unwrap_or_default();
        return (Some(format!("{scheme}{authority}/")), path);
    }
    match (base.split_once(':'), base.split_once('/')) {
        (Some((login, path)), _) if login.starts_with("git@") => (Some(format!("{login}:")), path),
        (_, Some((host, path))) if host.contains('.') => (Some(format!("https://{host}/")), path),
        _ => (None, base),
    }
}

fn host_of(server: &str) -> &str {
    let authority = server.split_once("://").map_or(server, |(_, rest)| rest);
    let without_user = authority.rsplit('@').next().unwrap_or_default();
    without_user.split([':', '/']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_takes_a_revision_and_a_folder() {
        for (written, url, name) in [
            ("org/name", "https://github.com/org/name.git", "github.com/org/name"),
            ("git.example/org/name", "https://git.example/org/name", "git.example/org/name"),
            ("ssh://me@git.example:22/org/name.git", "ssh://me@git.example:22/org/name.git", "git.example/org/name"),
            ("git@git.example:org/name.git", "git@git.example:org/name.git", "git.example/org/name"),
            ("https://huggingface.co/datasets/o/n", "https://huggingface.co/datasets/o/n", "huggingface.co/o/n"),
        ] {
            for (ending, revision, folder) in
                [("", None, None), ("@v1", Some("v1"), None), ("/tree/main/a/b", Some("main"), Some("a/b"))]
            {
                let wanted = Repository {
                    url: url.to_owned(),
                    name: name.to_owned(),
                    revision: revision.map(str::to_owned),
                    folder: folder.map(str::to_owned),
                };
                assert_eq!(Repository::parse(&format!("{written}{ending}")).unwrap(), wanted);
            }
        }
        for written in ["./tasks", "/tasks/a", "name", "a/b/c", "https://git.example/org", "o/n/tree/a@b", "-x/y", ""] {
            assert!(Repository::parse(written).is_err(), "{written}");
        }
    }
}
