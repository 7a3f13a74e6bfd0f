/* Reads the values for --data from a .safetensors or .npy file. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <sys/stat.h>

#include "bench/pattern.h"
#include "bench/plan.h"

enum { MAX_DATA_BYTES = 256 << 20, MAX_HEADER_BYTES = 100 << 20 };

typedef struct source {
  const char *path;
  FILE *file;
  uint64_t size;
  char other_type[16]; /* a type in the file other than plan.dtype, for the error message */
} source;

static _Noreturn void die_of_damage(const source *s) {
  if (ferror(s->file)) die("cannot read %s: %s", s->path, strerror(errno));
  die_of_usage("%s is cut short or damaged; save it again", s->path);
}

static void read_at(const source *s, uint64_t at, void *into, uint64_t bytes) {
  if (fseeko(s->file, (off_t)at, SEEK_SET) || fread(into, 1, bytes, s->file) != bytes) die_of_damage(s);
}

/* Appends the file's `bytes` at offset `at` to given.file_values, as far as there is room. */
static void take(const source *s, uint64_t at, uint64_t bytes) {
  const uint64_t room = (s->size < MAX_DATA_BYTES ? s->size : MAX_DATA_BYTES) - given.file_bytes;
  if (at > s->size || bytes > s->size - at || bytes % dtype_bytes(plan.dtype)) die_of_damage(s);
  if (bytes > room) bytes = room - room % dtype_bytes(plan.dtype);
  read_at(s, at, given.file_values + given.file_bytes, bytes);
  given.file_bytes += bytes;
}

static char *read_header(const source *s, uint64_t at, uint64_t bytes) {
  if (bytes > s->size) die_of_damage(s);
  if (bytes > MAX_HEADER_BYTES) die_of_usage("the header of %s is over 100 MiB; save fewer tensors", s->path);
  char *text = allocate(bytes + 1, 1);
  read_at(s, at, text, bytes);
  return text;
}

static uint64_t count_of_shape(const char *header) {
  static const char key[] = "'shape': (";
  const char *at = strstr(header, key);
  uint64_t count = at != NULL;
  char *end;
  for (at = at ? at + strlen(key) : ""; isdigit((unsigned char)*at); at = end + strspn(end, "L, "))
    count *= strtoull(at, &end, 10);
  return count;
}

/* NumPy has no bfloat16, so people save it as 16-bit integers, or through ml_dtypes as the raw type V2. */
static void take_npy(source *s, int version) {
  static const char *const types[] = {[ARX_BF16] = "<u2 <i2 <V2 |V2", [ARX_FP16] = "<f2", [ARX_FP32] = "<f4"};
  const uint64_t width = version == 1 ? 2 : 4;
  uint64_t length = 0;
  read_at(s, 8, &length, width);
  char *header = read_header(s, 8 + width, length);
  if (sscanf(header, "{'descr': '%15[^']", s->other_type) == 1 && strlen(s->other_type) == 3 &&
      strstr(types[plan.dtype], s->other_type)) {
    s->other_type[0] = '\0';
    take(s, 8 + width + length, count_of_shape(header) * dtype_bytes(plan.dtype));
  }
  free(header);
}

static void take_safetensors(source *s, uint64_t length) {
  static const char *const types[] = {[ARX_BF16] = "BF16", [ARX_FP16] = "F16", [ARX_FP32] = "F32"};
  char *header = read_header(s, 8, length);
  json_t *all = json_loadb(header, length, 0, NULL), *tensor;
  if (!all) die_of_damage(s);
  const char *name, *type;
  json_int_t start, end;
  json_object_foreach(all, name, tensor) {
    if (json_unpack(tensor, "{ss s[II]}", "dtype", &type, "data_offsets", &start, &end)) continue;
    if (start < 0) die_of_damage(s);
    if (!strcmp(type, types[plan.dtype]))
      take(s, 8 + length + (uint64_t)start, (uint64_t)end - (uint64_t)start);
    else
      snprintf(s->other_type, sizeof s->other_type, "%s", type);
  }
  json_decref(all);
  free(header);
}

void tensors_read(const char *path) {
  const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not block */
  source s = {path, fd < 0 ? NULL : fdopen(fd, "rb")};
  struct stat about;
  if (!s.file || fstat(fileno(s.file), &about))
    die_of_usage(
        "--data takes `cancelling`, `normal`, `noise`, `widened` or a file, and %s cannot be opened: %s",
        path, strerror(errno));
  s.size = (uint64_t)about.st_size;
  given.file_values = allocate(s.size < MAX_DATA_BYTES ? s.size : MAX_DATA_BYTES, 1);
  char start[9] = "";
  uint64_t length;
  if (S_ISREG(about.st_mode) && s.size >= sizeof start) read_at(&s, 0, start, sizeof start);
  memcpy(&length, start, sizeof length);
  if (!memcmp(start, "\x93NUMPY", 6))
    take_npy(&s, start[6]);
  else if (start[8] == '{' && length <= UINT32_MAX)
    take_safetensors(&s, length);
  else
    die_of_usage("%s is not a .safetensors or .npy file; save the tensors with safetensors.torch.save_file",
                 path);
  fclose(s.file);
  arx_clean_name(s.other_type, sizeof s.other_type);
  if (!given.file_bytes)
    die_of_usage("%s has no %s values%s%s; save them as bfloat16, half or float, and name that type with -d",
                 path, dtype_names[plan.dtype], s.other_type[0] ? ", but some of type " : "", s.other_type);
  for (size_t i = 0; i < given.file_bytes / dtype_bytes(plan.dtype); i++)
    if (!isfinite(decode((element)plan.dtype, load_element((element)plan.dtype, given.file_values, i))))
      die_of_usage("value %zu of %s is not finite, so sums of it cannot be checked; replace it", i, path);
}
