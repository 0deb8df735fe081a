// kopt: launch descending<<<rows, 1>>>(above, cols)
extern "C" __global__ void descending(int* above, int cols) {
    int* row = above + blockIdx.x * cols;
    for (int i = 0; i < cols; ++i) {
        for (int j = i + 1; j < cols; ++j) {
            const int first = row[i];
            if (row[j] > first) row[i] = row[j], row[j] = first;
        }
    }
}
