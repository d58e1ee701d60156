//! The macro that turns a message's declaration into its type and codec.

/// Declares structures of the protocol. A field reads
///
/// ```text
/// name: Type [versions] {null from VERSION} = default,
/// ```
///
/// where all after the type is optional. Tagged fields go in a second block, each behind its tag.
macro_rules! structs {
    ($(
        $(#[$meta:meta])*
        struct $name:ident {
            $($field:ident: $type:ty $([$versions:expr])? $({null from $nullable:literal})? $(= $default:expr)?,)*
        } $(tagged {
            $($tag:literal => $tagged:ident: $tagged_type:ty $([$tagged_versions:expr])? $(= $tagged_default:expr)?,)*
        })?
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $(pub $field: $type,)*
            $($(pub $tagged: $tagged_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: or_default!($($default)?),)*
                    $($($tagged: or_default!($($tagged_default)?),)*)?
                }
            }
        }

        impl $crate::Wire for $name {
            fn read(reader: &mut $crate::Reader<'_>) -> Result<Self, $crate::DecodeError> {
                #[allow(unused_mut)]
                let mut value = Self {
                    $($field: if present!(reader.version() $(, $versions)?) {
                        $crate::Wire::read(reader)?
                    } else {
                        or_default!($($default)?)
                    },)*
                    $($($tagged: or_default!($($tagged_default)?),)*)?
                };
                if reader.is_flexible() {
                    reader.tagged_fields(&mut |_tag, _reader| {
                        $($(if _tag == $tag && present!(_reader.version() $(, $tagged_versions)?) {
                            value.$tagged = $crate::Wire::read(_reader)?;
                        })*)?
                        Ok(())
                    })?;
                }
                Ok(value)
            }

            fn write(&self, writer: &mut $crate::Writer<'_>) {
                $(if present!(writer.version() $(, $versions)?) {
                    write_field!(writer, self.$field $(, $nullable)?);
                })*
                if writer.is_flexible() {
                    let _count_at = writer.begin_tagged_fields();
                    $($({
                        let default: $tagged_type = or_default!($($tagged_default)?);
                        if present!(writer.version() $(, $tagged_versions)?) && self.$tagged != default {
                            writer.tagged_field(_count_at, $tag, &self.$tagged);
                        }
                    })*)?
                }
            }
        }

        #[cfg(test)]
        impl $crate::tests::Random for $name {
            fn random(source: &mut $crate::tests::Source) -> Self {
                Self {
                    $($field: if present!(source.version $(, $versions)?) {
                        $(source.forbid_null = source.version < $nullable;)?
                        $crate::tests::Random::random(source)
                    } else {
                        or_default!($($default)?)
                    },)*
                    $($($tagged: if source.wants_tagged() && present!(source.version $(, $tagged_versions)?) {
                        $crate::tests::Random::random(source)
                    } else {
                        or_default!($($tagged_default)?)
                    },)*)?
                }
            }
        }
    )*};
}

macro_rules! or_default {
    () => {
        Default::default()
    };
    ($value:expr) => {
        $value
    };
}

macro_rules! present {
    ($version:expr) => {
        true
    };
    ($version:expr, $versions:expr) => {
        $versions.contains(&$version)
    };
}

/// Versions in which a field cannot be null get the empty value instead.
macro_rules! write_field {
    ($writer:ident, $value:expr) => {
        $crate::Wire::write(&$value, $writer)
    };
    ($writer:ident, $value:expr, $nullable:literal) => {
        if $writer.version() < $nullable && $value.is_none() {
            $crate::codec::write_empty(&$value, $writer)
        } else {
            $crate::Wire::write(&$value, $writer)
        }
    };
}
