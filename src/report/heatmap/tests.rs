//! Whole pictures. The numbers are made up.

use super::*;

fn measured(label: &str, change: &str, speedup: f64) -> Row {
    let value = |(ms, skew): (f64, f64)| {
        let speedup = speedup.powf(skew);
        Cell::Value { text: format!("{:.2} ms", ms / speedup), speedup: Some(speedup) }
    };
    let values = [(12.4, 0.9), (48.1, 1.0), (196.0, 1.1), (48.9, 1.0)].map(value);
    let cells = Cells::Measured([Cell::Note("passed".into())].into_iter().chain(values).collect());
    Row { label: label.into(), change: change.into(), best: false, cells }
}

fn failed(label: &str, change: &str, verdict: &str, reason: &str) -> Row {
    Row {
        cells: Cells::Failed { verdict: verdict.into(), reason: reason.into() },
        ..measured(label, change, 1.0)
    }
}

fn typical() -> Heatmap {
    let columns = [
        ("case 0", "M=33, N=65, K=17", false),
        ("case 1", "M=2048, N=2048, K=1024", true),
        ("case 2", "M=4096, N=2048, K=2048", true),
        ("case 3", "M=4096, N=4096, K=4096", true),
        ("geometric mean", "", true),
    ];
    let rows = vec![
        measured("reference", "One thread per output element", 0.23),
        measured("0", "The initial kernel", 1.0),
        measured("1", "Coalesce loads of B by swapping the thread indices", 3.1),
        measured("2", "Stage 32×32 tiles in shared memory", 7.4),
        failed(
            "3",
            "Each thread computes an 8×8 tile",
            "wrong",
            "C[32, 64] is 0, expected 4.113; 97 of 2145 differ",
        ),
        measured("3.1", "Guard the ragged edge of the register tile", 21.0),
        measured("4", "Split K across blocks and add the parts with atomics", 0.7),
        failed(
            "5",
            "Double-buffer with cp.async",
            "compile error",
            "line 41: identifier \"stage\" is undefined",
        ),
        measured("5.1", "Declare the stage index before the main loop", 33.0),
        Row { best: true, ..measured("6", "Load float4 vectors and transpose A in shared memory", 41.5) },
        measured(
            "7",
            "Swizzle the block order so that neighbouring blocks share tiles of A and B in the L2 cache",
            38.0,
        ),
    ];
    Heatmap {
        row_titles: ["candidate", "what changed"],
        title: "Single-precision matrix multiplication".into(),
        subtitle: "Example GPU · speedup over the initial kernel, and median time".into(),
        columns: columns
            .map(|(title, detail, scored)| Column { title: title.into(), detail: detail.into(), scored })
            .into(),
        rows,
        footnote: "Median of 100 launches, with the L2 cache emptied before each.".into(),
    }
}

/// plotters puts each text on a line of its own.
fn svg_of(map: &Heatmap) -> String {
    map.svg().unwrap().replace('\n', "")
}

fn png_size(map: &Heatmap) -> (u32, u32) {
    png::Decoder::new(&map.png().unwrap()[..]).read_info().unwrap().info().size()
}

#[test]
fn a_typical_run_is_small_searchable_and_the_same_size_in_both_formats() {
    let svg = svg_of(&typical());
    for words in [">★ best<", ">41.5×<", ">48.90 ms<", ">✕ compile error<", ">not scored<", ">1/64×<"] {
        assert!(svg.contains(words), "{words}");
    }
    assert!(svg.len() < 100_000, "{}", svg.len());
    let (width, height) = png_size(&typical());
    assert!(svg.contains(&format!("viewBox=\"0 0 {} {}\"", width / 2, height / 2)));
}

#[test]
fn model_text_stays_text_and_stays_on_the_page() {
    let text = format!("<script>&\x1b[31m\0\u{202E}\u{FFFF}{}", "W".repeat(50_000));
    let mut map =
        Heatmap { title: text.clone(), subtitle: text.clone(), footnote: text.clone(), ..typical() };
    map.rows.push(failed(&text, &text, &text, &text));
    map.columns.push(Column { title: text.clone(), detail: text, scored: false });
    let svg = svg_of(&map);
    assert!(svg.contains("&lt;script&gt;&amp;\u{FFFD}W") && !svg.contains("<script"));
    assert!(!svg.contains(['\x1b', '\0', '\u{202E}', '\u{FFFF}']));

    let png = map.png().unwrap();
    let mut reader = png::Decoder::new(&png[..]).read_info().unwrap();
    while let Some(row) = reader.next_row().unwrap() {
        let margins = row.data().iter().take(120).chain(row.data().iter().rev().take(120));
        assert!(margins.copied().all(|channel| channel == 255));
    }
}

#[test]
fn a_long_run_keeps_the_first_two_the_best_and_the_latest() {
    let row = |at| Row { best: at == 10, ..measured(&format!("r{at}"), "", 2.0) };
    let svg = svg_of(&Heatmap { rows: (0..100).map(row).collect(), ..typical() });
    let shown: Vec<_> = (0..100).filter(|at| svg.contains(&format!(">r{at}<"))).collect();
    assert_eq!(shown, [0, 1, 10].into_iter().chain(43..100).collect::<Vec<_>>());
    assert!(svg.contains(">8 of 100 rows left out<") && svg.contains(">32 of 100 rows left out<"));
}

#[test]
fn extreme_tables_are_drawn() {
    let speedups = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -1.0, 1e300, 1e-300];
    let odd = Heatmap { rows: speedups.map(|speedup| measured("0", "", speedup)).into(), ..typical() };
    let wide = Heatmap { columns: vec![typical().columns[1].clone(); 70], ..typical() };
    let cases = [
        (odd, ">1.0e300×<"),
        (wide, ">6 of 70 columns left out<"),
        (Heatmap { rows: Vec::new(), ..typical() }, ">No candidates yet<"),
        (Heatmap { columns: Vec::new(), ..typical() }, ">reference<"),
    ];
    for (map, words) in cases {
        let svg = svg_of(&map);
        assert!(svg.contains(words) && !svg.contains("NaN×") && !svg.contains("inf×"), "{words}");
        assert!(png_size(&map).0 > 0);
    }
}
