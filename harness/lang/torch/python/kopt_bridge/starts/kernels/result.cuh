{
    const int N = $cols, blocks = ceil_div(N, 8 * TILES);
    const Half* const matrices[] = {$matrices};
    if (block < blocks) return multiply(matrices, block, M, N, K, shared, prepare, left, [&](int row, int col, const auto& sums) {
        $elements
    });
    block -= blocks;
}
