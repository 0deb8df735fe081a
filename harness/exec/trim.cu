// Clears each row from its valid length on. Sizes are in bytes.
//
// kopt: launch trim<<<min(rows, 65536), 128>>>(from, to, rows, row)
extern "C" __global__ void trim(const unsigned long long* valid, unsigned char* data, unsigned long long rows,
                                unsigned long long row) {
    for (unsigned long long r = blockIdx.x; r < rows; r += gridDim.x)
        for (unsigned long long at = valid[r] + threadIdx.x; at < row; at += 128) data[r * row + at] = 0;
}
