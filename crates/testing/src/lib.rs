//! Seeded graphs with their reference results, for the tests of the other crates.

pub mod drafts;
pub mod grower;
mod motifs;
