//! The commands that tried to download something, in a traced run without a network. Pure.

use super::language::file_name;
use super::trace::Trace;

/// Each with the words after which it fetches.
const INSTALLERS: [(&str, &str); 5] = [
    ("apt apt-get apk dnf yum microdnf zypper", "install add update"),
    ("pip pipx uv conda mamba micromamba", "install download add sync create"),
    ("npm npm-cli.js yarn pnpm", "install ci i add"),
    ("cargo go", "fetch install get download"),
    ("gem bundle cpanm", "install"),
];
const LOCAL_ENDINGS: [&str; 5] = [".local", ".localhost", ".internal", ".test", ".svc"];
const MAX_NAMED: usize = 5;

pub fn downloads(trace: &Trace) -> Vec<String> {
    let mut found = Vec::new();
    for process in &trace.processes {
        let Some(command) = process.commands.last() else { continue };
        let words = Vec::from_iter(command.argv.iter().map(String::as_str));
        if is_download(&words, process.status == Some(0)) && !found.contains(&command.text()) {
            found.push(command.text());
        }
    }
    found.truncate(MAX_NAMED);
    found
}

/// What has succeeded offline needed nothing, except that apt only warns when its lists cannot be had.
fn is_download(words: &[&str], has_succeeded: bool) -> bool {
    match installer(words) {
        Some(["apt" | "apt-get", "update"]) => true,
        _ if has_succeeded => false,
        Some(_) => !words.iter().any(|word| ["--no-index", "--offline", "--no-deps"].contains(word)),
        None => words.iter().any(|word| names_a_remote_host(word)),
    }
}

/// With its verb. An interpreter may stand before it, as in `python -m pip`.
fn installer<'a>(words: &[&'a str]) -> Option<[&'a str; 2]> {
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    words.iter().take(3).enumerate().find_map(|(index, word)| {
        let program = file_name(word).trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
        let (_, verbs) = INSTALLERS.into_iter().find(|(programs, _)| is_in(programs, program))?;
        Some([program, *words[index + 1..].iter().find(|word| is_in(verbs, word))?])
    })
}

/// A sidecar's name has no dot.
fn names_a_remote_host(word: &str) -> bool {
    word.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ', '\'', '"']).next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default().split(':').next().unwrap_or_default();
        let is_own = host.starts_with("127.") || host == "0.0.0.0";
        host.contains('.') && !is_own && !LOCAL_ENDINGS.iter().any(|ending| host.ends_with(ending))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_fails_offline_is_a_download_only_if_it_installs_or_names_a_remote_host() {
        let is_one = |line: &str, has_succeeded| is_download(&Vec::from_iter(line.split(' ')), has_succeeded);
        for (programs, verbs) in INSTALLERS {
            for (program, verb) in programs.split(' ').flat_map(|it| verbs.split(' ').map(move |verb| (it, verb))) {
                for start in ["", "/usr/bin/", "python3.12 -m ", "/bin/sh /usr/local/bin/"] {
                    let line = format!("{start}{program} -q {verb} thing");
                    assert!(is_one(&line, false), "{line}");
                    assert_eq!(is_one(&line, true), program.starts_with("apt") && verb == "update", "{line}");
                    assert!(!is_one(&format!("{start}{program} list"), false), "{line}");
                }
            }
        }
        assert!(!is_one("pip3 install --no-index thing", false));
        let hosts = [("example.org", true), ("a:b@10.1.2.3:80", true), ("db:5432", false), ("127.0.0.1", false)];
        for (host, is_remote) in hosts.into_iter().chain([("localhost:80", false), ("site.test", false), ("", false)]) {
            for line in [format!("curl -s https://{host}/a.sh"), format!("python -c urlopen('http://{host}')")] {
                assert_eq!([is_one(&line, false), is_one(&line, true)], [is_remote, false], "{line}");
            }
        }
    }
}
