#include "cli/setup/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static arx_status cannot(const char *verb, const char *path, arx_error *error) {
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot %s %s: %m", verb, path);
}

setup_path setup_join(const char *folder, const char *name) {
  setup_path path = {""};
  arx_append(path.text, sizeof path.text, "%s/%s", strcmp(folder, "/") ? folder : "", name);
  return path;
}

static arx_status make_parents(const char *path, arx_error *error) {
  char folder[PATH_MAX];
  for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    if (mkdir(folder, 0755) && errno != EEXIST) return cannot("make", folder, error);
  }
  return ARX_OK;
}

arx_status setup_load(const char *path, setup_file *file, arx_error *error) {
  struct stat about;
  *file = (setup_file){0};
  if (lstat(path, &about)) return errno == ENOENT ? ARX_OK : cannot("read", path, error);
  if (!S_ISREG(about.st_mode))
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s is a link or no plain file; move it away", path);
  FILE *from = fopen(path, "re");
  if (!from) return cannot("read", path, error);
  *file = (setup_file){calloc(1, about.st_size + 1), about.st_size, about.st_mode & ALLPERMS};
  const bool whole = file->bytes && fread(file->bytes, 1, file->length, from) == file->length;
  const arx_status status = whole ? ARX_OK : cannot("read", path, error);
  fclose(from);
  return status;
}

arx_status setup_store(const char *path, const setup_file *file, arx_error *error) {
  if (!file->bytes) return unlink(path) && errno != ENOENT ? cannot("remove", path, error) : ARX_OK;
  if (make_parents(path, error)) return error->status;
  char draft[PATH_MAX + 8]; /* netplan and sysctl pass over a name that ends so */
  snprintf(draft, sizeof draft, "%s.XXXXXX", path);
  const int fd = mkostemp(draft, O_CLOEXEC);
  if (fd < 0) return cannot("write", path, error);
  errno = ENOSPC; /* what a short write means */
  const bool stored = write(fd, file->bytes, file->length) == (ssize_t)file->length &&
                      !fchmod(fd, file->mode) && !fsync(fd) && !rename(draft, path);
  const arx_status status = stored ? ARX_OK : cannot("write", path, error);
  close(fd);
  if (!stored) unlink(draft);
  return status;
}

arx_status setup_copy(const char *from, const char *to, arx_error *error) {
  setup_file file;
  const bool failed = setup_load(from, &file, error) || setup_store(to, &file, error);
  free(file.bytes);
  return failed ? error->status : ARX_OK;
}

int setup_last_number(const char *folder) {
  DIR *list = opendir(folder);
  long last = 0;
  for (const struct dirent *entry; list && (entry = readdir(list));) {
    char *end;
    const long number = strtol(entry->d_name, &end, 10);
    if (!*end && number > last && number < INT_MAX) last = number;
  }
  if (list) closedir(list);
  return (int)last;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
  (void)about, (void)kind, (void)place;
  return remove(path);
}

arx_status setup_remove_folder(const char *path, arx_error *error) {
  const bool failed = nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS) && errno != ENOENT;
  return failed ? cannot("remove", path, error) : ARX_OK;
}
