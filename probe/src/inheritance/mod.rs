//! Gets the probe into the programs that the job starts, where it can be loaded, and says why where not.

mod command_line;
mod exec;
mod launchers;
mod linked_in;
mod own_view;
mod srun;
mod variables;

pub use self::launchers::on_load;
pub use self::linked_in::explain;
pub use self::variables::Variables;
