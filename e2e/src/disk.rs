//! Looking at a replica's files, and harming them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A replica's segments, oldest first.
pub fn segments(replica: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(replica).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut segments: Vec<_> = files.filter(|path| path.extension().is_some_and(|ending| ending == "log")).collect();
    segments.sort();
    segments
}

/// A replica's segments, joined.
pub fn log_bytes(replica: &Path) -> Vec<u8> {
    segments(replica).iter().map(|segment| fs::read(segment).unwrap_or_default()).collect::<Vec<_>>().concat()
}

/// Drops up to `bytes` from the end of a stopped broker's log, as a power cut may, and returns how many it dropped.
pub fn cut_tail(replica: &Path, bytes: u64) -> u64 {
    let mut left = bytes;
    for segment in segments(replica).iter().rev() {
        let file = File::options().write(true).open(segment).unwrap();
        let length = file.metadata().unwrap().len();
        let cut = left.min(length);
        file.set_len(length - cut).unwrap();
        left -= cut;
    }
    bytes - left
}

/// Inverts one byte of a file.
pub fn flip_byte(file: &Path, position: u64) {
    let file = File::options().read(true).write(true).open(file).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, position).unwrap();
    file.write_all_at(&[!byte[0]], position).unwrap();
}

/// Empties a folder, as replacing its disk would.
pub fn wipe(folder: &Path) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }
}
