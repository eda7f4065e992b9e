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

/// Returns the filter for the topics that both match, if there are any.
pub fn intersection(a: &str, b: &str) -> Option<String> {
    let hides = |wild: &str, other: &str| wild.starts_with(['+', '#']) && other.starts_with('$');
    if hides(a, b) || hides(b, a) {
        return None;
    }
    let (mut a, mut b) = (a.split('/'), b.split('/'));
    let mut levels = Vec::new();
    loop {
        match (a.next(), b.next()) {
            (Some("#"), other) => break levels.extend(other.into_iter().chain(b)),
            (other, Some("#")) => break levels.extend(other.into_iter().chain(a)),
            (None, None) => break,
            (Some("+"), Some(level)) | (Some(level), Some("+")) => levels.push(level),
            (Some(level), Some(other)) if level == other => levels.push(level),
            _ => return None,
        }
    }
    Some(levels.join("/"))
}

#[cfg(test)]
mod tests {
    use super::intersection;

    #[test]
    fn two_filters_meet_in_the_narrower_of_each_level() {
        for (a, b, both) in [
            ("#", "flat/#", Some("flat/#")),
            ("a/+/c", "+/b/#", Some("a/b/c")),
            ("a/#", "a", Some("a")),
            ("a/+", "a", None),
            ("a/b", "a/c", None),
            ("#", "$SYS/#", None),
        ] {
            assert_eq!((intersection(a, b).as_deref(), intersection(b, a).as_deref()), (both, both), "{a} and {b}");
        }
    }
}
