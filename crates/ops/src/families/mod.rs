//! The operators, a family to a file. Each file lists its rows in `OPERATORS`.

pub(crate) mod basic;
mod common;
mod constant;
mod control;
mod network;
mod scan;
mod sequence;

use crate::Operator;

pub(crate) const FAMILIES: &[&[Operator]] = &[
    // One line for each file.
    basic::activation::OPERATORS,
    basic::arithmetic::OPERATORS,
    basic::cast::OPERATORS,
    basic::determinant::OPERATORS,
    basic::einsum::OPERATORS,
    basic::indexing::OPERATORS,
    basic::layout::OPERATORS,
    basic::ml::OPERATORS,
    basic::random::OPERATORS,
    basic::reduction::OPERATORS,
    basic::search::OPERATORS,
    basic::shape::OPERATORS,
    basic::signal::OPERATORS,
    basic::text::OPERATORS,
    basic::trees::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    network::conv::OPERATORS,
    network::norm::OPERATORS,
    network::pool::OPERATORS,
    network::product::OPERATORS,
    network::quantize::OPERATORS,
    network::resize::OPERATORS,
    network::softmax::OPERATORS,
    scan::OPERATORS,
    sequence::OPERATORS,
];
