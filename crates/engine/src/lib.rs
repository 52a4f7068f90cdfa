//! Loads a model and runs it on a backend.
