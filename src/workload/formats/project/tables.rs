//! Finds `__constant__` tables that host code fills. That code never runs, so the reference would be wrong.

use anyhow::{Result, ensure};
use kopt_harness::spec::{blank_comments, code_tokens, words};

use super::declarations::{declarations, head, is_function};
use super::host::PREFIX;

/// `source` has its host code in comments. Returns warnings.
pub(in crate::workload) fn check_tables(source: &str) -> Result<Vec<String>> {
    let code = blank_comments(source);
    let tokens = code_tokens(&code);
    let host: Vec<&str> =
        source.lines().filter_map(|line| line.strip_prefix(PREFIX)).flat_map(words).collect();
    let copies =
        host.iter().any(|word| word.starts_with("cudaMemcpyToSymbol") || *word == "cudaGetSymbolAddress");
    let mut warnings = Vec::new();
    for declaration in declarations(&tokens).into_iter().filter(|each| !is_function(each)) {
        let (before, end) = head(declaration);
        let is_read = |name: &&&str| words(&code).filter(|word| word == *name).count() > 1;
        let names = before.split(|word| *word == ",").filter_map(<[_]>::last);
        for name in names.filter(|_| before.contains(&"__constant__")).filter(is_read) {
            ensure!(
                end != ";",
                "nothing fills `__constant__ {name}`, since host code does not run, so the reference would read zeros\n\
                 help: give it its values where it is declared (`= {{}}` if this kernel does not read it), or pass them as a tensor"
            );
            warnings.extend((copies && host.contains(name)).then(|| {
                format!("host code does not run, so `__constant__ {name}` keeps the values that it is declared with")
            }));
        }
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_table_that_is_read_needs_its_values() {
        let check = |table: &str, host: &str| {
            check_tables(&format!(
                "namespace a {{ {table} }}\n__global__ void k(float* y) {{ *y = w[0]; }}\n{PREFIX}{host}\n"
            ))
        };
        for table in ["__constant__ float w[2];", "extern __constant__ __align__(16) float w[N + 1], v[2];"] {
            assert!(check(table, "").unwrap_err().to_string().contains("`__constant__ w`"), "{table}");
        }
        let table = "__constant__ float unread[4]; __constant__ float w[2] = {1, 2};";
        assert_eq!(check(table, "").unwrap().len(), 0);
        assert_eq!(check(table, "cudaMemcpyToSymbol(w, values, 8);").unwrap().len(), 1);
    }
}
