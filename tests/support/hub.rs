//! A stand-in for Harbor's Hub on loopback. It answers the calls that Harbor's own client makes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Scratch;

pub const LHTB_2: &str = "silrlab/long-horizon-terminal-bench-2.0";
pub const GIT_URL: &str = "https://git.invalid/org/tasks";

#[derive(Clone)]
pub struct Hub {
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Oldest first. The last of a name has the tag `latest`.
    pub versions: Vec<Version>,
    /// By the task's digest.
    pub archives: BTreeMap<String, Vec<u8>>,
    /// The tasks whose download breaks off half way.
    pub cut: BTreeSet<String>,
    /// The tasks that the caller may not see.
    pub hidden: BTreeSet<String>,
    /// The path of each request.
    pub asked: Vec<String>,
    pub is_gone: bool,
}

pub struct Version {
    pub name: String,
    /// Like the other digests here, without `sha256:`.
    pub digest: String,
    /// Their digests, by name.
    pub tasks: BTreeMap<String, String>,
}

impl Hub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let server = hub.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = server.answer(client)));
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Publishes the tasks in `folder` as a new version. Returns their digests, by name.
    pub fn publish(&self, name: &str, folder: &Path) -> BTreeMap<String, String> {
        let mut state = self.state();
        let mut tasks = BTreeMap::new();
        for task in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let digest = digest_of(&task);
            state.archives.insert(digest.clone(), pack(&task, |_| ()));
            tasks.insert(task.file_name().unwrap().display().to_string(), digest);
        }
        let sorted = Vec::from_iter(BTreeSet::from_iter(tasks.values().cloned()));
        let digest = hex::encode(Sha256::digest(sorted.join(",")));
        state.versions.push(Version { name: name.to_owned(), digest, tasks: tasks.clone() });
        tasks
    }

    pub fn downloads(&self) -> usize {
        self.state().asked.iter().filter(|path| path.starts_with("/storage/")).count()
    }

    /// With a cache in the scratch folder.
    pub fn serve(&self, scratch: &Scratch, mut command: Command) -> Command {
        command.env("HARBOR_SUPABASE_URL", &self.url).env("XDG_CACHE_HOME", scratch.path("cache"));
        command
    }

    fn answer(&self, mut client: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&client);
        let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or_default()];
        reader.read_exact(&mut body).ok()?;
        let url = reqwest::Url::parse(&format!("{}{}", self.url, head.first()?.split(' ').nth(1)?)).ok()?;
        let mut state = self.state();
        state.asked.push(url.path().to_owned());
        let archive = url.path().strip_suffix("/dist.tar.gz").and_then(|path| path.rsplit('/').next());
        let content = match archive {
            _ if state.is_gone => return None,
            Some(digest) => state.archives.get(digest)?.clone(),
            None => state.rows(&url, &serde_json::from_slice(&body).unwrap_or_default()).to_string().into_bytes(),
        };
        let sent =
            if archive.is_some_and(|digest| state.cut.contains(digest)) { content.len() / 2 } else { content.len() };
        let length = content.len();
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
        );
        client.write_all(&[head.as_bytes(), &content[..sent]].concat()).ok()
    }
}

impl State {
    fn rows(&self, url: &reqwest::Url, body: &Value) -> Value {
        let query = BTreeMap::from_iter(url.query_pairs());
        let given = |key: &str| query.get(key).map_or("", |value| value.trim_start_matches("eq."));
        let name = format!("{}/{}", given("package.org.name"), given("package.name"));
        let versions = self.versions.iter().enumerate().filter(|(_, version)| version.name == name);
        let mut rows = versions.map(|(index, it)| {
            json!({"id": index.to_string(), "revision": index + 1, "content_hash": it.digest, "yanked_at": null, "package": {}})
        });
        match url.path().rsplit('/').next().unwrap_or_default() {
            "dataset_version_tag" => {
                let latest = rows.next_back().filter(|_| given("tag") == "latest");
                latest.iter().map(|row| json!({"package": {}, "dataset_version": row})).collect()
            }
            "dataset_version" => {
                let revision = json!(given("revision").parse::<u64>().ok());
                rows.filter(|row| row["content_hash"] == given("content_hash") || row["revision"] == revision).collect()
            }
            "dataset_version_task" => {
                let version = &self.versions[given("dataset_version_id").parse::<usize>().unwrap()];
                let page = version.tasks.iter().skip(given("offset").parse().unwrap()).take(1000);
                page.map(|(task, digest)| self.task_row(version, task, digest)).collect()
            }
            "resolve_task_version" => self.task_version(body).unwrap_or_default(),
            _ => json!([]),
        }
    }

    fn task_row(&self, version: &Version, task: &str, digest: &str) -> Value {
        let package = json!({"name": task, "org": {"name": version.name.split('/').next()}});
        let row = json!({"content_hash": digest, "package": package});
        json!({"task_version_id": digest, "task_version": Some(row).filter(|_| !self.hidden.contains(digest))})
    }

    fn task_version(&self, asked: &Value) -> Option<Value> {
        let [organisation, task, reference] = ["p_org", "p_name", "p_ref"].map(|key| asked[key].as_str().unwrap());
        let mut digests = self.versions.iter().rev().filter_map(|version| version.tasks.get(task));
        let digest = digests.find(|digest| reference == "latest" || reference.ends_with(*digest))?;
        let path = format!("packages/{organisation}/{task}/{digest}/dist.tar.gz");
        Some(json!({"id": digest, "archive_path": path, "content_hash": digest, "revision": 1}))
    }
}

/// A task's archive, with whatever `add` appends.
pub fn pack(task: &Path, add: impl FnOnce(&mut tar::Builder<GzEncoder<Vec<u8>>>)) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    files_of(task).iter().for_each(|name| archive.append_path_with_name(task.join(name), name).unwrap());
    add(&mut archive);
    archive.into_inner().unwrap().finish().unwrap()
}

fn digest_of(task: &Path) -> String {
    let hash = |name: &String| hex::encode(Sha256::digest(std::fs::read(task.join(name)).unwrap()));
    let lines = String::from_iter(files_of(task).iter().map(|name| format!("{name}\0{}\n", hash(name))));
    hex::encode(Sha256::digest(lines))
}

fn files_of(task: &Path) -> BTreeSet<String> {
    let files = walkdir::WalkDir::new(task).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.map(|file| file.path().strip_prefix(task).unwrap().display().to_string()).collect()
}

impl Scratch {
    /// Commits all that is in `folder`, as a repository that `GIT_URL` leads to. Returns the commit.
    pub fn commit(&self, folder: &str) -> String {
        let git = |words: &str| {
            let identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
            super::finish(Command::new("git").current_dir(self.path(folder)).args(identity).args(words.split(' ')))
                .exits(0)
        };
        for words in ["init -q -b main", "config uploadpack.allowAnySHA1InWant true", "add -A", "commit -q -m tasks"] {
            git(words);
        }
        git("rev-parse HEAD").stdout.trim().to_owned()
    }

    /// Lets git find `GIT_URL` in `folder`.
    pub fn with_repository(&self, folder: &str, mut command: Command) -> Command {
        let key = format!("url.file://{}.insteadOf", self.path(folder).display());
        command.envs([("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", &key), ("GIT_CONFIG_VALUE_0", GIT_URL)]);
        command
    }
}
