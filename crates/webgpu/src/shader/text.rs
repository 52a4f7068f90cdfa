//! A recipe's WGSL.

use super::memory::{decoded, encoded};
use super::{Address, Division, Lanes, Line, Quad, Recipe, Routine, Term, template};
use crate::scalar::register;
use weft_graph::DType;

/// Appends formatted text to a string.
macro_rules! emit {
    ($text:expr, $($piece:tt)*) => { $text.push_str(&format!($($piece)*)) };
}
pub(super) use emit;

fn type_of(dtype: DType) -> &'static str {
    match register(dtype) {
        DType::F32 => "f32",
        DType::I32 => "i32",
        DType::U32 => "u32",
        _ => "vec2u",
    }
}

fn quad_of(dtype: DType) -> String {
    if dtype.bits() == 64 { "array<vec2u, 4>".into() } else { format!("vec4<{}>", type_of(dtype)) }
}

pub fn listed(count: usize, item: &dyn Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

impl Recipe {
    pub fn text(&self) -> String {
        let mut text = String::from("struct Uniforms {");
        self.parameters.iter().for_each(|name| emit!(text, " {name}: u32,"));
        (0..self.words).for_each(|word| emit!(text, " p{word}: u32,"));
        emit!(text, " }}\n@group(0) @binding(0) var<uniform> u: Uniforms;\n");
        emit!(text, "alias T = {};\nalias Q = {};\n", type_of(self.element), quad_of(self.element));
        self.constants.iter().chain(&self.tile).for_each(|(name, value)| emit!(text, "const {name} = {value}u;\n"));
        // A layout that is made from the shader has only the bindings that the entry point mentions.
        let mentions = self.declare_bindings(&mut text);
        self.routines.iter().for_each(|routine| self.write_routine(routine, &mut text));
        text += &template::kernel(self).replace("$bindings", &mentions);
        template::add_library(&mut text);

        let mut header = String::new();
        if text.contains("f16>") {
            header += "enable f16;\n";
        }
        if self.constant("PACKED") != 0 {
            header += "requires packed_4x8_integer_dot_product;\n";
        }
        header + &text
    }

    fn write_routine(&self, routine: &Routine, text: &mut String) {
        let Routine { name, coordinates, quad, ref lines, .. } = *routine;
        let argument =
            |(line, dtype): &(Line, DType)| if let Line::Argument(at) = line { Some((*at, *dtype)) } else { None };
        let arguments: Vec<(usize, DType)> = lines.iter().filter_map(argument).collect();
        let result = lines.last().filter(|(line, _)| !matches!(line, Line::Store(..))).map(|(_, dtype)| *dtype);
        let open = |text: &mut String, suffix: &str, type_of: &dyn Fn(DType) -> String| {
            emit!(text, "fn {name}{suffix}(");
            (0..coordinates).for_each(|index| emit!(text, "c{index}: u32, "));
            arguments.iter().for_each(|&(index, dtype)| emit!(text, "a{index}: {}, ", type_of(dtype)));
            emit!(text, "){} {{\n", result.map(|dtype| format!(" -> {}", type_of(dtype))).unwrap_or_default());
        };
        match quad {
            Quad::Whole(_) => open(text, "", &quad_of),
            Quad::Single => open(text, "", &|dtype| type_of(dtype).into()),
            Quad::Ragged { .. } => open(text, "_one", &|dtype| type_of(dtype).into()),
        }
        let mut body = Body { recipe: self, routine, varies: Vec::new(), text };
        lines.iter().for_each(|(line, dtype)| body.line(line, *dtype));
        let value = |lane| body.value(lines.len() - 1, lane);
        let end = match (result, quad) {
            (None, _) => String::new(),
            (Some(dtype), Quad::Whole(_)) => format!("  return {}({});\n", quad_of(dtype), listed(4, &value)),
            (Some(_), _) => format!("  return {};\n", value(0)),
        };
        emit!(text, "{end}}}\n");

        let Quad::Ragged { along, end } = quad else { return };
        open(text, "", &quad_of);
        result.iter().for_each(|&dtype| emit!(text, "  var quad: {};\n", quad_of(dtype)));
        let passed = listed(coordinates + arguments.len(), &|index| match index {
            _ if index == along => format!("c{index} + lane"),
            _ if index < coordinates => format!("c{index}"),
            _ => "a0[lane]".into(),
        });
        let (assigned, returned) = if result.is_some() { ("quad[lane] = ", "  return quad;\n") } else { ("", "") };
        emit!(text, "  for (var lane = 0u; lane < 4u && c{along} + lane < u.p{end}; lane++) {{\n");
        emit!(text, "    {assigned}{name}_one({passed});\n  }}\n{returned}}}\n");
    }
}

/// Writes a routine's lines: once where a quad's elements agree, and otherwise once for each.
struct Body<'a> {
    recipe: &'a Recipe,
    routine: &'a Routine,
    varies: Vec<bool>,
    text: &'a mut String,
}

