// This part's elementwise steps and moves in one launch
//
// Idea    A thread gives eight neighbouring elements of one result, and works out where their operands lie. So
//         nothing in between reaches memory, and every access has 16 bytes.
// Bound   Memory, or for a few elements the launch itself.
//
// kopt: tune THREADS = 128, 256, 64
// kopt: launch moved<<<ceil_div($count, THREADS), THREADS>>>($arguments)
#include <kopt.cuh>

$helpers
__global__ void __launch_bounds__(THREADS)
moved($parameters) {
    unsigned at = blockIdx.x * THREADS + threadIdx.x;
    float values[8];
    $results
}
