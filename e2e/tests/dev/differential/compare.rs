//! Answers as trees, their differences, and the manual's list of those.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};
use std::sync::LazyLock;

use paceline_e2e::repository;
use regex::Regex;

use super::side::Step;

/// Each is numbered in the order in which a sequence first meets it.
const IDS: [&str; 6] = ["topic_id", "producer_id", "member_id", "leader", "cluster_id", "session_id"];
/// Clocks, and what belongs to the machine. Only whether they are set is compared.
const CIRCUMSTANCES: [&str; 9] = [
    "log_append_time_ms",
    "last_timestamp",
    "transaction_start_time_ms",
    "last_fetch_timestamp",
    "last_caught_up_timestamp",
    "port",
    "log_dir",
    "total_bytes",
    "usable_bytes",
];
const WORDING: [&str; 3] = ["error_message", "batch_index_error_message", "documentation"];
/// The entries of a list may come in any order, and are paired by these of their fields.
const KEYS: &str = "name topic topic_name partition partition_index partition_id index api_key group_id member_id user key \
    resource_type resource_name pattern_type principal host operation permission_type transactional_id mechanism \
    entity entity_type source topic_id producer_id first_offset batch_index";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tree {
    Value(String),
    Fields(BTreeMap<String, Tree>),
    List(Vec<Tree>),
}

impl Tree {
    /// Reads the value's debug rendering, which has one line for each field.
    pub fn of(value: &impl Debug, ids: &mut BTreeMap<String, usize>) -> Self {
        let text = format!("{value:#?}");
        let mut lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        Self::parse("", lines.next().unwrap(), &mut lines, ids)
    }

    fn parse<'a>(
        field: &str,
        head: &str,
        lines: &mut impl Iterator<Item = &'a str>,
        ids: &mut BTreeMap<String, usize>,
    ) -> Self {
        if head == "[]" {
            return Tree::List(Vec::new());
        } else if !head.ends_with(['{', '[', '(']) {
            let is_set = !["0", "-1", "\"\"", "None"].contains(&head);
            let next = ids.len();
            return Tree::Value(match is_set {
                true if IDS.contains(&field) => format!(
                    "#{}",
                    ids.entry(format!("{} {head}", field.replace("leader", "member_id"))).or_insert(next)
                ),
                true if CIRCUMSTANCES.contains(&field) => "set".into(),
                _ => head.replace('"', ""),
            });
        }
        let (mut fields, mut items) = (BTreeMap::new(), Vec::new());
        while let Some(line) = lines.next().filter(|line| !["}", "]", ")"].contains(line)) {
            match line.split_once(": ").filter(|_| head.ends_with('{')) {
                Some((field, head)) => drop(fields.insert(field.to_owned(), Self::parse(field, head, lines, ids))),
                None => items.push(Self::parse(field, line, lines, ids)),
            }
        }
        fields.retain(|field, _| !WORDING.contains(&field.as_str()));
        match head.chars().last() {
            Some('{') => Tree::Fields(fields),
            Some('[') => Tree::List(items),
            _ => items.remove(0),
        }
    }

    /// What tells it from the other entries of its list.
    fn key(&self) -> String {
        let Tree::Fields(fields) = self else { return self.to_string() };
        let named = KEYS.split_whitespace().filter_map(|key| fields.get(key)).map(Tree::to_string);
        Vec::from_iter(named).join(" ")
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Tree::Value(text) => formatter.write_str(text),
            Tree::Fields(fields) => {
                write!(
                    formatter,
                    "{{{}}}",
                    Vec::from_iter(fields.iter().map(|(name, it)| format!("{name}={it}"))).join(" ")
                )
            }
            Tree::List(items) => {
                let mut items = Vec::from_iter(items.iter().map(Tree::to_string));
                items.sort();
                write!(formatter, "[{}]", items.join(" "))
            }
        }
    }
}

pub struct Difference {
    /// As in `results[orders 2].configs[segment.bytes].value`.
    path: String,
    /// Kafka's and Paceline's.
    values: [String; 2],
}

