//! Starting from another cluster's prefix, which is only ever read.
//!
//! The catalog is taken over first, and the cluster serves from then on. The objects follow in the background.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use paceline_protocol::admin::{Command, Reason};
use paceline_protocol::encoding::kinds::METADATA_BACKUP;
use paceline_protocol::remote::{Backup, Restore, RestoreStage};
use paceline_remote::{Change, ObjectId, backup, keys};

use super::client::Client;
use super::problems::Work;
use super::{Backoff, Store};

const COPIES_AT_ONCE: usize = 3;

pub async fn run(store: &Store) {
    let (mut applied, mut backoff) = (store.shared.cache.applied.subscribe(), Backoff::default());
    loop {
        let restore = applied.borrow_and_update().declared.restore.clone();
        let outcome = match restore {
            Some(Restore { url, stage: RestoreStage::Loading }) => store.load_backup(url).await,
            Some(Restore { url, stage: RestoreStage::Copying }) => store.copy_objects(url).await,
            _ => {
                store.shared.problems.note(Work::Restore, Ok(()));
                let _ = applied.changed().await;
                continue;
            }
        };
        let is_done = outcome == Ok(true);
        store
            .shared
            .problems
            .note(Work::Restore, outcome.map_err(|cause| format!("the restore cannot go on: {cause}")));
        if is_done { backoff = Backoff::default() } else { backoff.wait().await }
    }
}

impl Store {
    async fn source(&self, url: &str) -> Result<Client, String> {
        if let Some((_, client)) = self.source.lock().clone().filter(|(known, _)| known == url) {
            return Ok(client);
        }
        self.settings.check(Some(url))?;
        let client = self.shared.open(&self.settings, url).await?;
        Ok(self.source.lock().insert((url.to_owned(), client)).1.clone())
    }

    /// From the old prefix, if a restore has not copied it yet.
    pub(super) async fn read_object(&self, object: ObjectId, parts: &[Range<u64>]) -> Result<Vec<Bytes>, String> {
        let restore = self.shared.cache.view().metadata.declared.restore.clone();
        let Some(restore) = restore.filter(|restore| restore.stage != RestoreStage::Done) else {
            return self.client.require(&object.key(), parts).await;
        };
        match self.client.get(&object.key(), parts).await? {
            Some(bytes) => Ok(bytes),
            None => self.source(&restore.url).await?.require(&object.key(), parts).await,
        }
    }

    /// False if the controller cannot decide yet.
    async fn command(&self, command: Command) -> Result<bool, String> {
        match self.shared.controller.command(command).await {
            Err(refusal) if refusal.reason != Reason::Unavailable => Err(refusal.message),
            answer => Ok(answer.is_ok()),
        }
    }

    async fn load_backup(&self, url: String) -> Result<bool, String> {
        let (source, mut catalog) = (self.source(&url).await?, self.sync().await?);
        let no_backup = || format!("there is no backup at {url:?}");
        let is_imported = catalog.source.is_some();
        let theirs =
            if is_imported { catalog.clone() } else { self.read_catalog(&source, Arc::default(), None).await? };
        let object = theirs.backup.ok_or_else(no_backup)?.object;
        let sealed = self.read_object(object, &[]).await?.concat();
        let described = self.blocking(move || METADATA_BACKUP.unseal::<Backup>(&sealed)).await?;
        let described = described.map_err(|error| format!("object {}: {error}", object.key()))?;
        if !is_imported {
            let theirs = Arc::new(backup::restorable(Arc::unwrap_or_clone(theirs), &described));
            catalog = self.commit(vec![Change::Import(url.clone(), theirs)]).await?;
        }
        if catalog.source.as_ref() != Some(&url) {
            return Err(format!("this cluster's prefix has begun from {:?}; give it an empty one", catalog.source));
        }
        if catalog.backup.map(|backup| backup.object) != Some(object) {
            return Ok(false);
        }
        self.command(Command::Restore(url, Box::new(backup::with_ends(described, &catalog)))).await
    }

    async fn copy_objects(&self, url: String) -> Result<bool, String> {
        let (source, catalog) = (self.source(&url).await?, self.sync().await?);
        let mut missing = self.blocking(move || catalog.objects()).await?;
        for folder in (0..keys::DATA_FOLDERS).map(keys::data_folder) {
            for object in self.client.list(&folder, None).await?.iter().filter_map(|key| ObjectId::parse(key)) {
                missing.remove(&object);
            }
        }
        // A cluster that still runs replaces its newest objects soonest, and lets its oldest expire.
        let mut order = Vec::from_iter(missing);
        order.sort_by_key(|object| std::cmp::Reverse(object.sweep));
        let older = order.partition_point(|object| order.first().is_some_and(|it| object.sweep + 1 >= it.sweep));
        order[older..].reverse();
        let copies = stream::iter(order).map(|object| self.copy_object(&source, object)).buffered(COPIES_AT_ONCE);
        copies.fold(Ok(()), async |all, one| all.and(one)).await?;
        self.command(Command::FinishRestore(url)).await
    }

    async fn copy_object(&self, source: &Client, object: ObjectId) -> Result<(), String> {
        let content =
            source.require(&object.key(), &[]).await.map_err(|cause| format!("in the old prefix, {cause}"))?;
        self.client.put(&object.key(), content).await
    }
}
