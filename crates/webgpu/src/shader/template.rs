//! The files of `wgsl/`. In a kernel, `#if NAME` to `#else` or `#end` is kept when that constant is not zero.
//! `#for i COUNT` repeats the rest of its line, or else the lines up to its `#end`, with `$i` counting: compilers keep
//! named variables in registers, and may not keep arrays there.

use super::Recipe;
use crate::job::Kernel;

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../wgsl/", $name, ".wgsl"))
    };
}

const TEAM: &str = wgsl!("team");
const TILE: &str = wgsl!("tile");
const OPERANDS: &str = wgsl!("operands");
const DEPTH: &str = wgsl!("depth");
const VECTOR: &str = wgsl!("vector");

pub fn files(kernel: Kernel) -> (&'static str, &'static [&'static str]) {
    match kernel {
        Kernel::Map => ("map", &[wgsl!("map")]),
        Kernel::Serial => ("scatter", &[wgsl!("serial")]),
        Kernel::Fold => ("fold", &[wgsl!("fold")]),
        Kernel::TeamFold => ("team fold", &[wgsl!("team_fold"), TEAM]),
        Kernel::Scan => ("scan", &[wgsl!("scan")]),
        Kernel::Sort => ("sort", &[wgsl!("sort")]),
        Kernel::Merge => ("merge", &[wgsl!("merge")]),
        Kernel::Norm => ("norm", &[wgsl!("norm"), TEAM]),
        Kernel::Softmax => ("softmax", &[wgsl!("softmax"), TEAM]),
        Kernel::Product => ("tiled product", &[wgsl!("product"), TILE, OPERANDS, DEPTH]),
        Kernel::RoundRows => ("rounding to bytes", &[wgsl!("round_rows")]),
        Kernel::RoundedProduct => ("rounded product", &[wgsl!("rounded_product"), TILE]),
        Kernel::SmallProduct => ("small product", &[wgsl!("small_product")]),
        Kernel::Vector => ("matrix-vector product", &[VECTOR, OPERANDS, DEPTH]),
        Kernel::BlockVector => ("blockwise matrix-vector product", &[VECTOR]),
        Kernel::Depthwise => ("depthwise convolution", &[wgsl!("depthwise")]),
        Kernel::Winograd => ("winograd transform", &[wgsl!("winograd")]),
        Kernel::Attention => ("attention", &[wgsl!("attention"), DEPTH]),
        Kernel::AttentionMerge => ("attention merge", &[wgsl!("attention_merge"), TEAM]),
        Kernel::LinearAttention => ("linear attention", &[wgsl!("linear_attention"), TEAM]),
        Kernel::Recurrent => ("recurrent", &[wgsl!("recurrent")]),
    }
}

pub fn kernel(recipe: &Recipe) -> String {
    let mut text = String::new();
    for file in files(recipe.kernel).1.iter().chain(&[wgsl!("main")]) {
        expand(file, recipe, &mut text);
    }
    text
}

fn first_word(line: &str) -> (&str, &str) {
    line.trim().split_once(' ').unwrap_or((line.trim(), ""))
}

/// Takes the lines up to the `#end` of the directive that was just read, and gives those before and after its `#else`.
fn branches(lines: &mut std::str::Lines) -> [String; 2] {
    let (mut branches, mut branch, mut depth) = ([String::new(), String::new()], 0, 0);
    for line in lines {
        match first_word(line) {
            ("#end", _) if depth == 0 => break,
            ("#else", _) if depth == 0 => branch = 1,
            (directive, rest) => {
                let opens = directive == "#if" || directive == "#for" && rest.split(' ').count() == 2;
                depth += i32::from(opens) - i32::from(directive == "#end");
                branches[branch].extend([line, "\n"]);
            }
        }
    }
    branches
}

fn expand(template: &str, recipe: &Recipe, text: &mut String) {
    let mut lines = template.lines();
    while let Some(line) = lines.next() {
        match first_word(line) {
            ("#if", name) => expand(&branches(&mut lines)[usize::from(recipe.constant(name) == 0)], recipe, text),
            ("#for", rest) => {
                let (counter, rest) = first_word(rest);
                let (count, statement) = first_word(rest);
                let [body, _] = if statement.is_empty() { branches(&mut lines) } else { [statement.into(), "".into()] };
                for index in 0..count.parse().unwrap_or_else(|_| recipe.constant(count)) {
                    expand(&body.replace(&format!("${counter}"), &index.to_string()), recipe, text);
                }
            }
            ("//", _) => {}
            _ => text.extend([line.trim(), "\n"]),
        }
    }
}

/// Appends the library's functions that `text` calls. Blank lines separate them, and each calls only earlier ones.
pub fn add_library(text: &mut String) {
    for function in [wgsl!("integers"), wgsl!("math")].iter().flat_map(|file| file.rsplit("\n\n")) {
        let call = function.split_once("fn ").and_then(|(_, rest)| rest.split_inclusive('(').next());
        if call.is_some_and(|call| text.contains(call)) {
            text.extend([function, "\n"]);
        }
    }
}
