// Where a tuning profile is kept. The machine's serves every user, and the systemd units, which can
// see no home folder.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/runtime/tuning.h"

#define MACHINE_FOLDER "/etc/tessera"

static const char machine_path[] = MACHINE_FOLDER "/tuning.json";

static bool is_set(const char *variable) {
    return variable && *variable;
}

char *tuning_default_path(void) {
    const char *chosen = getenv("TESSERA_TUNING");
    const char *configs = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    if (is_set(chosen))
        return strcmp(chosen, "none") == 0 ? NULL : mem_format("%s", chosen);
    if (is_set(configs))
        return mem_format("%s/tessera/tuning.json", configs);
    if (geteuid() != 0 && is_set(home))
        return mem_format("%s/.config/tessera/tuning.json", home);
    return mem_format("%s", machine_path);
}

char *tuning_find(void) {
    char *own = tuning_default_path();
    if (!own || file_exists(own))
        return own;
    free(own);
    return file_exists(machine_path) ? mem_format("%s", machine_path) : NULL;
}

void tuning_warn_if_hidden(const char *path) {
    struct stat about;
    if (strcmp(path, machine_path) == 0 && stat(MACHINE_FOLDER, &about) == 0 &&
        !(about.st_mode & S_IXOTH))
        log_warning("the systemd units and other users cannot reach the profile; run `chmod "
                    "o+x " MACHINE_FOLDER "`");
}
