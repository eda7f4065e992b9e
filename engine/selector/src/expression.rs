//! The tree that a selector is parsed into.

use lanemq_core::{Name, Property};

use crate::like;

#[derive(Debug)]
pub enum Expression {
    Literal(Property),
    Field(Name),
    Not(Box<Self>),
    Negate(Box<Self>),
    /// Chains are flat, so that a long one is not deep.
    All(Vec<Self>),
    Any(Vec<Self>),
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Box<(Self, Comparison, Self)>),
    Between(Box<[Self; 3]>),
    /// The choices are sorted.
    In(Box<Self>, Vec<Name>),
    Like(Box<Self>, like::Pattern),
    IsNull(Box<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}
