//! The files of `wgsl/`. In a kernel, `#if NAME` to `#else` or `#end` is kept when that constant is not zero, and a line
//! that starts with `#rows` is repeated `ROWS` times with `$r` counting, so that sums live in registers.

use super::Recipe;
use crate::job::Kernel;

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../wgsl/", $name, ".wgsl"))
    };
}

const TEAM: &str = wgsl!("team");
const TIMES: &str = wgsl!("times");

pub fn files(kernel: Kernel) -> (&'static str, &'static [&'static str]) {
    match kernel {
        Kernel::Map => ("map", &[wgsl!("map")]),
        Kernel::Serial => ("scatter", &[wgsl!("serial")]),
        Kernel::Fold => ("fold", &[wgsl!("fold")]),
        Kernel::TeamFold => ("team fold", &[wgsl!("team_fold"), TEAM]),
        Kernel::Scan => ("scan", &[wgsl!("scan")]),
        Kernel::Top => ("top", &[wgsl!("top"), TEAM]),
        Kernel::Norm => ("norm", &[wgsl!("norm"), TEAM]),
        Kernel::Softmax => ("softmax", &[wgsl!("softmax"), TEAM]),
        Kernel::Product => ("tiled product", &[wgsl!("product"), TIMES]),
        Kernel::Vector => ("matrix-vector product", &[wgsl!("vector"), TIMES, TEAM]),
        Kernel::Attention => ("attention", &[wgsl!("attention")]),
        Kernel::Recurrent => ("recurrent", &[wgsl!("recurrent")]),
    }
}

pub fn kernel(recipe: &Recipe) -> String {
    let (mut text, mut conditions) = (String::new(), Vec::new());
    for line in files(recipe.kernel).1.iter().chain(&[wgsl!("main")]).flat_map(|file| file.lines()) {
        let (first, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        match first {
            "#if" => conditions.push(recipe.constant(rest) != 0),
            "#else" => conditions.last_mut().into_iter().for_each(|holds| *holds = !*holds),
            "#end" => drop(conditions.pop()),
            _ if first == "//" || conditions.contains(&false) => {}
            "#rows" => {
                (0..recipe.constant("ROWS")).for_each(|row| text += &(rest.replace("$r", &row.to_string()) + "\n"))
            }
            _ => text.extend([line, "\n"]),
        }
    }
    text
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
