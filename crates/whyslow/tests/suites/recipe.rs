//! The CI recipe.
