//! What a topic may be called. Names become folders, so this is also what keeps them inside a volume.

/// Kafka's limit, which leaves room for a partition's number in a file name.
pub const MAX_BYTES: usize = 249;

/// What is wrong with `name`, if anything, in words that follow it in a sentence.
pub fn fault(name: &str) -> Option<&'static str> {
    if matches!(name, "" | "." | "..") {
        Some("is not allowed")
    } else if name.len() > MAX_BYTES {
        Some("is longer than 249 characters")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Some("may hold only ASCII letters, digits, '.', '_' and '-'")
    } else {
        None
    }
}

pub fn is_legal(name: &str) -> bool {
    fault(name).is_none()
}
