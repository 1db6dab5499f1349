// Cuts a template into lexemes. White-space control, comments and raw blocks end here.
#pragma once

#include "engine/text/jinja/value.h"

typedef enum {
    LEXEME_END,
    LEXEME_DATA,     // text outside tags
    LEXEME_CONSTANT, // a string or a number
    LEXEME_NAME,
    LEXEME_SYMBOL, // an operator or a bracket; also {{ }} {% %}, without their signs
} LexemeKind;

typedef struct {
    LexemeKind kind;
    int line;
    Str spelling;
    Value value; // of data and constants; a name's is that name as a string
} Lexeme;

// The last is LEXEME_END. They do not point into `source`.
const Lexeme *jinja_lex(Run *run, Str source);
