#include "engine/generate/encoder.h"

#include <assert.h>

#include "engine/base/clock.h"

// An image gets half of the threads' time, but no reply waits long for its next token, and short
// steps do not keep driving the tower's data out of the caches.
#define SHORTEST_SLICE_SECONDS 0.05
#define LONGEST_SLICE_SECONDS 0.5

struct EncodedImage {
    Encoder *encoder;
    Digest digest, salt;
    int holders;
    Image *image;      // until it is encoded
    float *embeddings; // [tokens][hidden_size], from when its turn comes
    size_t bytes;
    TAILQ_ENTRY(EncodedImage) link;
};

void encoder_init(Encoder *encoder, const Tower *tower, size_t capacity) {
    *encoder = (Encoder){.tower = tower, .capacity = capacity};
    TAILQ_INIT(&encoder->images);
}

static void forget(EncodedImage *encoded) {
    Encoder *encoder = encoded->encoder;
    TAILQ_REMOVE(&encoder->images, encoded, link);
    encoder->idle_bytes -= encoded->bytes;
    encoder->stats.bytes -= encoded->bytes;
    image_release(&encoded->image);
    free(encoded->embeddings);
    free(encoded);
}

static void trim(Encoder *encoder, size_t capacity) {
    for (EncodedImage *next = TAILQ_FIRST(&encoder->images); encoder->idle_bytes > capacity;) {
        EncodedImage *oldest = next;
        next = TAILQ_NEXT(oldest, link);
        if (oldest->holders == 0)
            forget(oldest);
    }
}

void encoder_clear(Encoder *encoder) {
    trim(encoder, 0);
}

void encoder_free(Encoder *encoder) {
    encoder_release(&encoder->current);
    trim(encoder, 0);
    assert(TAILQ_EMPTY(&encoder->images));
}

EncodedImage *encoder_hold(Encoder *encoder, Image *image, Digest salt) {
    encoder->stats.queries++;
    EncodedImage *encoded;
    TAILQ_FOREACH (encoded, &encoder->images, link) {
        if (!digest_equal(encoded->digest, image->digest) || !digest_equal(encoded->salt, salt))
            continue;
        encoder->stats.hits++;
        encoder->idle_bytes -= encoded->holders++ == 0 ? encoded->bytes : 0;
        return encoded;
    }
    encoded = mem_alloc(1, sizeof *encoded);
    *encoded = (EncodedImage){encoder, image->digest, salt, 1, .image = image_hold(image)};
    TAILQ_INSERT_TAIL(&encoder->images, encoded, link);
    return encoded;
}

void encoder_release(EncodedImage **encoded) {
    EncodedImage *released = *encoded;
    *encoded = NULL;
    if (!released || --released->holders > 0)
        return;
    Encoder *encoder = released->encoder;
    encoder->idle_bytes += released->bytes;
    if (released->image) {
        forget(released);
        return;
    }
    TAILQ_REMOVE(&encoder->images, released, link);
    TAILQ_INSERT_TAIL(&encoder->images, released, link);
    trim(encoder, encoder->capacity);
}

bool encoder_request(EncodedImage *encoded) {
    Encoder *encoder = encoded->encoder;
    if (!encoded->image || encoder->current)
        return !encoded->image;
    encoded->bytes = image_tokens(encoded->image) * sizeof(float) * encoder->tower->config.out_size;
    encoded->embeddings = mem_alloc(encoded->bytes, 1);
    encoded->holders++;
    encoder->stats.bytes += encoded->bytes;
    encoder->current = encoded;
    encoder->encoding = (Encoding){&encoded->image->pixels, .embeddings = encoded->embeddings};
    encoder->is_done = false;
    return false;
}

const float *encoder_embedding(const EncodedImage *encoded, int token) {
    assert(!encoded->image);
    return encoded->embeddings + (size_t)token * encoded->encoder->tower->config.out_size;
}

void encoder_work(Encoder *encoder, double step_seconds, double slack) {
    if (!encoder->current)
        return;
    const double start = clock_seconds();
    const double slice = fmax(SHORTEST_SLICE_SECONDS, fmin(step_seconds, LONGEST_SLICE_SECONDS));
    do {
        encoder->is_done = tower_encode(encoder->tower, &encoder->encoding, TOWER_PIECE_FLOPS);
        encoder->slice_seconds = clock_seconds() - start;
    } while (!encoder->is_done && encoder->slice_seconds < fmin(slice, slack));
}

void encoder_settle(Encoder *encoder) {
    if (!encoder->current)
        return;
    encoder->stats.seconds += encoder->slice_seconds;
    encoder->stats.encoded += encoder->is_done;
    if (encoder->is_done)
        image_release(&encoder->current->image);
    if (encoder->is_done || encoder->current->holders == 1)
        encoder_release(&encoder->current);
}
