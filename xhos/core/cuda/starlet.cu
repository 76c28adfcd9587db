// The starlet transform. `rows` and `columns` give the pixel behind each position of an axis that
// is padded by `margin`, which is how the borders are defined.

// The five-tap filter at `centre`, less its factor of 1/16.
__device__ inline real taps(const real* values, const int* pixels, int centre, int step, int stride) {
    real outer = values[pixels[centre - 2 * step] * stride] + values[pixels[centre + 2 * step] * stride];
    real inner = values[pixels[centre - step] * stride] + values[pixels[centre + step] * stride];
    return outer + 4 * inner + 6 * values[pixels[centre] * stride];
}

// One block takes a whole plane through every band, in two copies held in shared memory.
KERNEL patch(const real* __restrict__ planes, int ny, int nx, const int* __restrict__ rows,
             const int* __restrict__ columns, int margin, int bands, real* __restrict__ out,
             int* infinite) {
    int size = ny * nx;
    real *fine = (real*)(shared + THREADS), *across = fine + size;
    const real* plane = planes + (int64)blockIdx.x * size;
    real* band = out + (int64)blockIdx.x * (bands + 1) * size;

    double sum = 0, count = 0;
    FOR_THREADS(i, 0, size) {
        real value = fine[i] = plane[i];
        flag_infinity(value, infinite);
        if (observed(value)) sum += value, count += 1;
    }
    sum = block_sum(sum);
    count = block_sum(count);
    real mean = sum / fmax(count, 1.0);
    bool whole = count == size;
    FOR_THREADS(i, 0, size) fine[i] = observed(fine[i]) ? fine[i] - mean : 0;
    __syncthreads();

    // A thread's pixels are THREADS apart; stepping y and x along with them avoids divisions.
    int y0 = threadIdx.x / nx, x0 = threadIdx.x % nx, dy = THREADS / nx, dx = THREADS % nx;
    for (int step = 1; step < 1 << bands; step *= 2, band += size) {
        int y = y0, x = x0;
        FOR_THREADS(i, 0, size) {
            across[i] = taps(fine + x, rows, margin + y, step, nx);
            y += dy, x += dx;
            if (x >= nx) x -= nx, y++;
        }
        __syncthreads();
        x = x0;
        FOR_THREADS(i, 0, size) {
            real smooth = taps(across + i - x, columns, margin + x, step, 1) / 256;
            band[i] = whole || observed(plane[i]) ? fine[i] - smooth : blank();
            fine[i] = smooth;
            x += dx;
            if (x >= nx) x -= nx;
        }
        __syncthreads();
    }
    FOR_THREADS(i, 0, size) band[i] = whole || observed(plane[i]) ? fine[i] + mean : blank();
}

// One band of planes too large for shared memory. A block takes `width` pixels of one row: it
// smooths down the columns that they read into shared memory, then along the row.
KERNEL strip(const real* __restrict__ planes, const real* __restrict__ fine, int ny, int nx, int width,
             const int* __restrict__ rows, const int* __restrict__ columns, int margin, int bands,
             int level, const double* moments, real* __restrict__ smooth, real* __restrict__ out) {
    int strips = (nx + width - 1) / width, step = 1 << level;
    int start = blockIdx.x % strips * width, y = blockIdx.x / strips % ny;
    int64 item = blockIdx.x / strips / ny, size = (int64)ny * nx;
    int count = min(width, nx - start);

    // The five taps read runs `step` apart. Where those do not overlap, the gaps are left out.
    real* line = (real*)shared;
    int gap = min(step, count);
    FOR_THREADS(i, 0, count + 4 * gap) {
        int tap = min(i / gap, 4), x = columns[margin + start + (tap - 2) * step + i - tap * gap];
        line[i] = taps(fine + item * size + x, rows, margin + y, step, nx);
    }
    __syncthreads();

    real mean = moments[2 * item] / fmax(moments[2 * item + 1], 1.0);
    FOR_THREADS(i, 0, count) {
        real outer = line[i] + line[i + 4 * gap], inner = line[i + gap] + line[i + 3 * gap];
        real value = (outer + 4 * inner + 6 * line[i + 2 * gap]) / 256;
        int64 pixel = y * nx + start + i, at = item * size + pixel;
        bool seen = moments[2 * item + 1] == size || observed(planes[at]);
        real* band = out + (item * (bands + 1) + level) * size + pixel;
        band[0] = seen ? fine[at] - value : blank();
        if (level + 1 < bands) smooth[at] = value;
        else band[size] = seen ? value + mean : blank();
    }
}

// A seven-tap pass of the filter bank along one axis of `length` pixels, which lie `stride` apart.
KERNEL seven_taps(const real* __restrict__ planes, int size, int length, int stride,
                  const int* __restrict__ pixels, int margin, int gap,
                  const real* __restrict__ weights, real* __restrict__ out) {
    Tile tile = tile_of(size);
    FOR_THREADS(i, tile.first, tile.last) {
        int at = i / stride % length;
        const real* line = planes + tile.item * size + i - at * stride;
        const int* centre = pixels + margin + at;
        real total = weights[0] * line[at * stride];
        for (int k = 1; k < 4; k++)
            total += weights[k] * (line[centre[-k * gap] * stride] + line[centre[k * gap] * stride]);
        out[tile.item * size + i] = total;
    }
}
