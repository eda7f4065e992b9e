//! The value of an expression, in three-valued logic: `None` and null are unknown.

use lanemq_core::Property;

use crate::expression::{Comparison, Expression, Operator};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub field: &'a dyn Fn(&str) -> Property,
    pub converts_text: bool,
}

impl Scope<'_> {
    /// Call it for a value that is used as a number or a truth value. Text that is neither stays as it is.
    fn convert(self, value: Property) -> Property {
        let Property::Text(text) = &value else { return value };
        if !self.converts_text {
            value
        } else if let Ok(integer) = text.parse() {
            Property::Integer(integer)
        } else if let Ok(float) = text.parse() {
            Property::Float(float)
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Property::Bool(text.eq_ignore_ascii_case("true"))
        } else {
            value
        }
    }

    fn compare(self, left: Property, comparison: Comparison, right: Property) -> Option<bool> {
        match (&left, &right) {
            (Property::Text(_), Property::Text(_)) if matches!(comparison, Comparison::Equal | Comparison::Unequal) => {
                compare(&left, comparison, &right)
            }
            _ => compare(&self.convert(left), comparison, &self.convert(right)),
        }
    }
}

pub fn truth(expression: &Expression, scope: Scope) -> Option<bool> {
    let text_test = |operand, test: &dyn Fn(&str) -> bool| match value(operand, scope) {
        Property::Null => None,
        Property::Text(text) => Some(test(&text)),
        _ => Some(false),
    };
    match expression {
        Expression::Not(inner) => truth(inner, scope).map(|holds| !holds),
        Expression::All(parts) => decide(false, parts.iter().map(|part| truth(part, scope))),
        Expression::Any(parts) => decide(true, parts.iter().map(|part| truth(part, scope))),
        Expression::Compare(parts) => scope.compare(value(&parts.0, scope), parts.1, value(&parts.2, scope)),
        Expression::Between(parts) => {
            let [operand, low, high] = parts.each_ref().map(|part| scope.convert(value(part, scope)));
            decide(false, [compare(&operand, Comparison::AtLeast, &low), compare(&operand, Comparison::AtMost, &high)])
        }
        Expression::In(operand, choices) => {
            text_test(operand, &|text| choices.binary_search_by(|choice| choice.as_str().cmp(text)).is_ok())
        }
        Expression::Like(operand, pattern) => text_test(operand, &|text| pattern.matches(text)),
        Expression::IsNull(operand) => Some(value(operand, scope) == Property::Null),
        Expression::Literal(_) | Expression::Field(_) | Expression::Negate(_) | Expression::Arithmetic(..) => {
            if let Property::Bool(holds) = scope.convert(value(expression, scope)) {
                Some(holds)
            } else {
                None
            }
        }
    }
}

/// AND is decided by one false part, OR by one true part; else an unknown part makes it unknown.
fn decide(decisive: bool, parts: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for part in parts {
        if part == Some(decisive) {
            return part;
        }
        result = part.and(result);
    }
    result
}

fn value(expression: &Expression, scope: Scope) -> Property {
    let number = |operand| scope.convert(value(operand, scope));
    match expression {
        Expression::Literal(value) => value.clone(),
        Expression::Field(name) => (scope.field)(name),
        Expression::Negate(inner) => calculate(Property::Integer(0), Operator::Subtract, number(inner)),
        Expression::Arithmetic(first, rest) => {
            rest.iter().fold(number(first), |left, (operator, right)| calculate(left, *operator, number(right)))
        }
        _ => truth(expression, scope).map_or(Property::Null, Property::Bool),
    }
}

fn as_float(value: &Property) -> Option<f64> {
    match value {
        Property::Integer(value) => Some(*value as f64),
        Property::Float(value) => Some(*value),
        _ => None,
    }
}

/// As Java would, but a division of integers by zero is unknown.
fn calculate(left: Property, operator: Operator, right: Property) -> Property {
    if let (Property::Integer(left), Property::Integer(right)) = (&left, &right) {
        return match operator {
            Operator::Add => Property::Integer(left.wrapping_add(*right)),
            Operator::Subtract => Property::Integer(left.wrapping_sub(*right)),
            Operator::Multiply => Property::Integer(left.wrapping_mul(*right)),
            Operator::Divide => left.checked_div(*right).map_or(Property::Null, Property::Integer),
        };
    }
    as_float(&left).zip(as_float(&right)).map_or(Property::Null, |(left, right)| {
        Property::Float(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
        })
    })
}

/// Values of unlike types make any comparison false.
fn compare(left: &Property, comparison: Comparison, right: &Property) -> Option<bool> {
    let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
    let order = match (left, right) {
        (Property::Null, _) | (_, Property::Null) => return None,
        (Property::Integer(left), Property::Integer(right)) => Some(left.cmp(right)),
        (Property::Text(left), Property::Text(right)) if is_equality => Some(left.cmp(right)),
        (Property::Bool(left), Property::Bool(right)) if is_equality => Some(left.cmp(right)),
        _ => as_float(left).zip(as_float(right)).and_then(|(left, right)| left.partial_cmp(&right)),
    };
    Some(order.is_some_and(|order| match comparison {
        Comparison::Equal => order.is_eq(),
        Comparison::Unequal => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::AtMost => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::AtLeast => order.is_ge(),
    }))
}
