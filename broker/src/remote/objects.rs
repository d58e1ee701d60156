//! Putting ranges into objects. Small ones of many partitions share an object, since each costs a request.

use std::collections::VecDeque;

use bytes::Bytes;
use paceline_remote::{MAX_RANGE_BYTES, ObjectId, Range};

use super::Store;
use crate::platform::{Pool, Task};

/// A range this large gets an object of its own, which can then be deleted as soon as the range is.
const OWN_OBJECT_BYTES: u32 = 1 << 20;
const WRITES_AT_ONCE: usize = 2;

/// The objects of one round of uploads. None of them may be named before [`Objects::finish`] has succeeded.
pub struct Objects<'a> {
    store: &'a Store,
    sweep: u32,
    shared: Option<(ObjectId, Vec<u8>)>,
    writes: VecDeque<Task<Result<(), String>>>,
    pub bytes: u64,
}

impl<'a> Objects<'a> {
    pub fn new(store: &'a Store, sweep: u32) -> Self {
        Objects { store, sweep, shared: None, writes: VecDeque::new(), bytes: 0 }
    }

    fn new_id(&self) -> ObjectId {
        ObjectId { sweep: self.sweep, random: self.store.shared.platform.random() as u64 }
    }

    /// Returns the range with its place.
    pub async fn add(&mut self, range: Range, parts: Vec<Bytes>) -> Result<Range, String> {
        self.bytes += u64::from(range.bytes);
        if range.bytes >= OWN_OBJECT_BYTES {
            return Ok(Range { object: self.add_whole(parts).await?, ..range });
        }
        let (object, mut content) = self.shared.take().unwrap_or_else(|| (self.new_id(), Vec::new()));
        let position = content.len() as u32;
        parts.iter().for_each(|part| content.extend_from_slice(part));
        if content.len() as u64 + u64::from(OWN_OBJECT_BYTES) >= MAX_RANGE_BYTES {
            self.write(object, vec![content.into()]).await?;
        } else {
            self.shared = Some((object, content));
        }
        Ok(Range { object, position, ..range })
    }

    pub async fn add_whole(&mut self, parts: Vec<Bytes>) -> Result<ObjectId, String> {
        let object = self.new_id();
        self.write(object, parts).await.map(|()| object)
    }

    async fn write(&mut self, object: ObjectId, parts: Vec<Bytes>) -> Result<(), String> {
        self.wait_for_writes(WRITES_AT_ONCE - 1).await?;
        let client = self.store.client.clone();
        let write = async move { client.put(&object.key(), parts).await };
        self.writes.push_back(self.store.shared.platform.start(Pool::Network, write));
        Ok(())
    }

    async fn wait_for_writes(&mut self, left: usize) -> Result<(), String> {
        while self.writes.len() > left
            && let Some(write) = self.writes.pop_front()
        {
            write.await.ok_or("the broker is stopping")??;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), String> {
        if let Some((object, content)) = self.shared.take() {
            self.write(object, vec![content.into()]).await?;
        }
        self.wait_for_writes(0).await
    }
}
