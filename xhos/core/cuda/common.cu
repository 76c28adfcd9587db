// Put in front of every other source here. NVRTC has no standard headers, and REAL, THREADS and
// TILE come from the compiler's options. Grids and blocks are one-dimensional.

typedef REAL real;
typedef long long int64;
typedef unsigned int word;

extern __shared__ double shared[];

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

// Each index from `first` up to `last`, shared out among a block's threads.
#define FOR_THREADS(i, first, last) for (int i = (first) + threadIdx.x; i < (last); i += THREADS)

__device__ inline real blank() { return __int_as_float(0x7fc00000); }

// False for NaN and for HEALPix's UNSEEN.
__device__ inline bool observed(real value) { return value > (real)-1e30f; }

__device__ inline void flag_infinity(real value, int* infinite) {
    if (isinf(value)) atomicOr(infinite, 1);
}

// The pixels [first, last) of the item that this block works on, when items are split into tiles.
struct Tile {
    int64 item;
    int first, last;
};

__device__ inline Tile tile_of(int size) {
    int tiles = (size + TILE - 1) / TILE, first = blockIdx.x % tiles * TILE;
    return {blockIdx.x / tiles, first, min(first + TILE, size)};
}

// The sum over a block, in every thread. It takes THREADS doubles at the start of shared memory.
__device__ inline double block_sum(double value) {
    shared[threadIdx.x] = value;
    __syncthreads();
    for (unsigned half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half) shared[threadIdx.x] += shared[threadIdx.x + half];
        __syncthreads();
    }
    double total = shared[0];
    __syncthreads();
    return total;
}
