//! Data in flight: the shared-memory ring and the append-only journal.
