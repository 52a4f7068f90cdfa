//! Splits a job into a recipe, which holds no size or number, and the uniforms that do. One pipeline then serves every
//! job with an equal recipe, and text is made only for a recipe that is new.

mod memory;
mod template;
mod text;

use crate::job::{Buffer, Function, Job, Kernel};
use crate::layout::{Layout, Run};
use crate::lazy::{Access, Action};
use crate::support::Abilities;
use weft_graph::DType;

/// Below this, multiplying by a float's reciprocal divides exactly, and costs a tenth of an integer division.
const QUICK_LIMIT: u64 = 1 << 21;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Recipe {
    kernel: Kernel,
    element: DType,
    constants: Vec<(&'static str, u32)>,
    /// More constants, for a product.
    tile: Vec<(&'static str, u32)>,
    parameters: Vec<&'static str>,
    /// How many uniforms follow the parameters. They go by number.
    words: usize,
    bindings: Vec<Binding>,
    routines: Vec<Routine>,
    has_check: bool,
    has_f16: bool,
    piece: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Binding {
    dtype: DType,
    pieces: usize,
    is_written: bool,
    /// Whether every access is to four neighbours at an aligned place.
    is_wide: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Routine {
    name: &'static str,
    coordinates: usize,
    /// The first of the uniforms that give a row-major number, if a layout does not split along the coordinates.
    numbering: Option<usize>,
    quad: Quad,
    lines: Vec<(Line, DType)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Quad {
    Single,
    /// Along a coordinate whose extent is a multiple of four.
    Whole(usize),
    /// Along one whose extent is in the uniform `end`.
    Ragged {
        along: usize,
        end: usize,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Line {
    Literal(usize),
    Argument(usize),
    Position(Address),
    Load(usize, Address),
    Apply(&'static str, Vec<usize>),
    Store(usize, Address, usize),
}

/// The uniform `offset`, plus terms, plus some earlier lines times uniforms.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Address {
    offset: usize,
    terms: Vec<Term>,
    indices: Vec<(usize, usize)>,
    lanes: Lanes,
}

/// A coordinate, perhaps divided by a uniform, times the uniform `factor`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Term {
    coordinate: usize,
    division: Division,
    factor: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Division {
    None,
    /// The factor is one, too.
    Unit,
    Quick(usize),
    Exact(usize),
}

/// How the places of a quad's four elements relate.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lanes {
    Same,
    /// They are this uniform apart.
    Stepped(usize),
    Unrelated,
}

struct Splitter<'a> {
    buffers: &'a [Buffer],
    abilities: &'a Abilities,
    words: Vec<u32>,
    bindings: Vec<Binding>,
    bound: Vec<usize>,
    /// The routine's divisions so far, by coordinate and divisor. Accesses that share one let the compiler do it once.
    divisions: Vec<(usize, u32, Division)>,
}

impl Recipe {
    /// Also gives the uniforms, which start with room for the range of workgroups, and the buffer of each binding.
    pub(crate) fn of(job: &Job, buffers: &[Buffer], abilities: &Abilities) -> (Recipe, Vec<u32>, Vec<usize>) {
        let mut splitter = Splitter {
            buffers,
            abilities,
            words: Vec::new(),
            bindings: Vec::new(),
            bound: Vec::new(),
            divisions: Vec::new(),
        };
        let routines = job.functions.iter().map(|function| splitter.routine(function)).collect();
        let parameters = || [("first_group", 0), ("end_group", 0)].into_iter().chain(job.parameters.iter().copied());
        let recipe = Recipe {
            kernel: job.kernel,
            element: job.element,
            constants: job.constants.clone(),
            tile: Vec::new(),
            parameters: parameters().map(|(name, _)| name).collect(),
            words: splitter.words.len(),
            bindings: splitter.bindings,
            routines,
            has_check: job.steps().any(|step| step.is_check()),
            has_f16: abilities.has_f16,
            piece: abilities.piece,
        };
        (recipe, parameters().map(|(_, value)| value).chain(splitter.words).collect(), splitter.bound)
    }

    pub(crate) fn tiled(self, tile: Vec<(&'static str, u32)>) -> Recipe {
        Recipe { tile, ..self }
    }

    /// How many storage bindings it has.
    pub(crate) fn bindings(&self) -> usize {
        self.bindings.iter().map(|binding| binding.pieces).sum::<usize>() + usize::from(self.has_check)
    }

    /// What profiles call the kernel.
    pub fn name(&self) -> &'static str {
        template::files(self.kernel).0
    }

    /// Whether its last binding is the buffer in which checks report bad data.
    pub fn has_check(&self) -> bool {
        self.has_check
    }

    fn constant(&self, name: &str) -> u32 {
        self.constants.iter().chain(&self.tile).find(|(own, _)| *own == name).map_or(0, |(_, value)| *value)
    }
}

impl Splitter<'_> {
    fn word(&mut self, value: u32) -> usize {
        self.words.push(value);
        self.words.len() - 1
    }

    fn routine(&mut self, Function { name, body, quad }: &Function) -> Routine {
        let shape = &body.shape;
        self.divisions.clear();
        let quad = match *quad {
            None => Quad::Single,
            Some(along) if shape[along] % 4 == 0 => Quad::Whole(along),
            Some(along) => Quad::Ragged { along, end: self.word(shape[along] as u32) },
        };
        let mut routine = Routine { name, coordinates: shape.len(), numbering: None, quad, lines: Vec::new() };
        let mut varies: Vec<bool> = Vec::with_capacity(body.steps.len());
        for step in &body.steps {
            let mut access = |access: &Access, is_written| {
                let (address, is_wide) = self.address(&access.layout, &access.indices, shape, &varies, &mut routine);
                (self.binding(access.buffer, step.dtype, is_written, is_wide), address)
            };
            let line = match &step.action {
                Action::Load(at) => {
                    let (binding, address) = access(at, false);
                    Line::Load(binding, address)
                }
                Action::Store(at, value) => {
                    let (binding, address) = access(at, true);
                    Line::Store(binding, address, *value)
                }
                Action::Position(layout) => Line::Position(self.address(layout, &[], shape, &[], &mut routine).0),
                Action::Argument(index) => Line::Argument(*index),
                Action::Apply(code, operands) => Line::Apply(code, operands.clone()),
                Action::Literal(literal) => {
                    self.words.push(*literal.0 as u32);
                    let first = self.words.len() - 1;
                    self.words.extend((step.dtype.bits() == 64).then_some((*literal.0 >> 32) as u32));
                    Line::Literal(first)
                }
            };
            varies.push(line.varies(&varies));
            routine.lines.push((line, step.dtype));
        }
        routine
    }

    fn binding(&mut self, buffer: usize, dtype: DType, is_written: bool, is_wide: bool) -> usize {
        let mut known = self.bound.iter().zip(&self.bindings);
        let index = known.position(|(&own, binding)| own == buffer && binding.dtype == dtype).unwrap_or_else(|| {
            let pieces = self.buffers[buffer].pieces(self.abilities.piece);
            let is_wide = dtype.bits() < 64 && self.buffers[buffer].count.is_multiple_of(4);
            self.bindings.push(Binding { dtype, pieces, is_written, is_wide });
            self.bound.push(buffer);
            self.bound.len() - 1
        });
        // A quad that is written must fill whole words.
        self.bindings[index].is_wide &= is_wide && !(is_written && dtype.bits() < 8);
        self.bindings[index].is_written |= is_written;
        index
    }

    /// Also says whether the quads are aligned neighbours.
    fn address(
        &mut self,
        layout: &Layout,
        indices: &[(usize, u32)],
        shape: &[usize],
        varies: &[bool],
        routine: &mut Routine,
    ) -> (Address, bool) {
        let (offset, mut terms) = (self.word(layout.offset), Vec::new());
        let along = if let Quad::Whole(along) = routine.quad { Some(along) } else { None };
        let (mut lanes, mut is_wide) = (Lanes::Same, false);
        if let Some(groups) = layout.split(shape) {
            for (coordinate, runs) in groups.iter().enumerate() {
                if let Some(run) = runs.first().filter(|_| along == Some(coordinate)) {
                    is_wide = run.size % 4 == 0 && run.stride == 1;
                    lanes = match (run.size % 4, run.stride) {
                        (0, 0) => Lanes::Same,
                        (0, _) => Lanes::Stepped(self.words.len()),
                        _ => Lanes::Unrelated,
                    };
                }
                self.terms(coordinate, runs, &mut terms);
            }
            let unaligned = groups.iter().flatten().filter(|run| run.stride % 4 != 0).count();
            is_wide &= unaligned == 1 && layout.offset.is_multiple_of(4);
        } else {
            if routine.numbering.is_none() {
                routine.numbering = Some(self.words.len());
                self.words.extend(shape.iter().map(|&size| size as u32));
            }
            self.terms(shape.len(), &layout.runs.iter().rev().copied().collect::<Vec<_>>(), &mut terms);
            lanes = Lanes::Unrelated;
        }
        if indices.iter().any(|&(index, _)| varies[index]) {
            (lanes, is_wide) = (Lanes::Unrelated, false);
        }
        is_wide &= indices.iter().all(|(_, stride)| stride % 4 == 0);
        let indices = indices.iter().map(|&(index, stride)| (index, self.word(stride))).collect();
        (Address { offset, terms, indices, lanes: if along.is_some() { lanes } else { Lanes::Same } }, is_wide)
    }

    fn division(&mut self, coordinate: usize, divisor: u32, is_small: bool) -> Division {
        if let Some(&(.., known)) = self.divisions.iter().find(|known| (known.0, known.1) == (coordinate, divisor)) {
            return known;
        }
        let division = match is_small {
            true => Division::Quick(self.word((1.0 / divisor as f32).to_bits())),
            false => Division::Exact(self.word(divisor)),
        };
        self.divisions.push((coordinate, divisor, division));
        division
    }

    /// A place needs no remainders: each run adds the quotient by those inside it, times how far it departs from them.
    fn terms(&mut self, coordinate: usize, runs: &[Run], terms: &mut Vec<Term>) {
        let is_small = runs.iter().fold(1u64, |extent, run| extent.saturating_mul(run.size)) <= QUICK_LIMIT;
        let (mut inside, mut expected) = (1u32, 0u32);
        for (index, run) in runs.iter().enumerate() {
            if index > 0 || run.stride != 0 {
                let factor = self.word(run.stride.wrapping_sub(expected));
                let division = match (index, run.stride) {
                    (0, 1) => Division::Unit,
                    (0, _) => Division::None,
                    _ => self.division(coordinate, inside, is_small),
                };
                terms.push(Term { coordinate, division, factor });
            }
            (inside, expected) = (inside.wrapping_mul(run.size as u32), run.stride.wrapping_mul(run.size as u32));
        }
    }
}

impl Line {
    /// Whether a quad's elements may differ here, given that for the lines before.
    fn varies(&self, earlier: &[bool]) -> bool {
        match self {
            Line::Literal(_) => false,
            Line::Argument(_) | Line::Store(..) => true,
            Line::Position(address) | Line::Load(_, address) => address.lanes != Lanes::Same,
            Line::Apply(_, operands) => operands.iter().any(|&operand| earlier[operand]),
        }
    }
}
