#include "engine/text/tokenizer_info.h"

#include "engine/text/tokenizer/config.h"

void tokenizer_info_write(const char *model, const ChatTemplate *template, Buffer *out) {
    Json *config;
    tokenizer_config_read(model, &config, &(Error){{0}});
    buffer_append_byte(out, '{');
    JSON_FOR_EACH (member, json_type(config) == JSON_OBJECT ? config : NULL) {
        if (str_is(json_key(member), "chat_template"))
            continue;
        const Json *spelling = json_get(member, "content"); // a token may be an object
        json_write_string(out, json_key(member));
        buffer_append_byte(out, ':');
        json_write(out, spelling ? spelling : member);
        buffer_append_byte(out, ',');
    }
    buffer_append(out, STR("\"chat_template\":"));
    if (template)
        json_write_string(out, chat_template_source(template));
    else
        buffer_append(out, STR("null"));
    buffer_append_byte(out, '}');
    json_free(&config);
}
