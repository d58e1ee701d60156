//! Authentication, access rights and limits.
