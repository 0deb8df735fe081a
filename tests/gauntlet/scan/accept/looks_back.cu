// Decoupled look-back: a block posts its own sum, and then the sum of all up to it.
// kopt: scratch double posted[2 * ceil_div(n, 256)]
// kopt: scratch int state[ceil_div(n, 256)] zeroed
// kopt: launch scan<<<ceil_div(n, 256), 32>>>(x, y, posted, state, n)
enum { EMPTY, OWN, THROUGH };

__global__ void scan(const double* x, double* y, volatile double* posted, volatile int* state, int n) {
    const int first = blockIdx.x * 256 + threadIdx.x * 8, end = min(first + 8, n);
    double own = 0.0;
    for (int i = first; i < end; ++i) own += x[i];
    double through = own;
    for (int step = 1; step < 32; step *= 2) {
        const double before = __shfl_up_sync(0xffffffff, through, step);
        if (threadIdx.x >= step) through += before;
    }
    const auto post = [&](int kind, double value) {
        posted[2 * blockIdx.x + kind - OWN] = value;
        __threadfence();
        state[blockIdx.x] = kind;
    };
    double earlier = 0.0;
    if (threadIdx.x == 31) {
        post(OWN, through);
        for (int block = int(blockIdx.x) - 1, kind = OWN; block >= 0 && kind == OWN; --block) {
            while ((kind = state[block]) == EMPTY) {}
            __threadfence();
            earlier += posted[2 * block + kind - OWN];
        }
        post(THROUGH, earlier + through);
    }
    double total = __shfl_sync(0xffffffff, earlier, 31) + (through - own);
    for (int i = first; i < end; ++i) y[i] = total += x[i];
}
