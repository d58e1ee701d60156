//! The options with which `dev` and `controller` are given an object store.

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow};
use paceline_protocol::remote::{ObjectStore, parse_url};

#[derive(Clone, clap::Args)]
#[group(id = "object-store-options")]
pub struct Args {
    /// Copy all topics to s3://, gs:// or az://BUCKET/PREFIX, or to file:///FOLDER; brokers read the usual variables,
    /// such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT
    #[arg(long, value_name = "URL")]
    object_store: Option<String>,
    /// Start a new cluster from what another one has left at this URL
    #[arg(long, value_name = "URL", requires = "object_store")]
    pub restore: Option<String>,
}

impl Args {
    pub fn store(&self) -> Result<Option<ObjectStore>> {
        let store = self.object_store.clone().map(|url| ObjectStore { url, ..ObjectStore::default() });
        store.iter().try_for_each(|store| store.check(self.restore.as_deref())).map_err(|cause| anyhow!(cause))?;
        Ok(store)
    }

    /// Makes the folder of a `file://` store.
    pub fn prepare(&self) -> Result<()> {
        let url = self.store()?.and_then(|store| parse_url(&store.url).ok()).filter(|url| url.scheme() == "file");
        let Some(folder) = url.and_then(|url| url.to_file_path().ok()) else { return Ok(()) };
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make the folder {folder:?}"))
    }

    /// The same options, for a child.
    pub fn arguments(&self) -> impl Iterator<Item = OsString> {
        let given = [("--object-store", &self.object_store), ("--restore", &self.restore)].into_iter();
        given.filter_map(|(flag, url)| Some(format!("{flag}={}", url.as_ref()?).into()))
    }
}
