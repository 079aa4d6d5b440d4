//! Turns a timeline into numbers and findings.
