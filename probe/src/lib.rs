//! The library that runs inside the profiled application.
