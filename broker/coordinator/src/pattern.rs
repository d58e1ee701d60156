//! The regular expressions with which clients pick topics and transactional IDs.

use std::error::Error;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// As in Kafka, it has RE2's syntax and must match a whole name. It is compiled to a table, so that matching takes one
/// step for each byte of the name, whatever the expression.
pub struct Pattern(dense::DFA<Vec<u32>>);

impl Pattern {
    /// The error says what is wrong with the expression.
    pub fn new(expression: &str) -> Result<Self, String> {
        let limit = Some(MAX_COMPILED_BYTES);
        let config = dense::Config::new().start_kind(StartKind::Anchored).match_kind(MatchKind::All);
        let built = dense::Builder::new()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(limit))
            .configure(config.dfa_size_limit(limit).determinize_size_limit(limit))
            .build(expression);
        built.map(Self).map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        let longest = self.0.try_search_fwd(&Input::new(name).anchored(Anchored::Yes));
        longest.is_ok_and(|found| found.is_some_and(|found| found.offset() == name.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_name_must_match() {
        let pattern = Pattern::new(r"(^a.*?)|b|bc|(?i:x\d\b)").unwrap();
        assert_eq!(
            ["a-1", "bc", "X1", "ba", "cb", ""].map(|name| pattern.matches(name)),
            [true, true, true, false, false, false]
        );
    }

    #[test]
    fn expression_that_would_be_slow_is_refused() {
        assert!(Pattern::new("(?:.?){5000}.*[a-m].{20}x").err().unwrap().contains("limit"));
        assert!(Pattern::new("a(").err().unwrap().contains("unclosed group"));
    }
}
