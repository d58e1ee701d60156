//! One prefix of an object store.

use std::ops::Range;

use bytes::Bytes;
use futures::future::BoxFuture;

/// A call that fails, or is dropped, may still take effect later.
pub type BucketCall<T> = BoxFuture<'static, Result<T, String>>;

/// Keys are relative to the prefix. Whatever a call has written is seen by every later call.
pub trait Bucket: Send + Sync {
    fn put(&self, key: String, parts: Vec<Bytes>) -> BucketCall<()>;

    /// Writes an object unless there is one. False may also mean that an earlier attempt of this very call wrote it.
    fn create(&self, key: String, content: Bytes) -> BucketCall<bool>;

    /// Reads `parts`, which follow each other, in one request, or else the whole object. None if there is no such object.
    fn get(&self, key: String, parts: Vec<Range<u64>>) -> BucketCall<Option<Vec<Bytes>>>;

    /// The keys in a folder that sort after `after`, in any order.
    fn list(&self, folder: String, after: Option<String>) -> BucketCall<Vec<String>>;

    fn delete(&self, keys: Vec<String>) -> BucketCall<()>;
}
