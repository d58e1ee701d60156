//! Config keys, their defaults and their validation.
