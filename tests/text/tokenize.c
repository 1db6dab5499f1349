// tokenize FOLDER REQUEST.json, for test_tokenizer.py. The request holds "texts" and
// "add_special_tokens". Prints a line for each text: the bytes of its tokens in hex, then its ids.
#include <stdio.h>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/text/tokenizer/tokenizer.h"

static void print_tokens(const Tokenizer *tokenizer, TokenList tokens) {
    for (size_t i = 0; i < tokens.count; i++) {
        const Str bytes = tokenizer_bytes(tokenizer, tokens.ids[i]);
        for (size_t at = 0; at < bytes.size; at++)
            printf("%02x", (uint8_t)bytes.data[at]);
    }
    for (size_t i = 0; i < tokens.count; i++)
        printf(" %d", tokens.ids[i]);
    putchar('\n');
}

static Status answer(const Tokenizer *tokenizer, const Json *request, Error *error) {
    const EncodeOptions options = {
        .add_special_tokens = json_is_true(json_get(request, "add_special_tokens")),
    };
    JSON_FOR_EACH (text, json_get(request, "texts")) {
        TokenList tokens = {0};
        const Status status =
            tokenizer_encode(tokenizer, json_string(text), options, &tokens, error);
        print_tokens(tokenizer, tokens);
        token_list_free(&tokens);
        TRY(status);
    }
    return STATUS_OK;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        log_error("usage: tokenize FOLDER REQUEST.json");
        return EXIT_FAILURE;
    }
    Error error;
    Tokenizer *tokenizer = NULL;
    Json *request = NULL;
    const bool ok = tokenizer_open(argv[1], &tokenizer, &error) == STATUS_OK &&
                    json_parse_file(argv[2], &request, &error) == STATUS_OK &&
                    answer(tokenizer, request, &error) == STATUS_OK;
    if (!ok)
        log_error("%s", error.message);
    json_free(&request);
    tokenizer_close(&tokenizer);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
