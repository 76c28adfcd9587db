// Histograms of bands. A block takes one tile, and sums it into private copies of its histogram in
// shared memory. Threads use the copies in turn, so a warp's additions rarely collide. With no
// copies, because one would not fit, they go straight to the totals.
//
// Each (channel, band) has `bins + 1` edges; open-ended bins have infinite ones.

struct Histogram {
    double* totals;
    int cells, copies;

    __device__ void clear() const {
        FOR_THREADS(i, 0, cells * copies) shared[i] = 0;
        __syncthreads();
    }

    __device__ void add(int cell, double amount) const {
        if (copies) atomicAdd(shared + cell * copies + (threadIdx.x & (copies - 1)), amount);
        else atomicAdd(totals + cell, amount);
    }

    __device__ void flush() const {
        __syncthreads();
        FOR_THREADS(cell, 0, cells) {
            double total = 0;  // neighbouring threads start at different copies, so different banks
            for (int k = 0; k < copies; k++) total += shared[cell * copies + ((k + cell) & (copies - 1))];
            if (total != 0) atomicAdd(totals + cell, total);
        }
    }
};

// The bin of `value`, or -1 if it is masked or outside the edges.
__device__ inline int bin_of(real value, const real* __restrict__ edges, int bins) {
    int low = 0;
    for (int span = bins; span > 1; span -= span / 2)
        if (value >= edges[low + span / 2]) low += span / 2;
    return observed(value) && value >= edges[0] && value < edges[bins] ? low : -1;
}

__device__ inline bool is_peak(const real* plane, int i, int size, int nx, real sign) {
    int x = i % nx;
    if (i < nx || i >= size - nx || x == 0 || x == nx - 1) return false;
    bool peak = true;  // no comparison with a masked (NaN) pixel holds
    for (int row = i - nx; row <= i + nx; row += nx)
        for (int other = row - 1; other <= row + 1; other++)
            peak &= other == i || sign * plane[i] > sign * plane[other];
    return peak;
}

enum { L1, PEAKS, MINIMA, COUNTS };

// Items are (sample, channel, used band). `stored` is the number of bands in the array.
KERNEL single(const real* __restrict__ bands, int size, int nx, int channels, int stored,
              const int* use, int used, const real* __restrict__ edges, int bins, const real* sigma,
              int kind, int copies, double* totals, int* infinite) {
    Tile tile = tile_of(size);
    int own = tile.item % (channels * used);
    const real* plane = bands + (tile.item / used * stored + use[own % used]) * size;
    real scale = 1 / sigma[own];
    Histogram histogram = {totals + tile.item * bins, bins, copies};
    histogram.clear();
    FOR_THREADS(i, tile.first, tile.last) {
        real value = plane[i];
        flag_infinity(value, infinite);
        if ((kind == PEAKS || kind == MINIMA) && !is_peak(plane, i, size, nx, kind == PEAKS ? 1 : -1))
            continue;
        int bin = bin_of(value, edges + own * (bins + 1), bins);
        if (bin >= 0) histogram.add(bin, kind == L1 ? fabs(value) * scale : 1);
    }
    histogram.flush();
}

// Items are (sample, pair, used band), and `pairs` lists each pair's two channels.
KERNEL joint(const real* __restrict__ bands, int size, int channels, int stored, const int* use,
             int used, const int* pairs, const real* __restrict__ edges, int bins, const real* sigma,
             int copies, double* totals, int* infinite) {
    Tile tile = tile_of(size);
    int count = channels * (channels - 1) / 2, band = tile.item % used, pair = tile.item / used % count;
    const real *plane[2], *limits[2];
    real scale[2];
    for (int k = 0; k < 2; k++) {
        int channel = pairs[2 * pair + k];
        plane[k] = bands + ((tile.item / used / count * channels + channel) * stored + use[band]) * size;
        limits[k] = edges + (channel * used + band) * (bins + 1);
        scale[k] = (real)0.5 / sigma[channel * used + band];
    }
    Histogram histogram = {totals + tile.item * bins * bins, bins * bins, copies};
    histogram.clear();
    FOR_THREADS(i, tile.first, tile.last) {
        real a = plane[0][i], b = plane[1][i];
        flag_infinity(a, infinite);
        flag_infinity(b, infinite);
        int row = bin_of(a, limits[0], bins), column = bin_of(b, limits[1], bins);
        if (row >= 0 && column >= 0)
            histogram.add(row * bins + column, fabs(a) * scale[0] + fabs(b) * scale[1]);
    }
    histogram.flush();
}

