//! The SIMD CPU backend.
