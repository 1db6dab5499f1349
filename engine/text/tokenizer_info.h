// What /tokenizer_info serves.
#pragma once

#include "engine/text/chat_template.h"

// Appends a JSON object: the model's tokenizer_config.json, with `template`, which may be NULL, in
// place of its own. The tokenizer has been opened, so the file, if there is one, parses.
void tokenizer_info_write(const char *model, const ChatTemplate *template, Buffer *out);
