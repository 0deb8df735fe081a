for_own([&](int v, int col) {
    $loads
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        $elements
    }
    $stores
});
