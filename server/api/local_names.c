#include "server/api/local_names.h"

#include <limits.h>
#include <resolv.h>
#include <string.h>
#include <unistd.h>

static Str without_root(Str name) {
    return str_slice(name, 0, name.size - str_ends_with(name, STR(".")));
}

static void add(Buffer *list, const char *name) {
    buffer_append(list, without_root(str_from(name)));
    buffer_append_byte(list, '\0');
}

void local_names_init(LocalNames *local, const char *host) {
    // These are reserved, or in such wide private use that they are not given out.
    static const char *const private_domains[] = {
        "localhost", "local", "localdomain", "internal", "home.arpa", "home", "lan", "corp", NULL};
    *local = (LocalNames){0};
    for (const char *const *domain = private_domains; *domain; domain++)
        add(&local->domains, *domain);

    struct __res_state resolver = {0};
    if (res_ninit(&resolver) == 0) {
        for (char *const *domain = resolver.dnsrch; *domain; domain++)
            if (strchr(*domain, '.')) // a whole top-level domain is anyone's
                add(&local->domains, *domain);
        res_nclose(&resolver);
    }
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    add(&local->names, own);
    add(&local->names, host ? host : "");
}

void local_names_free(LocalNames *local) {
    buffer_free(&local->names);
    buffer_free(&local->domains);
}

static bool lists(const Buffer *list, Str name) {
    for (size_t at = 0; at < list->size; at += strlen(list->data + at) + 1)
        if (str_equal_but_for_case(str_from(list->data + at), name))
            return true;
    return false;
}

bool local_names_have(const LocalNames *local, Str name) {
    name = without_root(name);
    const bool is_address =
        str_starts_with(name, STR("[")) || strspn(name.data, "0123456789.") >= name.size;
    if (is_address || !memchr(name.data, '.', name.size) || lists(&local->names, name))
        return true;
    for (size_t dot = 0; dot < name.size; dot++)
        if (name.data[dot] == '.' && lists(&local->domains, str_rest(name, dot + 1)))
            return true;
    return false;
}
