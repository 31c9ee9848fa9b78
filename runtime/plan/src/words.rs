//! Enums and structs that are read in place from a plan's words.

/// An enum that is stored as one word.
macro_rules! word_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::NoUninit, bytemuck::CheckedBitPattern)]
        #[repr(u32)]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

/// A struct of words, not all of whose bit patterns are valid.
macro_rules! word_struct {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, bytemuck::NoUninit, bytemuck::CheckedBitPattern)]
        #[repr(C)]
        #[allow(missing_docs, reason = "the struct's formula names its fields")]
        pub struct $name { $($(#[$about])* pub $field: $type,)* }
    };
}

pub(crate) use {word_enum, word_struct};