// A pixel's ν, |∇ν|², ∇²ν and |∇ν|³ × curvature. It counts if all that they read is observed.
struct Shape {
    bool counts;
    double value, slope, laplacian, bend;
};

__device__ inline Shape shape_at(const real* plane, int i, int size, int nx, double scale) {
    if (i < 2 * nx || i >= size - 2 * nx || i % nx < 2 || i % nx >= nx - 2) return {};
    const real* p = plane + i;
    double dx = scale / 2 * (p[1] - p[-1]), dy = scale / 2 * (p[nx] - p[-nx]);
    double dxx = scale / 4 * ((p[2] - p[0]) - (p[0] - p[-2]));
    double dyy = scale / 4 * ((p[2 * nx] - p[0]) - (p[0] - p[-2 * nx]));
    double dxy = scale / 4 * ((p[nx + 1] - p[nx - 1]) - (p[1 - nx] - p[-1 - nx]));
    double bend = 2 * dx * dy * dxy - dx * dx * dyy - dy * dy * dxx;
    return {bend == bend, scale * p[0], dx * dx + dy * dy, dxx + dyy, bend};
}

// The sums that core/shapes.py reads: three for each of `bins`, or with none, those of the moments.
KERNEL shapes(const real* __restrict__ bands, int size, int nx, int channels, int stored,
              const int* use, int used, const real* __restrict__ edges, int bins, const real* sigma,
              int cells, int copies, double* totals, int* infinite) {
    Tile tile = tile_of(size);
    int own = tile.item % (channels * used);
    const real* plane = bands + (tile.item / used * stored + use[own % used]) * size;
    Histogram histogram = {totals + tile.item * cells, cells, copies};
    histogram.clear();
    FOR_THREADS(i, tile.first, tile.last) {
        flag_infinity(plane[i], infinite);
        Shape at = shape_at(plane, i, size, nx, 1.0 / sigma[own]);
        if (!at.counts) continue;
        double v = at.value, s = at.slope, l = at.laplacian;
        if (!bins) {
            double v2 = v * v, v3 = v2 * v;
            double terms[] = {1, v, v2, s, v3, v2 * l, s * l, v2 * v2, v3 * l, v * s * l, s * s};
            for (int k = 0; k < 11; k++) histogram.add(k, terms[k]);
            continue;
        }
        int bin = bin_of(plane[i], edges + own * (bins + 1), bins);
        if (bin < 0) continue;
        histogram.add(3 * bin, 1);
        histogram.add(3 * bin + 1, sqrt(s));
        histogram.add(3 * bin + 2, s ? at.bend / s : 0);
    }
    histogram.flush();
}

// Peaks of `sign` times RING maps. The pixels from starts[r] on have their neighbours at offsets[8r…].
KERNEL sphere_extrema(const real* __restrict__ bands, int size, int channels, int stored,
                      const int* use, int used, const real* __restrict__ edges, int bins,
                      const real* sigma, const int* starts, const int* offsets, int runs, real sign,
                      int copies, double* totals, int* infinite) {
    Tile tile = tile_of(size);
    int own = tile.item % (channels * used), run = 0;
    const real* plane = bands + (tile.item / used * stored + use[own % used]) * size;
    for (int span = runs; span > 1; span -= span / 2)
        if (tile.first >= starts[run + span / 2]) run += span / 2;
    Histogram histogram = {totals + tile.item * bins, bins, copies};
    histogram.clear();
    FOR_THREADS(i, tile.first, tile.last) {
        while (i >= starts[run + 1]) run++;
        flag_infinity(plane[i], infinite);
        bool peak = true;
        for (int k = 0; k < 8; k++) peak &= sign * plane[i] > sign * plane[i + offsets[8 * run + k]];
        int bin = peak ? bin_of(plane[i], edges + own * (bins + 1), bins) : -1;
        if (bin >= 0) histogram.add(bin, 1);
    }
    histogram.flush();
}
