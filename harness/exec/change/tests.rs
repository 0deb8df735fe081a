use super::*;
use crate::spec::Problem;

fn changed(change: Change, kind: &str, shape: &str, fill: &str, pieces: usize) -> Vec<f64> {
    let problem = format!(
        r#"{{"signature": "void f(const {kind}* x, float* y)", "cases": [{{}}],
            "tensors": {{"x": {{"shape": {shape}, "fill": "{fill}"}}, "y": {{"shape": [1]}}}}}}"#
    );
    let problem: Problem = serde_json::from_str(&problem).unwrap();
    let tensor = &problem.instance(&problem.cases[0]).unwrap().tensors[0];
    let mut values = vec![1.0; tensor.elements()];
    let length = values.len().div_ceil(pieces);
    for (number, piece) in values.chunks_mut(length).enumerate() {
        change.apply(tensor, tensor.data.as_ref().unwrap(), 7, piece, number * length);
    }
    values
}

#[test]
fn pieces_give_what_the_whole_does() {
    let magnitudes = Change::Magnitudes { axis: 0, octaves: 8, seed: 3 };
    for change in [Change::Filtered(Special::Large), Change::Ties, Change::HugeChannel, magnitudes] {
        let [whole, cut] = [1, 7].map(|pieces| changed(change, "float", "[9, 50]", "normal(0, 1)", pieces));
        assert_eq!(whole, cut, "{change:?}");
        assert!(whole.iter().any(|value| *value != 1.0), "{change:?}");
    }
}

#[test]
fn a_filter_leaves_something_of_every_row() {
    for columns in [1, 2, 3, 40] {
        let shape = format!("[64, {columns}]");
        let values = changed(Change::Filtered(Special::MinusInfinity), "float", &shape, "normal(0, 1)", 1);
        assert!(values.chunks(columns).all(|row| row.contains(&1.0)), "{columns}");
        assert_eq!(values.contains(&f64::NEG_INFINITY), columns > 1);
    }
}

#[test]
fn whole_numbers_stay_within_their_fill_and_reach_both_ends() {
    for change in [Change::Ties, Change::EmptyRows] {
        let values = changed(change, "int", "[64]", "integers(-2, 11)", 1);
        assert!(values.iter().all(|value| (-2.0..=10.0).contains(value) && value.fract() == 0.0));
        assert!(values.contains(&-2.0) && values.contains(&10.0), "{change:?}");
    }
}

#[test]
fn opposite_octaves_give_inverse_factors() {
    let with = |axis, octaves, shape| {
        changed(Change::Magnitudes { axis, octaves, seed: 3 }, "float", shape, "normal(0, 1)", 1)
    };
    let (row, column) = (with(1, 20, "[1, 99]"), with(0, -20, "[99, 1]"));
    assert!(row.iter().zip(&column).all(|(a, b)| a * b == 1.0));
    assert!(row.iter().any(|factor| *factor > 1e5) && row.iter().any(|factor| *factor < 1e-5));
}
