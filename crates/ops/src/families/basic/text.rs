//! Operators on strings and tokens.

use crate::families::classical::features::{look_up, strings};
use crate::families::common::{expand_like, host, int_list};
use crate::table::{multi, op};
use crate::{Node, Operator};
use weft_graph::hash::{HashMap, HashSet};
use weft_graph::{Binary, Builder, DType, Dim, Fact, Result, Tensor, Value};
use weft_graph::{bail, ensure, error, try_with_capacity};

pub const OPERATORS: &[Operator] = &[
    op("StringConcat", 20, string_concat),
    op("StringNormalizer", 10, string_normalizer),
    multi("StringSplit", 20, string_split),
    op("TfIdfVectorizer", 9, tf_idf),
];

fn text(node: &Node, b: &Builder, index: usize) -> Result<Value> {
    let x = node.input(index)?;
    ensure!(b.dtype(x) == DType::String, "it takes strings, not {}", b.dtype(x));
    Ok(x)
}

fn string_concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let (left, right) = (text(node, b, 0)?, text(node, b, 1)?);
    let inputs = [expand_like(b, left, right)?, expand_like(b, right, left)?];
    host(b, &inputs, b.fact(inputs[0]).with_dtype(DType::String), |inputs| {
        let mut joined = try_with_capacity(inputs[0].count())?;
        for (left, right) in inputs[0].strings().iter().zip(inputs[1].strings()) {
            let mut both = String::new();
            both.try_reserve_exact(left.len() + right.len()).map_err(|_| error!("out of memory for a string"))?;
            joined.push(both + left + right);
        }
        Tensor::from_strings(inputs[0].shape(), joined)
    })
}

fn string_normalizer(node: &Node, b: &mut Builder) -> Result<Value> {
    type Change = fn(&str) -> String;
    let changes: [(&str, Change); 3] =
        [("NONE", str::to_owned), ("LOWER", str::to_lowercase), ("UPPER", str::to_uppercase)];
    let change = node.choice("case_change_action", &changes)?;
    let comparable = changes[if node.get("is_case_sensitive", false)? { 0 } else { 1 }].1;
    let stop_words: HashSet<String> =
        node.get::<&[String]>("stopwords", &[])?.iter().map(|word| comparable(word)).collect();
    // Unicode's default case rules serve every language but these.
    let locale = node.get("locale", "")?;
    ensure!(!["tr", "az", "lt"].iter().any(|code| locale.starts_with(code)), "locale \"{locale}\" is not supported");
    let x = text(node, b, 0)?;
    let shape = b.fact(x).rank().map(|rank| vec![Dim::UNKNOWN; rank]);
    host(b, &[x], Fact::new(DType::String, shape), move |inputs| {
        let (x, rank) = (&inputs[0], inputs[0].rank());
        ensure!(matches!(x.shape(), [_] | [1, _]), "it takes shape [C] or [1, C], not {:?}", x.shape());
        let kept = x.strings().iter().filter(|word| !stop_words.contains(&comparable(word)));
        let mut words: Vec<String> = kept.map(|word| change(word)).collect();
        words.resize(words.len().max(1), String::new());
        Tensor::from_strings(&[1, words.len()][2 - rank..], words)
    })
}

fn string_split(node: &Node, b: &mut Builder) -> Result<Vec<Value>> {
    let (x, delimiter) = (text(node, b, 0)?, node.get("delimiter", "")?.to_owned());
    let most = usize::try_from(node.get("maxsplit", -1i64)?).map_or(usize::MAX, |splits| splits.saturating_add(1));
    let counts = b.fact(x).with_dtype(DType::I64);
    let parts = Fact::new(DType::String, counts.shape.as_ref().map(|shape| [shape, &[Dim::UNKNOWN][..]].concat()));
    b.host(&[x], vec![parts, counts], move |inputs| {
        let (texts, shape) = (inputs[0].strings(), inputs[0].shape());
        let mut counts = Tensor::zeros(DType::I64, shape)?;
        for (count, text) in counts.view_mut().iter_mut().zip(texts) {
            *count = split(text, &delimiter, most).count() as i64;
        }
        let width = counts.view::<i64>().iter().copied().max().unwrap_or(0) as usize;
        let mut parts = Tensor::zeros(DType::String, &[shape, &[width]].concat())?;
        for (row, text) in parts.strings_mut().chunks_mut(width.max(1)).zip(texts) {
            row.iter_mut().zip(split(text, &delimiter, most)).for_each(|(cell, part)| cell.push_str(part));
        }
        Ok(vec![parts, counts])
    })
}

/// At most `most` parts of `text`. An empty delimiter stands for any run of white space.
fn split<'a>(text: &'a str, delimiter: &'a str, most: usize) -> Box<dyn Iterator<Item = &'a str> + 'a> {
    if !delimiter.is_empty() {
        return Box::new(text.splitn(most, delimiter));
    }
    let mut rest = text;
    Box::new((1..=most).map_while(move |number| {
        rest = rest.trim_start();
        let end = rest.find(char::is_whitespace).filter(|_| number < most).unwrap_or(rest.len());
        let part;
        (part, rest) = rest.split_at(end);
        (!part.is_empty()).then_some(part)
    }))
}

