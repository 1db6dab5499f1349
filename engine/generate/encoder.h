// Runs a replica's vision tower in slices of time between its steps, and keeps the results, so that
// an image that comes again is not encoded again. All but encoder_work needs the generator's lock.
#pragma once

#include <sys/queue.h>

#include "engine/media/image.h"
#include "engine/model/vision.h"

typedef struct EncodedImage EncodedImage;

typedef struct {
    const Tower *tower;
    size_t capacity, idle_bytes;       // for embeddings that nobody holds
    TAILQ_HEAD(, EncodedImage) images; // the least recently used first
    ImageStats stats;

    EncodedImage *current; // in the tower, and held by the encoder
    Encoding encoding;
    bool is_done;
    double slice_seconds;
} Encoder;

// The encoder must not move afterwards. `tower` is NULL if no image will ever come.
void encoder_init(Encoder *encoder, const Tower *tower, size_t capacity);
void encoder_free(Encoder *encoder);

// Forgets the images that nobody holds.
void encoder_clear(Encoder *encoder);

// Finds the image's entry, or makes an empty one. Different salts share nothing.
EncodedImage *encoder_hold(Encoder *encoder, Image *image, Digest salt);

// Takes NULL too.
void encoder_release(EncodedImage **encoded);

// True if it is encoded. Otherwise it goes into the tower if that is free; ask again each step.
bool encoder_request(EncodedImage *encoded);

// [hidden_size]
const float *encoder_embedding(const EncodedImage *encoded, int token);

// On the step thread, without the lock: works on the current image, if there is one, for about as
// long as the last step took, but stops once `slack` seconds have passed.
void encoder_work(Encoder *encoder, double step_seconds, double slack);

// After that, with the lock: frees the tower if its image is done, or if nobody wants it any more.
void encoder_settle(Encoder *encoder);
