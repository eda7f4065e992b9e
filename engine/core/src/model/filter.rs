//! One topic filter, level by level. The topic tree is for many at once.

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Level {
    Exactly(Name),
    Any,
    Rest,
}

impl Level {
    pub(crate) fn of(text: &str) -> Self {
        match text {
            "+" => Self::Any,
            "#" => Self::Rest,
            text => Self::Exactly(text.into()),
        }
    }
}

/// Tells whether `levels` match every topic that `filter` does. A topic is a filter too.
pub(crate) fn covers(levels: &[Level], filter: &str) -> bool {
    if filter.starts_with('$') && !matches!(levels.first(), Some(Level::Exactly(_))) {
        return false;
    }
    let mut given = filter.split('/');
    for level in levels {
        match (level, given.next()) {
            (Level::Rest, _) => return true,
            (_, None | Some("#")) => return false,
            (Level::Any, _) => {}
            (Level::Exactly(name), Some(given)) if given != "+" && name == given => {}
            _ => return false,
        }
    }
    given.next().is_none()
}
