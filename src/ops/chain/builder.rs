//! Chains as a Rust program writes them: a method for each step, and one for each option of the last step.

use datafusion::logical_expr::Expr;

use super::kernel::{Family, spec, with_step};
use crate::base::error::{Error, Result};
use crate::ops::options::{Setting, Settings};

/// The steps of a public builder, which are checked when it is built.
#[derive(Clone, Debug)]
pub(crate) struct ChainBuilder {
    column: Expr,
    /// The first step is a start.
    steps: Vec<(&'static str, Settings)>,
}

impl ChainBuilder {
    pub(crate) fn new(start: &'static str, column: Expr) -> Self {
        Self { column, steps: vec![(start, Settings::default())] }
    }

    pub(crate) fn step(mut self, name: &'static str) -> Self {
        self.steps.push((name, Settings::default()));
        self
    }

    /// Sets an option of the last step.
    pub(crate) fn option(mut self, name: &str, setting: impl Into<Setting>) -> Self {
        let last = self.steps.len() - 1;
        self.steps[last].1.set(name, setting);
        self
    }

    /// Sets an option of the start, whatever steps have followed it.
    pub(crate) fn start_option(mut self, name: &str, setting: impl Into<Setting>) -> Self {
        self.steps[0].1.set(name, setting);
        self
    }

    pub(crate) fn build<F: Family>(self) -> Result<Expr> {
        let (start, settings) = &self.steps[0];
        let known = spec::<F>(start)?.parameters;
        if let Some((name, _)) = settings.iter().find(|(name, _)| known.iter().all(|known| known.name != name)) {
            return Err(Error::invalid(format!("{start} has no option {name}; if it is for a step, put it after one")));
        }
        self.steps.iter().try_fold(self.column, |chain, (name, settings)| with_step::<F>(chain, name, settings))
    }
}

/// Declares the public builder of a family.
macro_rules! chain_builder {
    ($(#[$doc:meta])* $builder:ident for $family:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $builder {
            chain: $crate::ops::chain::ChainBuilder,
        }

        impl $builder {
            /// The chain as an expression. Fails if a parameter is wrong.
            pub fn build(self) -> $crate::Result<$crate::Expr> {
                self.chain.build::<$family>()
            }
        }
    };
}

/// Gives a builder a method for each step, which takes the step's leading parameters.
macro_rules! step_methods {
    ($builder:ty: $($(#[$doc:meta])* $name:ident($($parameter:ident),*);)*) => {
        impl $builder {$(
            $(#[$doc])*
            pub fn $name(self, $($parameter: impl Into<$crate::ops::options::Setting>),*) -> Self {
                Self { chain: self.chain.step(stringify!($name))$(.option(stringify!($parameter), $parameter))* }
            }
        )*}
    };
}

/// Gives a builder a method for each option. `probability as p` sets the parameter `p`.
macro_rules! option_methods {
    ($builder:ty: $($(#[$doc:meta])* $name:ident $(as $parameter:ident)?;)*) => {
        /// Options of the last step.
        impl $builder {$(
            $(#[$doc])*
            pub fn $name(self, $name: impl Into<$crate::ops::options::Setting>) -> Self {
                Self { chain: self.chain.option([$(stringify!($parameter),)? stringify!($name)][0], $name) }
            }
        )*}
    };
}

pub(crate) use {chain_builder, option_methods, step_methods};
