#include "engine/generate/prompt_images.h"

#include "engine/base/random.h"

Status prompt_images_expand(const ImageList *images, Token image_token, TokenList *tokens,
                            Error *error) {
    TokenList expanded = {0};
    size_t found = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        const bool is_image = tokens->ids[i] == image_token && found++ < images->count;
        for (int copies = is_image ? image_tokens(images->items[found - 1]) : 1; copies-- > 0;)
            token_list_push(&expanded, tokens->ids[i]);
    }
    token_list_free(tokens);
    *tokens = expanded;
    if (found != images->count)
        return FAIL(error, STATUS_INVALID,
                    "the chat template shows %zu of the %zu images; put them in a user's message, "
                    "or use a template that shows them",
                    found, images->count);
    return STATUS_OK;
}

// Each key mixes 31 bits of the digest into the token's id. The token before the image gets one
// too, so that 62 must agree before the first of its embeddings is shared, and all 128 by the
// fourth.
static void write_keys(const PlacedImage *placed, Token *keys) {
    uint64_t halves[2];
    memcpy(halves, &placed->image->digest, sizeof halves);
    Random first = {halves[0]}, second = {halves[1]};
    for (int i = MAX(placed->span.begin - 1, 0); i < placed->span.end; i++)
        keys[i] = -1 - (Token)((random_bits(&first) ^ random_bits(&second) ^ (uint32_t)keys[i]) &
                               INT32_MAX);
}

static bool holds_only(const TokenList *tokens, Range span, Token id) {
    for (int i = span.begin; i < span.end; i++)
        if ((size_t)i >= tokens->count || tokens->ids[i] != id)
            return false;
    return true;
}

Status prompt_images_place(PromptImages *placed, const ImageList *images, Token image_token,
                           TokenList *keys, Error *error) {
    placed->items = mem_alloc(images->count, sizeof *placed->items);
    for (int begin = 0; placed->count < images->count;) {
        Image *image = images->items[placed->count];
        while ((size_t)begin < keys->count && keys->ids[begin] != image_token)
            begin++;
        const Range span = {begin, begin + image_tokens(image)};
        if (!holds_only(keys, span, image_token))
            return FAIL(error, STATUS_INVALID,
                        "the prompt has lost tokens of an image; leave out truncate_prompt_tokens, "
                        "or send fewer images");
        const int position = prompt_images_position(placed, begin).axes[0];
        placed->items[placed->count] = (PlacedImage){image_hold(image), span, position, NULL};
        write_keys(&placed->items[placed->count++], keys->ids);
        begin = span.end;
    }
    return STATUS_OK;
}

void prompt_images_free(PromptImages *placed) {
    prompt_images_let_go(placed);
    for (size_t i = 0; i < placed->count; i++)
        image_release(&placed->items[i].image);
    free(placed->items);
    *placed = (PromptImages){0};
}

// The last that begins at or before the token, or NULL.
static const PlacedImage *image_up_to(const PromptImages *placed, int index) {
    for (size_t i = placed->count; i-- > 0;)
        if (placed->items[i].span.begin <= index)
            return &placed->items[i];
    return NULL;
}

// An image takes only as many positions as its longer side has tokens.
RopePosition prompt_images_position(const PromptImages *placed, int index) {
    const PlacedImage *last = image_up_to(placed, index);
    if (!last)
        return text_position(index);
    const Extent grid = last->image->grid;
    const int corner = last->position, inside = index - last->span.begin;
    if (index >= last->span.end)
        return text_position(corner + MAX(grid.width, grid.height) + index - last->span.end);
    return (RopePosition){{corner, corner + inside / grid.width, corner + inside % grid.width}};
}

bool prompt_images_prepare(PromptImages *placed, Encoder *encoder, Digest salt, Range tokens) {
    bool are_whole = true;
    for (size_t i = 0; i < placed->count && placed->items[i].span.begin <= tokens.end; i++) {
        PlacedImage *item = &placed->items[i];
        if (item->span.end <= tokens.begin) {
            encoder_release(&item->encoded);
            continue;
        }
        if (!item->encoded)
            item->encoded = encoder_hold(encoder, item->image, salt);
        are_whole &= encoder_request(item->encoded);
    }
    return are_whole;
}

const float *prompt_images_embedding(const PromptImages *placed, int index) {
    const PlacedImage *last = image_up_to(placed, index);
    if (!last || index >= last->span.end)
        return NULL;
    return encoder_embedding(last->encoded, index - last->span.begin);
}

void prompt_images_let_go(PromptImages *placed) {
    for (size_t i = 0; i < placed->count; i++)
        encoder_release(&placed->items[i].encoded);
}
