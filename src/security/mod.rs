//! The logic of logins and quotas. The caller supplies the time and the random numbers.

pub mod quota;
pub mod scram;
