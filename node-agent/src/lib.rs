//! Turns spools into journals and journals into rank databases, and measures clocks.
