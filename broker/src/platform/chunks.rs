//! Buffers for what goes to and comes from a bucket. Having the kernel supply new pages would cost more than filling them.

use bytes::Bytes;
use memmap2::MmapMut;
use paceline_remote::range::CHUNK_BYTES;
use parking_lot::Mutex;

const MOST_SPARES: usize = 48;

/// They are mapped one by one, because the allocator would keep the memory of those that are freed.
static SPARES: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

/// It starts with arbitrary content, all of which must be overwritten.
pub struct Chunk {
    /// For one of about the usual size. Any other is in `allocated`.
    mapped: Option<MmapMut>,
    allocated: Vec<u8>,
    length: usize,
}

impl Chunk {
    pub fn new(length: usize) -> Self {
        let is_usual = (CHUNK_BYTES / 2..=CHUNK_BYTES).contains(&length);
        let mapped = is_usual.then(|| SPARES.lock().pop().or_else(|| MmapMut::map_anon(CHUNK_BYTES).ok())).flatten();
        Chunk { allocated: if mapped.is_some() { Vec::new() } else { vec![0; length] }, mapped, length }
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// Call it now and then, so that a broker at rest keeps none.
    pub fn free_one_spare() {
        let spare = SPARES.lock().pop();
        drop(spare);
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.mapped.as_deref().unwrap_or(&self.allocated)[..self.length]
    }
}

impl AsMut<[u8]> for Chunk {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.mapped.as_deref_mut().unwrap_or(&mut self.allocated)[..self.length]
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let mut spares = SPARES.lock();
        if spares.len() < MOST_SPARES {
            spares.extend(self.mapped.take());
        }
    }
}
