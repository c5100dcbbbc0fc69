//! Oneside.
