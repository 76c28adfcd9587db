// Pixel-wise linear steps. Each block takes one tile of one plane of `size` pixels.

// Adds each plane's sum and number of observed pixels to `moments`.
KERNEL footprint(const real* planes, int size, double* moments, int* infinite) {
    Tile tile = tile_of(size);
    double sum = 0, count = 0;
    FOR_THREADS(i, tile.first, tile.last) {
        real value = planes[tile.item * size + i];
        flag_infinity(value, infinite);
        if (observed(value)) sum += value, count += 1;
    }
    sum = block_sum(sum);
    count = block_sum(count);
    if (threadIdx.x == 0) {
        atomicAdd(moments + 2 * tile.item, sum);
        atomicAdd(moments + 2 * tile.item + 1, count);
    }
}

KERNEL subtract(const real* planes, int size, const double* moments, real fill, real* out) {
    Tile tile = tile_of(size);
    real mean = moments[2 * tile.item] / fmax(moments[2 * tile.item + 1], 1.0);
    FOR_THREADS(i, tile.first, tile.last) {
        real value = planes[tile.item * size + i];
        out[tile.item * size + i] = observed(value) ? value - mean : fill;
    }
}

KERNEL mask(const real* planes, int size, const bool* keep, int channels, real* out) {
    Tile tile = tile_of(size);
    FOR_THREADS(i, tile.first, tile.last) {
        int64 at = tile.item * size + i;
        out[at] = keep[tile.item % channels * size + i] ? planes[at] : blank();
    }
}

// Items are (sample, row, band), and `matrix` is (band, row, channel).
KERNEL mix(const real* planes, int size, const real* matrix, int bands, int rows, int channels,
           real* out, int* infinite) {
    Tile tile = tile_of(size);
    int band = tile.item % bands, row = tile.item / bands % rows;
    int64 sample = tile.item / bands / rows;
    FOR_THREADS(i, tile.first, tile.last) {
        real total = 0;
        for (int column = 0; column < channels; column++) {
            real weight = matrix[(band * rows + row) * channels + column];
            if (weight == 0) continue;
            real value = planes[((sample * channels + column) * bands + band) * size + i];
            flag_infinity(value, infinite);
            total += observed(value) ? weight * value : blank();
        }
        out[tile.item * size + i] = total;
    }
}

// `size` and `nx` are those of the output.
KERNEL rebin(const real* planes, int size, int nx, int factor, real* out, int* infinite) {
    Tile tile = tile_of(size);
    const real* plane = planes + tile.item * size * factor * factor;
    FOR_THREADS(i, tile.first, tile.last) {
        double total = 0;
        for (int y = i / nx * factor; y < (i / nx + 1) * factor; y++)
            for (int x = i % nx * factor; x < (i % nx + 1) * factor; x++) {
                real value = plane[y * nx * factor + x];
                flag_infinity(value, infinite);
                total += observed(value) ? value : blank();
            }
        out[tile.item * size + i] = total / (factor * factor);
    }
}
