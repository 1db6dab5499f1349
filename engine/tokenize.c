// From texts, chats and images to tokens, and back.
#include "engine/base/account.h"
#include "engine/base/utf8.h"
#include "engine/internal.h"

Status engine_need_tokenizer(const Engine *engine, Error *error) {
    if (engine->tokenizer)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "this model has no tokenizer; send token ids, or use a copy of it with a "
                "tokenizer.json or a GGUF vocabulary");
}

Status engine_tokenize(const Engine *engine, Str text, bool add_special_tokens, TokenList *tokens,
                       Error *error) {
    TRY(engine_need_tokenizer(engine, error));
    const EncodeOptions options = {.add_special_tokens = add_special_tokens};
    return tokenizer_encode(engine->tokenizer, text, options, tokens, error);
}

Status engine_tokenize_plain(const Engine *engine, Str text, bool add_special_tokens,
                             TokenList *tokens, Error *error) {
    TRY(engine_need_tokenizer(engine, error));
    const EncodeOptions options = {add_special_tokens, &(PlainRange){.end = text.size}, 1};
    return tokenizer_encode(engine->tokenizer, text, options, tokens, error);
}

Token engine_find_token(const Engine *engine, Str spelling) {
    return engine->tokenizer ? tokenizer_find_added(engine->tokenizer, spelling) : -1;
}

Status engine_tokenize_chat(const Engine *engine, const Chat *chat, TokenList *tokens,
                            Error *error) {
    TRY(engine_need_tokenizer(engine, error));
    TRY(chat_format_tokenize(&engine->chat, chat, tokens, error));
    AUTO(image_list_free) ImageList images = image_list_of_chat(chat);
    const Token mark = engine->runtime.multimodal.setup.image_token;
    return images.count > 0 ? prompt_images_expand(&images, mark, tokens, error) : STATUS_OK;
}

Status engine_add_image(Engine *engine, const ImageSource *source, ImageList *images,
                        Error *error) {
    Multimodal *multimodal = &engine->runtime.multimodal;
    if (!engine->info.takes_images)
        return FAIL(error, STATUS_UNSUPPORTED, "%s", multimodal->absence.message);
    TRY(media_connector_add(&multimodal->connector, source, images, error));
    if (images->tokens > (size_t)engine->info.max_model_len)
        return FAIL(error, STATUS_INVALID,
                    "This model's maximum context length is %d tokens. However, the images up to "
                    "this one take %zu; send fewer or smaller ones",
                    engine->info.max_model_len, images->tokens);
    return STATUS_OK;
}

Str engine_token_bytes(const Engine *engine, Token id) {
    return engine->tokenizer ? tokenizer_bytes(engine->tokenizer, id) : STR("");
}

Str engine_tokenizer_info(const Engine *engine) {
    return buffer_str(&engine->tokenizer_info);
}

Str engine_visible_bytes(const Engine *engine, Token id, bool skip_special_tokens) {
    if (skip_special_tokens && engine->tokenizer && tokenizer_is_special(engine->tokenizer, id))
        return STR("");
    return engine_token_bytes(engine, id);
}

Status engine_detokenize(const Engine *engine, const Token *ids, size_t count,
                         bool skip_special_tokens, Buffer *text, Error *error) {
    TRY(engine_need_tokenizer(engine, error));
    for (size_t i = 0; i < count; i++) {
        TRY(job_check_token("the list of tokens", ids[i], &engine->info, error));
        // For `bytes`, `text` and the JSON that a caller makes of it.
        TRY(mem_claim(4 * (1 + engine_token_bytes(engine, ids[i]).size), error));
    }
    AUTO(buffer_free) Buffer bytes = {0};
    for (size_t i = 0; i < count; i++)
        buffer_append(&bytes, engine_visible_bytes(engine, ids[i], skip_special_tokens));
    utf8_append_repaired(text, buffer_str(&bytes));
    return STATUS_OK;
}
