//! Harbor's Hub, read anonymously with the calls that Harbor makes. No download is counted.

use std::path::Path;
use std::sync::atomic::Ordering;

use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::http::Http;
use super::plain::MAX_BYTES;
use crate::config::{Host, Package, PinnedDataset, TaskOrigin};
use crate::error::{Context, Error, Result};
use crate::fetch::Progress;

/// Harbor ships each address with its public key.
const PACKAGES: Service<&str> =
    Service { url: "https://ofhuhcpkvzjlejydnvyd.supabase.co", key: "sb_publishable_Z-vuQbpvpG-PStjbh4yE0Q_e-d3MTIH" };
const HOSTED_REGISTRY: Service<&str> =
    Service { url: "https://hlqxxzsirfrgeqasvaps.supabase.co", key: "sb_publishable_RGMKhIM1NKzZ8bL3qCVNuA_5TsD6rbF" };
const PAGE_ROWS: usize = 1000;
const MAX_ROWS: usize = 1_000_000;
const OF_PACKAGE: &str = "package:package_id!inner(*,org:org_id!inner(name))";
const OF_TASKS: &str =
    "task_version_id,task_version:task_version_id(content_hash,package:package_id(name,org:org_id(name)))";
const WAY_OUT: &str =
    "if the Hub cannot be used from here, download the tasks with Harbor, and pass their folder as -p";

pub struct Service<T = String> {
    url: T,
    key: T,
}

pub struct Hub {
    pub http: Http,
    packages: Service,
    pub hosted_registry: Service,
}

pub struct TaskVersion {
    pub package: Package,
    pub archive_path: String,
}

/// Of a dataset or of a task.
#[derive(Deserialize)]
struct VersionRow {
    #[serde(default)]
    id: Value,
    content_hash: String,
    archive_path: Option<String>,
    yanked_at: Option<String>,
    yanked_reason: Option<String>,
}

#[derive(Deserialize)]
struct TagRow {
    dataset_version: VersionRow,
}

impl Hub {
    pub fn new(host: &Host) -> Self {
        let service = |usual: Service<&str>| Service {
            url: host.hub_url.as_deref().unwrap_or(usual.url).to_owned(),
            key: host.hub_key.as_deref().unwrap_or(usual.key).to_owned(),
        };
        Self { http: Http::default(), packages: service(PACKAGES), hosted_registry: service(HOSTED_REGISTRY) }
    }

    pub fn received_bytes(&self) -> u64 {
        self.http.received_bytes.load(Ordering::Relaxed)
    }

    pub async fn dataset(&self, name: &str, reference: &str, progress: Progress<'_>) -> Result<PinnedDataset> {
        let label = format!("{name}@{reference}");
        let version = self.dataset_version(name, reference).await?.ok_or_else(|| not_found("dataset", &label))?;
        version.warn_if_yanked(&label, progress);
        let id = version.id.as_str().map_or_else(|| version.id.to_string(), str::to_owned);
        let rows = self.all_rows("dataset_version_task", OF_TASKS, &id, "task_version_id.asc").await?;
        let hidden = rows.iter().filter(|row| row["task_version"].is_null()).count();
        if hidden > 0 {
            return Err(Error::input(format!("{hidden} of the {} tasks of {label} are hidden from you", rows.len()))
                .hint("a score on the rest would not be the dataset's; with access to them, download it with Harbor and pass -p"));
        }
        if rows.is_empty() {
            return Err(Error::input(format!("{label} has no tasks")));
        }
        let files =
            self.all_rows("dataset_version_file", "path,storage_path,content_hash,size_bytes", &id, "id.asc").await?;
        if files.iter().any(|file| file["path"] == "metric.py") {
            progress(&format!("warning: {label} has a metric.py, which is not run; the job's own metrics are used"));
        }
        let task = |row: &Value| {
            let text = |path: &str| row["task_version"].pointer(path).and_then(Value::as_str).unwrap_or_default();
            let name = format!("{}/{}", text("/package/org/name"), text("/package/name"));
            checked_package(&name, text("/content_hash")).map(TaskOrigin::Package)
        };
        Ok(PinnedDataset {
            name: Some(name.to_owned()),
            version: Some(version.package(name, reference)?.digest),
            tasks: rows.iter().map(task).collect::<Result<_>>()?,
            ..PinnedDataset::default()
        })
    }

    pub async fn task(&self, name: &str, reference: &str, progress: Progress<'_>) -> Result<TaskVersion> {
        let label = format!("{name}@{reference}");
        let (organisation, own) = name.split_once('/').unwrap_or_default();
        let arguments = json!({"p_org": organisation, "p_name": own, "p_ref": reference});
        let version: Option<VersionRow> = self.call(&self.packages, "resolve_task_version", arguments).await?;
        let version = version.ok_or_else(|| not_found("task", &label))?;
        version.warn_if_yanked(&label, progress);
        let package = version.package(name, reference)?;
        Ok(TaskVersion { package, archive_path: version.archive_path.unwrap_or_default() })
    }

