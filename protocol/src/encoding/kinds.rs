//! Every kind of sealed value. A kind can be made only here, so that [`ALL`] is complete.

use super::{Format, Kind};

macro_rules! kinds {
    ($($constant:ident = $magic:literal, $name:literal;)*) => {
        $(
            #[doc = concat!("The envelope of ", $name, ".")]
            pub const $constant: Kind = Kind { magic: *$magic, name: $name, newest: Format::NEWEST };
        )*

        /// Every kind in this module.
        pub const ALL: &[Kind] = &[$($constant),*];
    };
}

kinds! {
    VOLUME_IDENTITY = b"PLVO", "a volume's identity";
    CLEAN_STOP = b"PLCS", "a clean-stop marker";
    PROBE = b"PLPR", "a probe";
    REPLICA_IDENTITY = b"PLRE", "a replica's identity";
    CHECKPOINT = b"PLCP", "a replica's checkpoint";
    SYNCED = b"PLSY", "a replica's synced position";

    JOURNAL_SNAPSHOT = b"PLMS", "a metadata snapshot";
    JOURNAL_DELTA = b"PLMD", "a metadata delta";
    VOTER_STATE = b"PLVS", "a broker's state as a voter";

    STORE_HEAD = b"PKHD", "the head of the controller's state";
    STORE_DELTA = b"PKDL", "a decision in the controller's state";
    STORE_SNAPSHOT = b"PKSN", "a snapshot of the controller's state";

    BUCKET_CLAIM = b"PBCL", "a cluster's claim on a prefix";
    BROKER_CLAIM = b"PBBR", "a broker's claim on a prefix";
    CATALOG_ENTRY = b"PBEN", "an entry of a bucket's catalog";
    CATALOG_SNAPSHOT = b"PBSN", "a snapshot of a bucket's catalog";
    METADATA_BACKUP = b"PBMD", "a backup of the metadata";
    RANGE_INDEX = b"PBIX", "the index of a range";

    DEV_LAYOUT = b"PLdv", "a dev cluster's layout";

    CONTROL_MESSAGE = b"PLRP", "a control message";
    REPLICATION_HANDSHAKE = b"PLRP", "a replication handshake";
    REMOTE_PART = b"PLRT", "the state of a log before its segments";
}
