//! The real [`Bucket`]: S3, Google Cloud Storage, Azure Blob Storage or a folder.

use std::io::Read;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    Certificate, ClientOptions, Error, GetOptions, GetResultPayload, ObjectStoreExt, PutMode, RetryConfig,
};
use paceline_protocol::remote::{ObjectStore, parse_url};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::platform::chunks::Chunk;
use crate::platform::{Bucket, BucketCall};

type Objects = Arc<dyn object_store::ObjectStore>;

/// Shorter values, such as `true`, are no secrets.
const SHORTEST_SECRET: usize = 12;

struct Real {
    objects: Objects,
    /// HTTP, TLS and signing stay off the network threads.
    runtime: Handle,
    secrets: Arc<[String]>,
}

/// Opens `url` with the endpoint and credentials of `store`. It makes no request.
pub fn open(store: &ObjectStore, url: &str, runtime: Handle) -> Result<Arc<dyn Bucket>, String> {
    let url = parse_url(url)?;
    let secrets = store.variables.values().map(|value| value.0.trim().to_owned());
    let secrets: Arc<[String]> = secrets.filter(|value| value.len() >= SHORTEST_SECRET).collect();
    let failed = |error: Error| explain(&error, &secrets);
    if let Ok(folder) = url.to_file_path().and_then(|folder| (url.scheme() == "file").then_some(folder).ok_or(())) {
        // It is not made here: a broker that lacks the shared mount would fill a folder of its own.
        let objects = Arc::new(LocalFileSystem::new_with_prefix(folder).map_err(failed)?.with_fsync(true));
        return Ok(Arc::new(Real { objects, runtime, secrets }));
    }
    let _ = Arc::unwrap_or_clone(paceline_rpc::crypto_provider()).install_default();
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().flat_map(|root| Certificate::from_der(root));
    // Every call has a deadline of its own, and only an endpoint that says so is reached without TLS.
    let client = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    let client = roots.fold(client, ClientOptions::with_root_certificate);
    let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let bucket = format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default());
    macro_rules! build {
        ($builder:expr, $family:literal) => {{
            let builder = $builder.with_client_options(client).with_retry(retry).with_url(bucket);
            let settings = settings(store, $family)?.into_iter();
            Arc::new(settings.fold(builder, |it, (key, value)| it.with_config(key, value)).build().map_err(failed)?)
        }};
    }
    let objects: Objects = match url.scheme() {
        "gs" => build!(GoogleCloudStorageBuilder::new(), "GOOGLE"),
        "az" => build!(MicrosoftAzureBuilder::new(), "AZURE"),
        // Every object carries checksums of its own, which cost far less than the signature's.
        _ => build!(AmazonS3Builder::new().with_config(AmazonS3ConfigKey::UnsignedPayload, "true"), "AWS"),
    };
    let prefix = Path::from_url_path(url.path()).map_err(|error| error.to_string())?;
    Ok(Arc::new(Real { objects: Arc::new(PrefixStore::new(objects, prefix)), runtime, secrets }))
}

/// The environment's variables of one store, then the Secret's, then the fields. The last one of a key counts.
fn settings<K: FromStr>(store: &ObjectStore, family: &str) -> Result<Vec<(K, String)>, String> {
    let key = |name: &str| name.strip_prefix(family).and_then(|_| name.to_lowercase().parse::<K>().ok());
    if !store.variables.is_empty() && !store.variables.keys().any(|name| key(name).is_some()) {
        return Err(format!("the Secret has none of the store's variables, whose names begin with {family}_"));
    }
    let environment =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let secret = store.variables.iter().map(|(name, value)| (name.clone(), value.0.clone()));
    let endpoint = match family {
        "AWS" => "AWS_ENDPOINT_URL_S3",
        "AZURE" => "AZURE_ENDPOINT",
        _ => "GOOGLE_BASE_URL",
    };
    let fields = [(endpoint, &store.endpoint), ("AWS_REGION", &store.region)];
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
    let known = environment.chain(secret).chain(fields).filter_map(|(name, value)| {
        let (key, value) = (key(&name)?, value.trim());
        // Such values go into HTTP headers. Google's key is a JSON document.
        let is_sound = family == "GOOGLE" || value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        Some(if is_sound {
            Ok((key, value.to_owned()))
        } else {
            Err(format!("{name} has a line break or an odd character"))
        })
    });
    known.collect()
}

