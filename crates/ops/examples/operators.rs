//! Prints the operator table, a row to a line, for the generator of docs/operators.md.

fn main() {
    for row in weft_ops::operators() {
        let domain = if row.domain.is_empty() { "ai.onnx" } else { row.domain };
        println!("{domain} {} {}", row.name, row.since);
    }
}
