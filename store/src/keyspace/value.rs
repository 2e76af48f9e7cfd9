//! The values that do not fit inside their entries.

use crate::collections::{Content, Hash, List, Set, SortedSet, Text, footprint};

/// The type of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

impl Kind {
    /// As `TYPE` says it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
        }
    }
}

/// A [`Content`] that is a variant of [`Value`].
pub trait Typed: Content + Into<Value> + 'static {
    const KIND: Kind;

    /// What a missing key reads as.
    fn empty() -> &'static Self;
    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
}

macro_rules! values {
    ($($kind:ident($type:ty),)*) => {
        #[derive(Clone)]
        pub enum Value {
            $($kind($type),)*
        }

        impl Value {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                }
            }

            /// Its own box included.
            pub fn heap_bytes(&self) -> usize {
                footprint(size_of::<Self>()) + match self {
                    $(Self::$kind(content) => content.heap_bytes(),)*
                }
            }

            pub fn encoding(&self) -> &'static str {
                match self {
                    $(Self::$kind(content) => content.encoding(),)*
                }
            }
        }

        $(
            impl From<$type> for Value {
                fn from(content: $type) -> Self {
                    Self::$kind(content)
                }
            }

            #[allow(irrefutable_let_patterns)]
            impl Typed for $type {
                const KIND: Kind = Kind::$kind;

                fn empty() -> &'static Self {
                    static EMPTY: std::sync::LazyLock<$type> = std::sync::LazyLock::new(Default::default);
                    &EMPTY
                }

                #[inline]
                fn of(value: &Value) -> Option<&Self> {
                    if let Value::$kind(content) = value { Some(content) } else { None }
                }

                #[inline]
                fn of_mut(value: &mut Value) -> Option<&mut Self> {
                    if let Value::$kind(content) = value { Some(content) } else { None }
                }
            }
        )*
    };
}

// Every small collection pays for the largest of these, so none should be over 40 bytes.
values! {
    Stream(crate::collections::stream::Stream),
    String(Text),
    List(List),
    Set(Set),
    SortedSet(SortedSet),
    Hash(Hash),
}

impl Value {
    /// Starts to load the items of a packed collection.
    #[inline]
    pub fn prefetch(&self) {
        if let Self::List(List::Packed(pack))
        | Self::Hash(Hash::Packed(pack))
        | Self::Set(Set::Packed(pack))
        | Self::SortedSet(SortedSet::Packed(pack)) = self
        {
            pack.prefetch();
        }
    }
}

impl Content for Text {
    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    fn is_spent(&self) -> bool {
        false
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }
}
