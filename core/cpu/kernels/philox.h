/* TensorFlow's random streams: Philox4x32-10 (Salmon et al., 2011), and the numbers that it makes
 * from the words. Every random routine starts with a key and the counter's low and high halves. */
#ifndef SF_PHILOX_H
#define SF_PHILOX_H

#include <math.h>

#include "cpu/kernels/kernel.h"

#define PHILOX_MULTIPLIERS 0xD2511F53U, 0xCD9E8D57U
#define PHILOX_KEY_STEPS 0x9E3779B9U, 0xBB67AE85U
enum { PHILOX_ROUNDS = 10, BLOCK_WORDS = 4 };

typedef struct {
    uint64_t key, low, high;
} Philox;

static inline Philox read_philox(const sf_argument *arguments)
{
    return (Philox){arguments[0].integer, arguments[1].integer, arguments[2].integer};
}

static inline Philox skip_blocks(Philox philox, uint64_t blocks)
{
    philox.low += blocks;
    philox.high += philox.low < blocks;
    return philox;
}

#define fill_words KERNEL_NAME(fill_words)
void fill_words(Philox philox, uint32_t *words, int64_t count);

static inline void next_block(Philox *philox, uint32_t words[BLOCK_WORDS])
{
    fill_words(*philox, words, BLOCK_WORDS);
    *philox = skip_blocks(*philox, 1);
}

static inline float uniform_f32(uint32_t word)
{
    return (float)(word & 0x7FFFFF) * 0x1p-23F;
}

static inline double uniform_f64(const uint32_t words[2])
{
    return (double)((int64_t)(words[0] & 0xFFFFF) << 32 | words[1]) * 0x1p-52;
}

/* Box and Muller's pair of normals. Only the C library's own functions give TensorFlow's bits. */
static inline void normal_pair_f32(const uint32_t words[2], float pair[2])
{
    float radius = sqrtf(-2 * logf(fmaxf(uniform_f32(words[0]), 1e-7F)));
    float angle = (float)(2 * M_PI * uniform_f32(words[1]));
    pair[0] = sinf(angle) * radius;
    pair[1] = cosf(angle) * radius;
}

static inline void normal_pair_f64(const uint32_t words[4], double pair[2])
{
    double radius = sqrt(-2 * log(fmax(uniform_f64(words), 1e-7)));
    double angle = 2 * M_PI * uniform_f64(words + 2);
    pair[0] = sin(angle) * radius;
    pair[1] = cos(angle) * radius;
}

#endif
