//! The regular expressions with which clients pick topics and transactional IDs.

use regex::bytes::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// As in Kafka, it has RE2's syntax and must match a whole name. Matching takes time in proportion to the name.
pub struct Pattern(Regex);

impl Pattern {
    /// The error says what is wrong with the expression.
    pub fn new(expression: &str) -> Result<Self, String> {
        let compile = |text: &str| RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
        // Alone first, or `a)|(b` would pass.
        let whole = compile(expression).and_then(|_| compile(&format!("^(?:{expression})$")));
        whole.map(Self).map_err(|error| error.to_string())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name.as_bytes())
    }
}
