#include "engine/text/tokenizer_info.h"

#include "engine/base/json_write.h"
#include "engine/text/tokenizer/config.h"

void tokenizer_info_write(const char *model, const ChatTemplate *template, Buffer *out) {
    AUTO(json_free) Json *config = NULL;
    tokenizer_config_read(model, &config, &(Error){{0}});
    JsonWriter info = {.text = *out};
    json_begin_object(&info, NULL);
    JSON_FOR_EACH (member, json_type(config) == JSON_OBJECT ? config : NULL) {
        if (str_is(json_key(member), "chat_template"))
            continue;
        const Json *spelling = json_get(member, "content"); // a token may be an object
        json_put_key(&info, json_key(member));
        json_put_value(&info, NULL, spelling ? spelling : member);
    }
    if (template)
        json_put_string(&info, "chat_template", chat_template_source(template));
    else
        json_put_null(&info, "chat_template");
    json_end(&info);
    *out = info.text;
}
