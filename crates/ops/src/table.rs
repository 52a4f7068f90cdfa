//! The operator table: which function expands an operator at an opset.

use crate::families::EVERYDAY;
use crate::import::Importer;
use crate::{Node, parts};
use std::sync::LazyLock;
use weft_graph::hash::HashMap;
use weft_graph::{Builder, Result, Value};

/// The newest version of `ai.onnx` that the table describes. A later one may give an operator another meaning.
pub const LATEST_OPSET: i64 = 29;

pub(crate) const MICROSOFT: &str = "com.microsoft";
pub(crate) const ML: &str = "ai.onnx.ml";

type Nested = for<'m> fn(&Node<'m>, &mut Importer<'m>) -> Result<Vec<Value>>;

pub(crate) enum Expand {
    One(fn(&Node, &mut Builder) -> Result<Value>),
    Many(fn(&Node, &mut Builder) -> Result<Vec<Value>>),
    Nested(Nested),
}

/// A row serves from opset `since` until the operator's next row, if it has one.
pub struct Operator {
    /// Empty for `ai.onnx`.
    pub domain: &'static str,
    pub name: &'static str,
    pub since: i64,
    pub(crate) expand: Expand,
}

/// An operator with one output.
pub(crate) const fn op(name: &'static str, since: i64, expand: fn(&Node, &mut Builder) -> Result<Value>) -> Operator {
    Operator { domain: "", name, since, expand: Expand::One(expand) }
}

/// An operator with several outputs. It may give more than the node wants, which cost nothing, or stop after the last
/// that the node wants.
pub(crate) const fn multi(
    name: &'static str,
    since: i64,
    expand: fn(&Node, &mut Builder) -> Result<Vec<Value>>,
) -> Operator {
    Operator { domain: "", name, since, expand: Expand::Many(expand) }
}

/// An operator with subgraphs.
pub(crate) const fn nested(name: &'static str, since: i64, expand: Nested) -> Operator {
    Operator { domain: "", name, since, expand: Expand::Nested(expand) }
}

impl Operator {
    pub(crate) const fn of(self, domain: &'static str) -> Operator {
        Operator { domain, ..self }
    }
}

/// Every row.
pub fn operators() -> impl Iterator<Item = &'static Operator> {
    EVERYDAY.iter().chain(parts::rare_families()).copied().flatten()
}

static BY_NAME: LazyLock<HashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
    let mut rows: HashMap<_, Vec<_>> = HashMap::default();
    operators().for_each(|row| rows.entry(row.name).or_default().push(row));
    rows
});

/// An operator's rows.
pub(crate) fn rows(domain: &str, name: &str) -> impl Iterator<Item = &'static Operator> {
    BY_NAME.get(name).into_iter().flatten().copied().filter(move |row| row.domain == domain)
}

pub(crate) fn find(domain: &str, name: &str, opset: i64) -> Option<&'static Operator> {
    rows(domain, name).filter(|row| row.since <= opset).max_by_key(|row| row.since)
}

#[test]
fn no_row_is_repeated() {
    let mut seen = weft_graph::hash::HashSet::default();
    for row in operators() {
        assert!(seen.insert((row.domain, row.name, row.since)), "{} {} is there twice", row.name, row.since);
    }
}
