//! Renders a report for people.
