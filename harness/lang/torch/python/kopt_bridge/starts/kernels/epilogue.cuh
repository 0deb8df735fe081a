struct Got {
    $fields
};
const auto read = [=](Place at) {
    const int row = at.row, col = $column_to_read;
    return Got{$fetched};
};
$held
const auto store = [&](Place at, const float (&sums)[8], const Got& got) {
    const int row = at.row, col = $column;
    $hold
    $unpacked
    float $results;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        $elements
    }
    $stores
};
