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

/// The families that every page downloads.
pub(crate) const EVERYDAY: &[&[Operator]] = &[
    // One line for each file.
    basic::activation::OPERATORS,
    basic::arithmetic::OPERATORS,
    basic::cast::OPERATORS,
    basic::indexing::OPERATORS,
    basic::layout::OPERATORS,
    basic::random::OPERATORS,
    basic::reduction::OPERATORS,
    basic::search::OPERATORS,
    basic::shape::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    network::conv::OPERATORS,
    network::norm::OPERATORS,
    network::pool::OPERATORS,
    network::product::OPERATORS,
    network::quantize::OPERATORS,
    network::recurrent::OPERATORS,
    network::resize::OPERATORS,
    network::softmax::OPERATORS,
];

/// The other domains, and the standard's families that few models use. See [`crate::parts`].
pub(crate) static PART_OPERATORS: &[&[Operator]] = &[
    // One line for each file.
    basic::determinant::OPERATORS,
    basic::einsum::OPERATORS,
    basic::signal::OPERATORS,
    basic::text::OPERATORS,
    classical::features::OPERATORS,
    classical::linear::OPERATORS,
    classical::svm::OPERATORS,
    classical::trees::OPERATORS,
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
    network::activation::OPERATORS,
    network::attention::OPERATORS,
    network::deform_conv::OPERATORS,
    network::detection::OPERATORS,
    network::gguf::OPERATORS,
    network::grid_sample::OPERATORS,
    network::linear_attention::OPERATORS,
    network::packing::OPERATORS,
    network::rotary::OPERATORS,
    network::sampling::OPERATORS,
    scan::OPERATORS,
    sequence::OPERATORS,
];
