// The Philox4x32-10 streams of core/cpu/noise.py, number for number. A thread takes one counter.

__device__ inline void philox(word* c, word k0, word k1) {
    for (int round = 0; round < 10; round++) {
        word first = __umulhi(c[0], 0xD2511F53u), second = __umulhi(c[2], 0xCD9E8D57u);
        word low_first = c[0] * 0xD2511F53u, low_second = c[2] * 0xCD9E8D57u;
        c[0] = second ^ c[1] ^ k0, c[1] = low_second;
        c[2] = first ^ c[3] ^ k1, c[3] = low_first;
        k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
    }
}

KERNEL add_noise(const real* planes, int size, const unsigned long long* keys, const real* sigma,
                 int channels, real* out) {
    Tile tile = tile_of(size);
    unsigned long long key = keys[tile.item];
    real scale = sigma[tile.item % channels];
    FOR_THREADS(counter, tile.first / 4, (tile.last + 255) / 256 * 64) {
        word words[4] = {(word)counter, 0, 0, 0};
        philox(words, (word)key, (word)(key >> 32));
        for (int pair = 0; pair < 2; pair++) {
            float uniform = ((float)(int)(words[2 * pair] >> 1) + 0.5f) / 2147483648.0f;
            float radius = sqrtf(-2 * logf(uniform)), sine, cosine;
            sincospif((float)(int)words[2 * pair + 1] / 2147483648.0f, &sine, &cosine);
            int i = counter / 64 * 256 + counter % 64 + 64 * pair;
            int64 at = tile.item * size + i;
            if (i < size) out[at] = planes[at] + scale * (radius * cosine);
            if (i + 128 < size) out[at + 128] = planes[at + 128] + scale * (radius * sine);
        }
    }
}
