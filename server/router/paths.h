// The paths of routes: what a request's matches, and why it may match none.
#pragma once

#include "server/api/call.h"

// A pattern may hold one parameter, written as in Starlette: {name} stands for a segment, and
// {name:path} for one or more. `parameter` gets that part of the path, or else is emptied.
bool path_matches(const char *pattern, const char *path, Str *parameter);

// Why a route that other servers have is missing here; or NULL, if the path is none of those.
const char *path_explain_absence(const char *path);

// Fails the call with a 404 that names the likeliest cause. `path` is without the --root-path.
Status path_refuse(Call *call, const char *path, const char *const *patterns, size_t count);
