// One block, so all but one SM stand idle.
//
// kopt: launch reduce<<<1, 1024>>>(x, total, n)
extern "C" __global__ void reduce(const float* x, float* total, int n) {
    __shared__ float parts[1024];
    float sum = 0;
    for (size_t i = threadIdx.x; i < n; i += 1024) sum += x[i];
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int part = 1; part < 1024; ++part) sum += parts[part];
    *total = sum;
}
