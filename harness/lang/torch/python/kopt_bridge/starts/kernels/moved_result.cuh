if (at < $count) {
    $loads
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        $elements
        values[i] = $value;
    }
    return store8($target, values);
}
at -= $count;
