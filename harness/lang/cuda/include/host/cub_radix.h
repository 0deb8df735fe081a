// Wraps the CUB header that brings in Thrust. In CUDA 12, BlockLoad's iterator needs Thrust's host side
// if it is read any later.
#include <cub/iterator/cache_modified_input_iterator.cuh>

#include <cub/block/./radix_rank_sort_operations.cuh>
