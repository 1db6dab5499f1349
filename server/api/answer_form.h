// A request's "response_format", vLLM's "structured_outputs", and its older "guided_" fields.
#pragma once

#include "server/api/fields.h"

// A dialect's own `format`, from its `field`, takes the place of response_format unless it is NULL.
// A bad field fails the call. The form lives as long as the call.
AnswerForm answer_form_read(Call *call, const Json *format, const char *field);