    pub async fn download(&self, archive_path: &str, target: &Path) -> Result<()> {
        let request =
            self.request(&self.packages, Method::GET, &format!("storage/v1/object/packages/{archive_path}"), &[])?;
        let received = self.http.receive(request, || Ok(fs_err::File::create(target)?), MAX_BYTES).await;
        received.map(drop).map_err(|error| error.hint("run the command again: the tasks that arrived whole are kept"))
    }

    async fn dataset_version(&self, name: &str, reference: &str) -> Result<Option<VersionRow>> {
        let (organisation, own) = name.split_once('/').unwrap_or_default();
        let query = |select: &str, column: &'static str, value: &str| {
            let mut query = vec![("select", format!("{select},{OF_PACKAGE}"))];
            let equal = [
                (column, value),
                ("package.name", own),
                ("package.type", "dataset"),
                ("package.org.name", organisation),
            ];
            query.extend(equal.map(|(column, value)| (column, format!("eq.{value}"))));
            query.push(("limit", "1".to_owned()));
            query
        };
        let column = match reference.strip_prefix("sha256:") {
            Some(_) => "content_hash",
            None if reference.bytes().all(|digit| digit.is_ascii_digit()) => "revision",
            None => {
                let query = query("dataset_version:dataset_version_id(*)", "tag", reference);
                let rows: Vec<TagRow> = self.select(&self.packages, "dataset_version_tag", &query).await?;
                return Ok(rows.into_iter().next().map(|row| row.dataset_version));
            }
        };
        let query = query("*", column, reference.trim_start_matches("sha256:"));
        Ok(self.select(&self.packages, "dataset_version", &query).await?.into_iter().next())
    }

    async fn all_rows(&self, table: &str, select: &str, dataset_id: &str, order: &str) -> Result<Vec<Value>> {
        let mut rows = Vec::new();
        while rows.len() < MAX_ROWS {
            let query = [
                ("select", select.to_owned()),
                ("dataset_version_id", format!("eq.{dataset_id}")),
                ("order", order.to_owned()),
                ("offset", rows.len().to_string()),
                ("limit", PAGE_ROWS.to_string()),
            ];
            let page: Vec<Value> = self.select(&self.packages, table, &query).await?;
            let is_last = page.len() < PAGE_ROWS;
            rows.extend(page);
            if is_last {
                return Ok(rows);
            }
        }
        Err(Error::input(format!("the dataset has more than the limit of {MAX_ROWS} entries")))
    }

    pub async fn select<T: DeserializeOwned>(
        &self,
        service: &Service,
        table: &str,
        query: &[(&str, String)],
    ) -> Result<Vec<T>> {
        self.ask(self.request(service, Method::GET, &format!("rest/v1/{table}"), query)?).await
    }

    pub async fn call<T: DeserializeOwned>(&self, service: &Service, function: &str, arguments: Value) -> Result<T> {
        self.ask(self.request(service, Method::POST, &format!("rest/v1/rpc/{function}"), &[])?.json(&arguments)).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.http.json(request).await.context(|| "cannot ask Harbor's Hub").map_err(|error| error.hint(WAY_OUT))
    }

    fn request(
        &self,
        service: &Service,
        method: Method,
        path: &str,
        query: &[(&str, String)],
    ) -> Result<RequestBuilder> {
        let mut url = Url::parse(&format!("{}/{path}", service.url))?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(self.http.client().request(method, url).header("apikey", &service.key).bearer_auth(&service.key))
    }
}

impl VersionRow {
    /// Where a digest was asked for, no other will do.
    fn package(&self, name: &str, reference: &str) -> Result<Package> {
        let package = checked_package(name, &self.content_hash)?;
        if reference.starts_with("sha256:") && package.digest != reference {
            return Err(Error::failed(format!(
                "the Hub was asked for {name}@{reference}, and gave {}",
                package.digest
            )));
        }
        Ok(package)
    }

    fn warn_if_yanked(&self, label: &str, progress: Progress) {
        if self.yanked_at.is_some() {
            let reason = self.yanked_reason.as_deref().unwrap_or("no reason is given");
            progress(&format!("warning: {label} has been yanked: {reason:?}"));
        }
    }
}

fn checked_package(name: &str, hash: &str) -> Result<Package> {
    let digest = format!("sha256:{}", hash.trim_start_matches("sha256:"));
    if !Package::is_name(name) || !Package::is_digest(&digest) {
        return Err(Error::failed(format!("the Hub lists a package with the name {name:?} and the digest {hash:?}")));
    }
    Ok(Package { name: name.to_owned(), digest })
}

fn not_found(kind: &str, label: &str) -> Error {
    Error::input(format!("the Hub has no {kind} {label}"))
        .hint("check the name and what follows the @; a private one has to be downloaded with Harbor, and passed as -p")
}
