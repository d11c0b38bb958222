//! The macros that declare functions and the words that their options take.
//!
//! A module that declares functions has a `PREFIX` for their names in the registry.

/// The registry's entry for a function whose `body` takes these parameters.
macro_rules! entry {
    ($name:ident($($parameter:ident: $type:ty),*), $body:expr, is_deferred: $is_deferred:literal) => {{
        use $crate::expr::functions::parameters::{Arguments, Parameter};
        const PARAMETERS: &[Parameter] = &[$(Parameter::of::<$type>(stringify!($parameter))),*];
        $crate::expr::functions::deferred::Function {
            prefix: PREFIX,
            name: stringify!($name),
            parameters: PARAMETERS,
            is_deferred: $is_deferred,
            body: |values| {
                let arguments = &mut Arguments::new(stringify!($name), PARAMETERS, values);
                $(let $parameter: $type = arguments.take()?;)*
                arguments.finish()?;
                $body
            },
        }
    }};
}

/// Declares functions whose bodies run when the expression is bound, and lists them in `DEFERRED`.
///
/// The function that callers see gives a plain `Expr`: its call, with the options as literals. The body gives what
/// that call expands to. There, `type_of` tells the type of an operand, and an operand that is a literal is that
/// literal. The name and the parameters are part of the stored format, as saved plans hold the call.
macro_rules! deferred {
    ($($(#[$doc:meta])* $visibility:vis fn $name:ident($($parameter:ident: $type:ty),*) -> Result<Expr> $body:block)*) => {
        $(
            #[allow(non_camel_case_types, reason = "it only gives the function's entry a path")]
            struct $name {}

            impl $name {
                const ENTRY: $crate::expr::functions::deferred::Function =
                    entry!($name($($parameter: $type),*), Self::expand($($parameter),*), is_deferred: true);

                fn expand($($parameter: $type),*) -> Result<Expr> $body
            }

            $(#[$doc])*
            $visibility fn $name($($parameter: $type),*) -> Expr {
                let mut values = Vec::new();
                $($crate::expr::functions::parameters::Argument::push_to($parameter, &mut values);)*
                $name::ENTRY.udf().call(values)
            }
        )*

        pub(super) const DEFERRED: &[$crate::expr::functions::deferred::Function] = &[$($name::ENTRY),*];
    };
}

/// Declares ordinary functions, and lists them in `IMMEDIATE` for the bindings. SQL cannot call them.
macro_rules! immediate {
    ($($(#[$doc:meta])* $visibility:vis fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        $($(#[$doc])* $visibility fn $name($($parameter: $type),*) -> $result $body)*

        pub(super) const IMMEDIATE: &[$crate::expr::functions::deferred::Function] = &[$(entry!(
            $name($($parameter: $type),*),
            $crate::expr::functions::parameters::IntoResult::into_result(self::$name($($parameter),*)),
            is_deferred: false
        )),*];
    };
}

/// Declares an enum for an option, with the word by which Python and SQL give each variant.
macro_rules! choice {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $crate::expr::functions::parameters::Argument<'_> for $name {
            const KIND: &'static str = "string";

            fn push_to(self, values: &mut Vec<Expr>) {
                values.push(datafusion::prelude::lit(match self { $(Self::$variant => $word,)* }));
            }

            fn from_values(name: &str, values: &[Expr]) -> Result<Self> {
                $crate::expr::functions::parameters::choose(name, values, &[$(($word, Self::$variant)),*])
            }
        }
    };
}
