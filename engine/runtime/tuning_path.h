// Where a tuning profile is kept. The machine's serves every user, and the systemd units, which can
// see no home folder.
#pragma once

// Where `tessera tune` saves by default, or NULL if there is no such place. The caller frees it.
char *tuning_default_path(void);

// The profile that applies when none is named, or NULL. The caller frees it.
char *tuning_find(void);

// Warns if `path` is the machine's profile, and its folder is closed to other users.
void tuning_warn_if_hidden(const char *path);
