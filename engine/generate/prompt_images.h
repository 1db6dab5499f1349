// Where a prompt's images lie among its tokens, and what follows from that: their embeddings, every
// token's place for RoPE, and the keys by which the prefix cache knows the prompt.
#pragma once

#include "engine/generate/encoder.h"
#include "engine/model/batch.h"

typedef struct {
    Image *image;
    Range span;            // of tokens
    int position;          // for RoPE, of its corner
    EncodedImage *encoded; // held while steps need it, under the generator's lock
} PlacedImage;

// A zeroed PromptImages has none.
typedef struct {
    PlacedImage *items;
    size_t count;
} PromptImages;

// A template writes `image_token` once for each image. This repeats it for each embedding.
Status prompt_images_expand(const ImageList *images, Token image_token, TokenList *tokens,
                            Error *error);

// Finds the images in a prompt that was expanded, and holds them. `keys` is the prompt, in which
// their tokens become negative numbers that stand for their pixels. Free `placed` even on failure.
Status prompt_images_place(PromptImages *placed, const ImageList *images, Token image_token,
                           TokenList *keys, Error *error);
void prompt_images_free(PromptImages *placed);

// Of any token, also beyond the prompt.
RopePosition prompt_images_position(const PromptImages *placed, int index);

// Holds the images that these tokens and the one after them need, and lets go of those before.
// True if all that it needs are encoded.
bool prompt_images_prepare(PromptImages *placed, Encoder *encoder, Digest salt, Range tokens);

// Of such a token, [hidden_size]. NULL if it is text.
const float *prompt_images_embedding(const PromptImages *placed, int index);

// Lets go of all that prompt_images_prepare holds.
void prompt_images_let_go(PromptImages *placed);
