//! The fleet study.
