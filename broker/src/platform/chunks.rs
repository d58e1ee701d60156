//! Buffers for what goes to and comes from a bucket. Having the kernel supply new pages would cost more than filling them.

use bytes::Bytes;
use paceline_remote::range::CHUNK_BYTES;
use parking_lot::Mutex;

const MOST_SPARES: usize = 48;

static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// It starts with arbitrary content, all of which must be overwritten.
pub struct Chunk {
    buffer: Vec<u8>,
    length: usize,
}

impl Chunk {
    pub fn new(length: usize) -> Self {
        let buffer = match (CHUNK_BYTES / 2..=CHUNK_BYTES).contains(&length) {
            true => SPARES.lock().pop().unwrap_or_else(|| vec![0; CHUNK_BYTES]),
            false => vec![0; length],
        };
        Chunk { buffer, length }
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
        &self.buffer[..self.length]
    }
}

impl AsMut<[u8]> for Chunk {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let mut spares = SPARES.lock();
        if self.buffer.len() == CHUNK_BYTES && spares.len() < MOST_SPARES {
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}
