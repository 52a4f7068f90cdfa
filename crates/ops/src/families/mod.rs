//! The operators, a family to a file. Each file lists its rows in `OPERATORS`.

pub(crate) mod basic;
mod classical;
mod common;
mod constant;
mod contrib;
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
    basic::random::OPERATORS,
    basic::reduction::OPERATORS,
    basic::search::OPERATORS,
    basic::shape::OPERATORS,
    basic::signal::OPERATORS,
    basic::text::OPERATORS,
    classical::features::OPERATORS,
    classical::linear::OPERATORS,
    classical::svm::OPERATORS,
    classical::trees::OPERATORS,
    constant::OPERATORS,
    contrib::attention::OPERATORS,
    contrib::blocked::OPERATORS,
    contrib::diffusion::OPERATORS,
    contrib::experts::OPERATORS,
    contrib::exporters::OPERATORS,
    contrib::fused::OPERATORS,
    contrib::gates::OPERATORS,
    contrib::group_query::OPERATORS,
    contrib::integer::OPERATORS,
    contrib::lstm::OPERATORS,
    contrib::qlinear::OPERATORS,
    control::OPERATORS,
    network::activation::OPERATORS,
    network::attention::OPERATORS,
    network::conv::OPERATORS,
    network::detection::OPERATORS,
    network::gguf::OPERATORS,
    network::grid_sample::OPERATORS,
    network::linear_attention::OPERATORS,
    network::norm::OPERATORS,
    network::packing::OPERATORS,
    network::pool::OPERATORS,
    network::product::OPERATORS,
    network::quantize::OPERATORS,
    network::recurrent::OPERATORS,
    network::resize::OPERATORS,
    network::rotary::OPERATORS,
    network::sampling::OPERATORS,
    network::softmax::OPERATORS,
    scan::OPERATORS,
    sequence::OPERATORS,
];
