//! Writes each distinct step once. The layers of a transformer work out the same masks and indices, each from its own
//! shapes, and Chromium's time to compile grows faster than the square of a graph's size.

use super::{Arg, Call, Constant, Form, RecipeNode, Source};

/// Larger constants are weights, which do not repeat.
const MAX_BYTES: usize = 1 << 14;

/// Equal for steps that compute the same.
pub fn signature(step: &RecipeNode) -> Option<Vec<u8>> {
    let mut key = Key(vec![step.dtype as u8]);
    key.sizes(&step.shape);
    match &step.source {
        Source::Constant(Constant { tensor, form: Form::Plain }) if tensor.bytes().len() <= MAX_BYTES => {
            key.word("constant");
            key.0.push(tensor.dtype() as u8);
            key.0.extend_from_slice(tensor.bytes());
        }
        Source::Call(Call { op, args, options }) => {
            key.word(op);
            for (name, arg) in args.iter().chain(options) {
                key.word(name);
                match arg {
                    Arg::Operand(_) | Arg::Operands(_) => {
                        key.sizes(&arg.operands().iter().map(|operand| operand.0).collect::<Vec<_>>());
                    }
                    Arg::Number(number) => key.0.extend_from_slice(&number.to_le_bytes()),
                    Arg::Sizes(sizes) => key.sizes(sizes),
                    Arg::Word(word) => key.word(word),
                    Arg::Words(words) => words.iter().for_each(|word| key.word(word)),
                    Arg::Flag(flag) => key.0.push((*flag).into()),
                }
            }
        }
        _ => return None,
    }
    Some(key.0)
}

struct Key(Vec<u8>);

impl Key {
    fn word(&mut self, word: &str) {
        self.0.extend_from_slice(word.as_bytes());
        self.0.push(0);
    }

    fn sizes(&mut self, sizes: &[usize]) {
        [sizes.len()].iter().chain(sizes).for_each(|size| self.0.extend_from_slice(&size.to_le_bytes()));
    }
}
