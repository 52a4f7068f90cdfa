//! The domain `ai.onnx.ml`, as scikit-learn, XGBoost and LightGBM export it. Its text says little about two-class
//! models, so there the operators give what ONNX Runtime gives, which is what exporters are tested against.

pub mod features;
pub mod linear;
mod scores;
pub mod svm;
pub mod trees;