/// The innermost cause is the telling one for a connection that fails.
fn explain(error: &Error, secrets: &[String]) -> String {
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
    let (whole, root) = (error.to_string(), root.map(ToString::to_string).unwrap_or_default());
    let text = if whole.contains(&root) { whole } else { format!("{root}: {whole}") };
    secrets.iter().fold(text, |text, secret| text.replace(secret, "(hidden)"))
}

/// Gives each part a buffer of its own, so that it is freed alone. Those beyond the end of `pieces` are short.
async fn split(pieces: BoxStream<'_, Result<Bytes, Error>>, parts: &[Range<u64>]) -> Result<Vec<Bytes>, Error> {
    let (mut all, mut piece, mut pieces) = (Vec::new(), Bytes::new(), pieces.fuse());
    for part in parts {
        let (mut chunk, mut filled) = (Chunk::new((part.end - part.start) as usize), 0);
        while filled < chunk.as_ref().len() {
            if piece.is_empty() {
                let Some(next) = pieces.try_next().await? else { break };
                piece = next;
            }
            filled += (&mut piece).reader().read(&mut chunk.as_mut()[filled..]).unwrap_or_default();
        }
        all.push(chunk.freeze().slice(..filled));
    }
    // Only a connection whose answer has been read to its end is used again.
    pieces.try_next().await.map(|_| all)
}

impl Real {
    fn call<T: Send + 'static, F>(&self, call: impl FnOnce(Objects) -> F) -> BucketCall<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (task, secrets) =
            (AbortOnDropHandle::new(self.runtime.spawn(call(self.objects.clone()))), self.secrets.clone());
        Box::pin(
            async move { task.await.map_err(|error| error.to_string())?.map_err(|error| explain(&error, &secrets)) },
        )
    }
}

impl Bucket for Real {
    fn put(&self, key: String, parts: Vec<Bytes>) -> BucketCall<()> {
        self.call(|objects| async move { objects.put(&key.into(), parts.into_iter().collect()).await.map(drop) })
    }

    fn create(&self, key: String, content: Bytes) -> BucketCall<bool> {
        self.call(|objects| async move {
            match objects.put_opts(&key.into(), content.into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        })
    }

    fn get(&self, key: String, parts: Vec<Range<u64>>) -> BucketCall<Option<Vec<Bytes>>> {
        self.call(|objects| async move {
            let span = parts.first().zip(parts.last()).map(|(first, last)| first.start..last.end);
            let found = match objects.get_opts(&key.into(), GetOptions::new().with_range(span)).await {
                Err(Error::NotFound { .. }) => return Ok(None),
                found => found?,
            };
            if parts.is_empty() {
                return Ok(Some(vec![found.bytes().await?]));
            }
            // A file's stream would come in pieces of 8 KiB, each from another thread.
            let pieces = match found.payload {
                GetResultPayload::Stream(pieces) => pieces,
                GetResultPayload::File(..) => stream::once(found.bytes()).boxed(),
            };
            split(pieces, &parts).await.map(Some)
        })
    }

    fn list(&self, folder: String, after: Option<String>) -> BucketCall<Vec<String>> {
        self.call(|objects| async move {
            let folder = Path::from(folder);
            let listing = match after {
                Some(after) => objects.list_with_offset(Some(&folder), &after.into()),
                None => objects.list(Some(&folder)),
            };
            listing.map_ok(|object| object.location.into()).try_collect().await
        })
    }

    fn delete(&self, keys: Vec<String>) -> BucketCall<()> {
        self.call(|objects| async move {
            let mut outcomes = objects.delete_stream(stream::iter(keys).map(|key| Ok(key.into())).boxed());
            while let Some(outcome) = outcomes.next().await {
                if !matches!(outcome, Err(Error::NotFound { .. })) {
                    outcome?;
                }
            }
            Ok(())
        })
    }
}
