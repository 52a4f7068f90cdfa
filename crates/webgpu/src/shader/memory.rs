//! How shaders reach buffers. WGSL has nothing narrower than a word, so narrow elements are cut out of words, and one
//! that is written alone is merged in atomically. `loadN` and `storeN` deal in an element's bits, or a quad's.

use super::text::emit;
use super::{Binding, Recipe};
use weft_graph::DType;

pub fn decoded(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::F32 => format!("bitcast<f32>({bits})"),
        DType::F16 => format!("unpack2x16float({bits}).x"),
        DType::BF16 => format!("bitcast<f32>({bits} << 16u)"),
        DType::Bool => format!("min({bits}, 1u)"),
        _ if dtype.is_signed_integer() && dtype.bits() < 64 => {
            format!("extractBits(i32({bits}), 0u, {}u)", dtype.bits())
        }
        _ => bits.into(),
    }
}

pub fn encoded(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => format!("half_bits({value})"),
        DType::BF16 => format!("brain_bits({value})"),
        DType::I64 | DType::U64 => value.into(),
        _ => format!("extractBits(bitcast<u32>({value}), 0u, {}u)", dtype.bits()),
    }
}

/// An array's cell, how many bits that has, and the bodies of `load` and `store`, in which `$` is the cell.
fn access(binding: &Binding, has_f16: bool) -> (&'static str, usize, &'static str, &'static str) {
    match (binding.dtype.bits(), binding.is_wide) {
        (64, _) => ("vec2u", 64, "return $;", "$ = bits;"),
        (32, true) => ("vec4u", 128, "return $;", "$ = bits;"),
        (32, false) => ("u32", 32, "return $;", "$ = bits;"),
        (16, true) => (
            "vec2u",
            64,
            "return ($.xxyy >> vec4u(0, 16, 0, 16)) & vec4u(0xffff);",
            "$ = bits.xz | (bits.yw << vec2u(16));",
        ),
        (_, true) => (
            "u32",
            32,
            "return (vec4u($ >> shift) >> (vec4u(0, 1, 2, 3) * width)) & vec4u((1u << width) - 1u);",
            "$ = dot(bits, vec4u(1, 0x100, 0x10000, 0x1000000));",
        ),
        _ if !binding.is_written => ("u32", 32, "return extractBits($, shift, width);", ""),
        // Firefox has no `bitcast` to or from halves.
        _ if has_f16 && binding.dtype == DType::F16 => {
            ("f16", 16, "return pack2x16float(vec2f(f32($), 0.0));", "$ = f16(unpack2x16float(bits).x);")
        }
        _ => (
            "atomic<u32>",
            32,
            "return extractBits(atomicLoad(&$), shift, width);",
            "atomicAnd(&$, ~insertBits(0u, ~0u, shift, width)); atomicOr(&$, bits << shift);",
        ),
    }
}

impl Recipe {
    /// Whether a binding's `load` gives four halves, and not their bits, so that a product in halves converts nothing.
    pub(super) fn loads_halves(&self, binding: usize) -> bool {
        let Binding { dtype, is_wide, is_written, .. } = self.bindings[binding];
        self.constant("HALVES") != 0 && dtype == DType::F16 && is_wide && !is_written
    }

    /// Gives statements that mention them all.
    pub(super) fn declare_bindings(&self, text: &mut String) -> String {
        let (mut next, mut mentions) = (1, String::new());
        let mut declare = |text: &mut String, name: &str, mode: &str, kind: &str| {
            emit!(text, "@group(0) @binding({next}) var<storage, {mode}> {name}: {kind};\n");
            emit!(mentions, "let mention{next} = arrayLength(&{name}); ");
            next += 1;
        };
        for (index, binding) in self.bindings.iter().enumerate() {
            let halves = self.loads_halves(index).then_some("vec4<f16>");
            let (cell, cell_bits, load, store) =
                halves.map_or(access(binding, self.has_f16), |cell| (cell, 64, "return $;", ""));
            let mode = if binding.is_written { "read_write" } else { "read" };
            for piece in 0..binding.pieces {
                declare(text, &format!("b{index}_{piece}"), mode, &format!("array<{cell}>"));
            }
            let (width, cells) = (binding.dtype.bits(), self.piece / (cell_bits as u32 / 8));
            let each = cell_bits / width;
            let body = |statement: &str| {
                let mut body =
                    format!("  let cell = at / {each}u; let width = {width}u; let shift = at % {each}u * width;\n ");
                for piece in 0..binding.pieces as u32 {
                    let statement = statement.replace('$', &format!("b{index}_{piece}[cell - {}u]", piece * cells));
                    match piece as usize + 1 < binding.pieces {
                        true => emit!(body, " if cell < {}u {{ {statement} }} else", (piece + 1) * cells),
                        false => emit!(body, " {{ {statement} }}\n"),
                    }
                }
                body
            };
            let bits = if width == 64 { "vec2u" } else { ["u32", "vec4u"][usize::from(binding.is_wide)] };
            emit!(text, "fn load{index}(at: u32) -> {} {{\n{}}}\n", halves.unwrap_or(bits), body(load));
            if binding.is_written {
                emit!(text, "fn store{index}(at: u32, bits: {bits}) {{\n{}}}\n", body(store));
            }
        }
        if self.has_check {
            declare(text, "faults", "read_write", "array<vec4u>");
        }
        mentions
    }
}