/// A trie of the n-grams to count. A token is the last place in the pool that holds it, and the root is node 0.
#[derive(Default)]
struct Grams {
    children: HashMap<(usize, i64), usize>,
    /// For a node that ends an n-gram, its column in the output.
    columns: Vec<Option<usize>>,
}

impl Grams {
    /// `starts` says where in `pool` the n-grams of each length begin.
    fn new(pool: &[i64], starts: &[usize], columns: &[usize]) -> Result<Grams> {
        let mut grams = Grams { columns: vec![None], ..Grams::default() };
        let mut columns = columns.iter();
        for (length, &start) in (1..).zip(starts) {
            let section = pool.get(start..starts.get(length).copied().unwrap_or(pool.len()));
            let Some(section) = section.filter(|section| section.len().is_multiple_of(length)) else {
                bail!("\"ngram_counts\" does not fit the pool")
            };
            for gram in section.chunks(length) {
                let last = gram.iter().fold(0, |parent, &token| grams.child(parent, token));
                grams.columns[last] = Some(*columns.next().ok_or_else(|| error!("\"ngram_indexes\" is too short"))?);
            }
        }
        Ok(grams)
    }

    fn child(&mut self, parent: usize, token: i64) -> usize {
        *self.children.entry((parent, token)).or_insert_with(|| {
            self.columns.push(None);
            self.columns.len() - 1
        })
    }

    /// Counts the n-grams of `shortest` to `longest` tokens whose members are `step` apart.
    fn count(&self, tokens: &[i64], step: usize, shortest: usize, longest: usize, counts: &mut [f32]) {
        for start in 0..tokens.len() {
            let mut node = 0;
            for (length, &token) in (1..=longest).zip(tokens[start..].iter().step_by(step)) {
                let Some(&child) = self.children.get(&(node, token)) else { break };
                node = child;
                if let Some(column) = self.columns[node].filter(|_| length >= shortest) {
                    counts[column] += 1.0;
                }
            }
        }
    }
}

fn tf_idf(node: &Node, b: &mut Builder) -> Result<Value> {
    let (pool, x) = match node.maybe("pool_strings")?.filter(|pool: &&[String]| !pool.is_empty()) {
        Some(pool) => (strings(pool)?, node.input(0)?),
        None => (int_list(node.required("pool_int64s")?)?, b.cast(node.input(0)?, DType::I64)?),
    };
    let own_tokens = Builder::evaluate(vec![pool.clone()], &|b, inputs| Ok(vec![look_up(b, &pool, inputs[0])?]))?;
    let columns: Vec<usize> = node.required("ngram_indexes")?;
    let grams = Grams::new(own_tokens[0].view(), &node.required::<Vec<usize>>("ngram_counts")?, &columns)?;
    let (shortest, longest): (usize, usize) = (node.required("min_gram_length")?, node.required("max_gram_length")?);
    let (skips, width) = (node.required::<usize>("max_skip_count")?, columns.iter().max().map_or(0, |last| last + 1));
    let tokens = look_up(b, &pool, x)?;
    let mut output = b.fact(tokens).with_dtype(DType::F32);
    output.shape.iter_mut().filter_map(|shape| shape.last_mut()).for_each(|last| *last = width.into());
    let counts = host(b, &[tokens], output, move |inputs| {
        let (rows, length) = match inputs[0].shape() {
            [rows @ .., length] if rows.len() < 2 => (rows, *length),
            shape => bail!("it takes shape [C] or [N, C], not {shape:?}"),
        };
        let mut counts = Tensor::zeros(DType::F32, &[rows, &[width]].concat())?;
        for (tokens, counts) in inputs[0].view().chunks(length.max(1)).zip(counts.view_mut().chunks_mut(width.max(1))) {
            for step in 1..=length.min(skips + 1) {
                // A single token skips nothing, so it counts only once.
                grams.count(tokens, step, shortest.max(step.min(2)), longest, counts);
            }
        }
        Ok(counts)
    })?;
    weighted(node, b, counts, &columns, width)
}

fn weighted(node: &Node, b: &mut Builder, mut counts: Value, columns: &[usize], width: usize) -> Result<Value> {
    let modes = [("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))];
    let ((is_binary, is_weighted), given) = (node.choice("mode", &modes)?, node.get::<&[f32]>("weights", &[])?);
    if is_binary {
        counts = b.binary_scalar(Binary::Min, counts, 1.0)?;
    }
    if !is_weighted || given.is_empty() {
        return Ok(counts);
    }
    ensure!(given.len() == columns.len(), "it has {} weights for {} n-grams", given.len(), columns.len());
    let mut weights = Tensor::zeros(DType::F32, &[width])?;
    columns.iter().zip(given).for_each(|(&column, &weight)| weights.view_mut()[column] = weight);
    let weights = b.constant(weights);
    b.binary(Binary::Mul, counts, weights)
}
