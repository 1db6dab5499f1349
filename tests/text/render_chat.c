// render_chat FOLDER REQUEST.json [TEMPLATE] prints the rendered prompt. The request holds the
// template's variables. A failure prints its message, and exits with 10 plus its Status.
#include <stdio.h>

#include "tests/text/json_variables.h"

static Status print_prompt(const ChatTemplate *template, const Json *request, Error *error) {
    if (!template)
        return FAIL(error, STATUS_NOT_FOUND, "the folder has no chat template");
    const JsonVariables variables = {
        .messages = json_get(request, "messages"),
        .tools = json_get(request, "tools"),
        .others = json_get(request, "template_kwargs"),
        .add_generation_prompt = json_is_true(json_get(request, "add_generation_prompt")),
    };
    RenderedChat rendered;
    TRY(render_json(template, variables, &rendered, error));
    fwrite(buffer_str(&rendered.text).data, 1, rendered.text.size, stdout);
    rendered_chat_free(&rendered);
    return STATUS_OK;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: render_chat FOLDER REQUEST.json [TEMPLATE]\n", stderr);
        return 2;
    }
    Error error;
    Json *request = NULL;
    ChatTemplate *template = NULL;
    Status status = json_parse_file(argv[2], &request, &error);
    if (status == STATUS_OK)
        status = chat_template_open(argv[1], argv[3], &template, &error);
    if (status == STATUS_OK)
        status = print_prompt(template, request, &error);
    if (status != STATUS_OK)
        fputs(error.message, stderr);
    chat_template_close(&template);
    json_free(&request);
    return status == STATUS_OK ? 0 : 10 + (int)status;
}