impl Difference {
    /// The same for the differences that one cause would explain.
    pub fn kind(&self) -> String {
        static ENTRY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[[^\]]*\]").unwrap());
        let is_error = self.path.ends_with("error_code") || self.path.is_empty();
        let path = ENTRY.replace_all(&self.path, "[]");
        let brief = |value: &String| {
            if is_error || value == "absent" { value.chars().take(40).collect() } else { "*".to_owned() }
        };
        format!("{path}: {} / {}", brief(&self.values[0]), brief(&self.values[1]))
    }

    /// One side has carried the request out and the other has not, so their later answers cannot be compared.
    pub fn changes_state(&self) -> bool {
        self.path.is_empty() || self.path.ends_with("error_code") && self.values.contains(&"NONE".to_owned())
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} is {} in Kafka, and {} in Paceline", self.path, self.values[0], self.values[1])
    }
}

pub fn differences(kafka: &Tree, paceline: &Tree) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(String::new(), [Some(kafka), Some(paceline)], &mut found);
    found
}

fn compare(path: String, sides: [Option<&Tree>; 2], found: &mut Vec<Difference>) {
    let inner = |field: &str| format!("{path}{}{field}", if path.is_empty() { "" } else { "." });
    match sides {
        [Some(Tree::Fields(theirs)), Some(Tree::Fields(ours))] => {
            // Where the errors differ, so does all that follows from them.
            let is_other_error = theirs.get("error_code") != ours.get("error_code");
            for (field, their) in theirs.iter().filter(|(field, _)| !is_other_error || *field == "error_code") {
                compare(inner(field), [Some(their), ours.get(field)], found);
            }
        }
        [Some(Tree::List(theirs)), Some(Tree::List(ours))] => {
            let [theirs, ours] = [theirs, ours].map(|items| {
                let mut keyed = BTreeMap::new();
                for item in items {
                    let repeats = (0..).find(|repeats| !keyed.contains_key(&(item.key(), *repeats))).unwrap();
                    keyed.insert((item.key(), repeats), item);
                }
                keyed
            });
            for key in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
                let again = if key.1 > 0 && !key.0.is_empty() { " again" } else { "" };
                compare(format!("{path}[{}{again}]", key.0), [theirs.get(key).copied(), ours.get(key).copied()], found);
            }
        }
        [theirs, ours] if theirs == ours => {}
        _ => found.push(Difference { path, values: sides.map(|side| side.map_or("absent".into(), Tree::to_string)) }),
    }
}

/// A row of the manual's table. Each cell lists alternatives in backquotes, in which `*` stands for any text.
#[derive(Debug)]
pub struct Listed {
    apis: String,
    case: String,
    field: Regex,
    values: [Regex; 2],
}

impl Listed {
    pub fn read() -> Vec<Self> {
        let page = std::fs::read_to_string(repository().join("docs/compatibility.md")).unwrap();
        let table =
            page.lines().skip_while(|line| !line.starts_with("| API | Request | Field | Kafka | Paceline | Reason |"));
        let pattern = |before: &str, cell: &str| {
            let alternatives = cell.split('`').skip(1).step_by(2).map(|text| regex::escape(text).replace(r"\*", ".*"));
            Regex::new(&format!("{before}({})$", Vec::from_iter(alternatives).join("|"))).unwrap()
        };
        let rows = table.skip(2).take_while(|line| line.starts_with('|')).map(|line| {
            let [_, apis, case, field, kafka, paceline, ..] = Vec::from_iter(line.split('|'))[..] else {
                panic!("{line}")
            };
            Listed {
                apis: apis.into(),
                case: case.trim().into(),
                field: pattern(r"(^|\.)", field),
                values: [pattern("^", kafka), pattern("^", paceline)],
            }
        });
        rows.collect()
    }

    pub fn covers(&self, step: &Step, difference: &Difference) -> bool {
        self.apis.split(',').any(|named| named.trim() == step.api.name())
            && (self.case == "Any" || self.case == step.case)
            && self.field.is_match(&difference.path)
            && self.values.iter().zip(&difference.values).all(|(pattern, value)| pattern.is_match(value))
    }
}
