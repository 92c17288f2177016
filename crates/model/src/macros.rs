//! One spelling for a value in JSON, SQL and messages.

/// Reads and binds a type as a `text` column, through `FromStr` and `Display`.
macro_rules! text_column {
    ($name:ty) => {
        #[cfg(feature = "sqlx")]
        const _: () = {
            use sqlx::{encode::IsNull, error::BoxDynError, postgres::*, *};

            impl Type<Postgres> for $name {
                fn type_info() -> PgTypeInfo {
                    <&str as Type<Postgres>>::type_info()
                }
            }
            impl PgHasArrayType for $name {
                fn array_type_info() -> PgTypeInfo {
                    <&str>::array_type_info()
                }
            }
            impl Encode<'_, Postgres> for $name {
                fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                    <String as Encode<Postgres>>::encode(self.to_string(), buffer)
                }
            }
            impl<'r> Decode<'r, Postgres> for $name {
                fn decode(value: PgValueRef<'r>) -> Result<Self, BoxDynError> {
                    Ok(<&str as Decode<Postgres>>::decode(value)?.parse()?)
                }
            }
        };
    };
}

/// Describes a type as a string of a named format, in the OpenAPI document.
macro_rules! text_schema {
    ($name:ty, format = $format:literal, example = $example:literal, $description:literal) => {
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String)
                    .format(Some(utoipa::openapi::SchemaFormat::Custom($format.into())))
                    .description(Some($description))
                    .examples([$example])
                    .into()
            }
        }
        impl utoipa::ToSchema for $name {}
    };
}

/// Declares an enum of words that travel, and so may come from a newer Slackwater.
/// A word that is added to a released one is written `Paused = "paused" if feature = "latest",`.
macro_rules! wire_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:tt $(if $cfg:meta)?,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(into = "crate::word::Spelling", try_from = "crate::word::Spelling")]
        #[cfg_attr(may_grow, non_exhaustive)]
        pub enum $name {
            $($(#[$variant_meta])* $(#[cfg($cfg)])? $variant,)+
            /// A word of a newer Slackwater.
            #[cfg(feature = "latest")]
            Unknown(crate::UnknownWord),
        }

        const _: () = {
            $(#[$meta])*
            #[derive(serde::Serialize, utoipa::ToSchema)]
            #[expect(dead_code, reason = "only its schema is used")]
            enum KnownWords {
                $($(#[cfg($cfg)])? #[serde(rename = $text)] $variant,)+
            }

            impl utoipa::PartialSchema for $name {
                fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                    <KnownWords as utoipa::PartialSchema>::schema()
                }
            }

            impl utoipa::ToSchema for $name {}
        };

        impl From<$name> for crate::word::Spelling {
            fn from(value: $name) -> Self {
                Self(value.as_str().into())
            }
        }

        impl TryFrom<crate::word::Spelling> for $name {
            type Error = String;

            #[cfg(feature = "latest")]
            fn try_from(word: crate::word::Spelling) -> Result<Self, String> {
                Ok(word.0.parse().unwrap_or_else(|_| Self::Unknown(crate::UnknownWord::keep(&word.0))))
            }

            #[cfg(not(feature = "latest"))]
            fn try_from(word: crate::word::Spelling) -> Result<Self, String> {
                let cure = "the feature `latest` of slackwater-client keeps such words";
                word.0.parse().map_err(|_| format!("{:?} is not a known {}; {cure}", word.0, stringify!($name)))
            }
        }

        impl $name {
            pub const ALL: &[Self] = &[$($(#[cfg($cfg)])? Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $($(#[cfg($cfg)])? Self::$variant => $text,)+
                    #[cfg(feature = "latest")]
                    Self::Unknown(word) => word.as_str(),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        /// It takes known words only.
        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let known = Self::ALL.iter().copied().find(|word| word.as_str() == text);
                let words = || Vec::from_iter(Self::ALL.iter().map(|word| word.as_str())).join(", ");
                known.ok_or_else(|| format!("must be one of {}", words()))
            }
        }

        text_column!($name);
    };
}
