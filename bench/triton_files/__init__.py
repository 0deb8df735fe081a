"""The Triton kernel files that the benchmarks give both to kopt and to Triton."""
