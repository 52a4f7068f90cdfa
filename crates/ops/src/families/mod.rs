//! The operators, a family to a file. Each file lists its rows in `OPERATORS`.

mod constant;
mod control;
mod scan;
mod sequence;

use crate::Operator;

pub(crate) const FAMILIES: &[&[Operator]] = &[
    // One line for each file.
    constant::OPERATORS,
    control::OPERATORS,
    scan::OPERATORS,
    sequence::OPERATORS,
];