impl Body<'_> {
    fn value(&self, line: usize, lane: usize) -> String {
        format!("v{line}_{}", if self.varies[line] { lane } else { 0 })
    }

    fn coordinate(&self, index: usize, lane: usize) -> String {
        match self.routine.numbering {
            Some(sizes) if index == self.routine.coordinates => (0..index).fold("0u".into(), |outer, index| {
                format!("({outer} * u.p{} + {})", sizes + index, self.coordinate(index, lane))
            }),
            _ if lane > 0 && self.routine.quad == Quad::Whole(index) => format!("(c{index} + {lane}u)"),
            _ => format!("c{index}"),
        }
    }

    fn place(&self, address: &Address, lane: usize) -> String {
        let mut sum = format!("u.p{}", address.offset);
        for &Term { coordinate, division, factor } in &address.terms {
            let coordinate = self.coordinate(coordinate, lane);
            match division {
                Division::Unit => emit!(sum, " + {coordinate}"),
                Division::None => emit!(sum, " + {coordinate} * u.p{factor}"),
                Division::Quick(divisor) => emit!(sum, " + quick_quotient({coordinate}, u.p{divisor}) * u.p{factor}"),
                Division::Exact(divisor) => emit!(sum, " + {coordinate} / u.p{divisor} * u.p{factor}"),
            }
        }
        address.indices.iter().for_each(|&(line, stride)| emit!(sum, " + {} * u.p{stride}", self.value(line, lane)));
        sum
    }

    fn line(&mut self, line: &Line, dtype: DType) {
        let (number, is_quad) = (self.varies.len(), matches!(self.routine.quad, Quad::Whole(_)));
        self.varies.push(is_quad && line.varies(&self.varies));
        let mut text = String::new();
        let is_wide = |binding: usize| self.recipe.bindings[binding].is_wide;
        let place = |address: &Address, lane: usize| match address.lanes {
            _ if lane == 0 => format!("at{number}"),
            Lanes::Stepped(stride) => format!("at{number} + {lane}u * u.p{stride}"),
            _ => self.place(address, lane),
        };
        if let Line::Position(address) | Line::Load(_, address) | Line::Store(_, address, _) = line {
            emit!(text, "  let at{number} = {};\n", self.place(address, 0));
        }
        if let Line::Load(binding, _) = *line
            && is_wide(binding)
        {
            emit!(text, "  let quad{number} = load{binding}(at{number});\n");
        }
        for lane in 0..if self.varies[number] { 4 } else { 1 } {
            let value = match line {
                Line::Literal(word) if dtype.bits() == 64 => format!("vec2u(u.p{word}, u.p{})", word + 1),
                Line::Literal(word) => format!("bitcast<{}>(u.p{word})", type_of(dtype)),
                Line::Argument(index) if is_quad => format!("a{index}[{lane}]"),
                Line::Argument(index) => format!("a{index}"),
                Line::Position(address) => place(address, lane),
                Line::Load(binding, _) if self.recipe.loads_halves(*binding) => format!("f32(quad{number}[{lane}])"),
                Line::Load(binding, _) if is_wide(*binding) => decoded(dtype, &format!("quad{number}[{lane}]")),
                Line::Load(binding, address) => decoded(dtype, &format!("load{binding}({})", place(address, lane))),
                Line::Apply(code, operands) => (operands.iter().enumerate())
                    .fold(code.to_string(), |code, (at, &line)| {
                        code.replace(&format!("${at}"), &self.value(line, lane))
                    }),
                Line::Store(_, _, value) => encoded(dtype, &self.value(*value, lane)),
            };
            emit!(text, "  let v{number}_{lane} = {value};\n");
            match *line {
                Line::Store(binding, ref address, _) if !is_wide(binding) => {
                    emit!(text, "  store{binding}({}, v{number}_{lane});\n", place(address, lane));
                }
                Line::Store(binding, ..) if lane == 3 => {
                    emit!(
                        text,
                        "  store{binding}(at{number}, vec4u({}));\n",
                        listed(4, &|lane| self.value(number, lane))
                    );
                }
                _ => {}
            }
        }
        self.text.push_str(&text);
    }
}
