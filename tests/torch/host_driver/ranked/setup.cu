// kopt: launch lower<<<rows, 1>>>(limit, rows * cols)
extern "C" __global__ void lower(int* limit, int values) { limit[blockIdx.x] %= values; }
