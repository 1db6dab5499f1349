// The form that an answer must take.
#pragma once

#include "engine/base/json.h"

typedef enum {
    ANSWER_FREE,
    ANSWER_OBJECT, // any JSON object
    ANSWER_SCHEMA, // JSON that the schema `value` allows
    ANSWER_CHOICE, // one of the list of strings `value`
    ANSWER_REGEX,  // text that the string `value` matches as a whole
} AnswerKind;

typedef struct {
    AnswerKind kind;
    const Json *value;
    bool is_compact; // JSON has one space after each comma and colon, and no other
} AnswerForm;
