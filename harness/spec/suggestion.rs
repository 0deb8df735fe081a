//! What to offer in place of a name that is unknown.

const MAX_COMPARED_BYTES: usize = 100;

/// `"; did you mean `x`?"` when one of `known` is close to `name`, else the known names as a list.
pub fn suggestion<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    // The distance needs memory for the product of the lengths, and a name can be as long as its file.
    let start = |text: &str| text[..text.floor_char_boundary(MAX_COMPARED_BYTES)].to_lowercase();
    let name = start(name);
    let distance = |other: &str| strsim::damerau_levenshtein(&name, &start(other));
    match known.iter().min_by_key(|other| distance(other)) {
        Some(best) if distance(best) <= (name.len() + 1) / 3 => format!("; did you mean `{best}`?"),
        Some(_) => format!("; expected one of: {}", known.join(", ")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_names_are_suggested_and_far_ones_listed() {
        assert_eq!(suggestion("sofmax", ["sgemm", "softmax"]), "; did you mean `softmax`?");
        assert_eq!(suggestion("conv", ["sgemm", "softmax"]), "; expected one of: sgemm, softmax");
    }
}
