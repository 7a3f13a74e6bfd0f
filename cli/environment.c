#include "cli/environment.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"
#include "cli/commands.h"
#include "nccl/common.h"
#include "nccl/conf.h"
#include "nccl/release.h"
#include "tuner_plugin/policy.h"

#define NET_PLUGIN "libnccl-net-arx.so"
#define TUNER_PLUGIN "libnccl-tuner-arx.so"
#define INTERPOSER ARX_INTERPOSER_SONAME
#define PYTHON_FOLDER "arx/python" /* holds python/arx_serving */

enum { PATH_BYTES = PATH_MAX + 32, LONGEST_FOLDER = 200 /* NCCL cuts a plugin's path at 255 bytes */ };

typedef struct builder {
  char folder[PATH_MAX], path[PATH_BYTES];
  /* Whether libraries are named without their folder, which then goes on LD_LIBRARY_PATH. That is needed when
   * the folder's path is too long, or has a space or a comma. */
  bool by_name;
  bool nccl_sums; /* there is no interposer, so NCCL does the sums */
  arx_variables *variables;
  arx_error *error;
} builder;

/* vLLM's and SGLang's own bindings open NCCL at the path in these variables, so LD_PRELOAD misses them. */
static const char *const binding_variables[] = {"VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"};

/* Sets a variable, or unsets it if `value` is NULL, and adds its name to self->variables. */
static void put(builder *self, const char *name, const char *value) {
  if (value ? setenv(name, value, 1) : unsetenv(name))
    arx_fail(self->error, ARX_ERROR_SYSTEM, "cannot set %s: %s", name, strerror(errno));
  arx_variables *variables = self->variables;
  for (int i = 0; i < variables->count; i++)
    if (!strcmp(variables->names[i], name)) return;
  variables->names[variables->count++] = name;
}

bool arx_variable(const char *name, char value[ARX_SETTING_BYTES]) {
  const char *raw = getenv(name);
  arx_setting_trim(raw ? raw : "", value);
  return value[0];
}

static bool names_file(const char *path, const char *file) { return !strcmp(basename(path), file); }

/* The path of `file` in arx's library folder, or `file` itself if `by_name`. Valid until the next call. */
static const char *path_of(builder *self, const char *file, bool by_name) {
  snprintf(self->path, sizeof self->path, "%s/%s", self->folder, file);
  return by_name ? file : self->path;
}

/* Sets a variable, unless the user has set it. Either way, its name joins self->variables, so that `arx env`
 * prints it. */
static void put_default(builder *self, const char *name, const char *value) {
  char theirs[ARX_SETTING_BYTES];
  put(self, name, arx_variable(name, theirs) ? theirs : value);
}

static bool means_arx(const char *value, const char *file) {
  return !strcasecmp(value, "arx") || names_file(value, file);
}

/* Sets a variable, replacing the user's value. Logs a notice if that value did not mean arx. */
static void override(builder *self, const char *name, const char *value) {
  char theirs[ARX_SETTING_BYTES];
  if (arx_variable(name, theirs) && !means_arx(theirs, basename(value)))
    arx_log(ARX_LOG_NOTICE, "%s=%s would keep NCCL off arx, and is replaced by %s", name, theirs, value);
  put(self, name, value);
}

bool arx_names_other_tuner(char name[ARX_SETTING_BYTES]) {
  return arx_variable("NCCL_TUNER_PLUGIN", name) && !means_arx(name, TUNER_PLUGIN) &&
         strcasecmp(name, "none") != 0;
}

static void set_net_plugin(builder *self) {
  override(self, "NCCL_NET_PLUGIN", path_of(self, NET_PLUGIN, self->by_name));
  override(self, "NCCL_NET", "arx"); /* else NCCL silently uses another network if the plugin fails */
  /* Without this, NCCL unloads the plugin when its last communicator is destroyed. */
  override(self, "NCCL_NET_PLUGIN_REF_COUNT", "1");
}

static void set_tuner_plugin(builder *self) {
  char theirs[ARX_SETTING_BYTES];
  if (arx_names_other_tuner(theirs)) {
    arx_log(ARX_LOG_NOTICE, "NCCL_TUNER_PLUGIN=%s is kept, so arx's tuner is not in use", theirs);
    put(self, "NCCL_TUNER_PLUGIN", theirs);
  } else {
    override(self, "NCCL_TUNER_PLUGIN", path_of(self, TUNER_PLUGIN, self->by_name));
  }
}

/* Sets `name` to `number` unless the user has set it, and returns the number then in force. NCCL ignores a
 * value that is not a number, so for such a value this returns ARX_MAX_CHANNELS, meaning no limit. */
static long put_default_number(builder *self, const char *name, long number) {
  char text[32], *end;
  snprintf(text, sizeof text, "%ld", number);
  put_default(self, name, text);
  const char *value = getenv(name);
  if (!value) return number;
  number = strtol(value, &end, 0);
  return end == value ? ARX_MAX_CHANNELS : number;
}

/* Limits a communicator to the channels that the tuner asks for. More would only waste memory: NCCL pins 9
 * MiB for each channel, peer and direction, and arx already stripes a single channel over every lane. */
static void fit_channels(builder *self, const arx_policy *policy) {
  const bool invariant = policy->mode == ARX_TUNER_INVARIANT;
  const int table = arx_table_most_channels(&policy->table);
  const int wanted = table > policy->channels ? table : policy->channels;
  const long max = put_default_number(self, "NCCL_MAX_NCHANNELS", invariant ? 1 : wanted);
  if (invariant && max != 1)
    arx_log(ARX_LOG_NOTICE,
            "NCCL_MAX_NCHANNELS=%s is kept, so NCCL's grouped sums may depend on the batch; set it to 1",
            getenv("NCCL_MAX_NCHANNELS"));
  if (max < table)
    arx_log(ARX_LOG_NOTICE, "ARX_TUNER_TABLE asks for %d channels and gets %ld, because of %s", table, max,
            invariant ? "the invariant mode" : "NCCL_MAX_NCHANNELS; unset that");
  const char *min = getenv("NCCL_MIN_NCHANNELS");
  if (invariant && min && strtol(min, NULL, 0) > 1)
    arx_log(ARX_LOG_NOTICE,
            "NCCL_MIN_NCHANNELS=%s is kept, so NCCL's grouped sums may depend on the batch; unset it", min);
  /* NCCL may choose fewer channels by itself, so set a minimum too. Do not exceed the maximum, since NCCL
   * lets the minimum overrule the maximum. */
  int needed = table;
  if (!table && self->nccl_sums && policy->mode == ARX_TUNER_REPEATABLE) needed = policy->channels;
  if (needed && !invariant) put_default_number(self, "NCCL_MIN_NCHANNELS", max < needed ? max : needed);
}

/* Makes ARX_TUNER_TABLE absolute, since workers may start in another folder. */
static void make_table_path_absolute(builder *self) {
  char where[ARX_SETTING_BYTES], folder[PATH_MAX], whole[ARX_SETTING_BYTES];
  if (!arx_setting_text(ARX_SET_TUNER_TABLE, where) || where[0] == '/') return;
  if (getcwd(folder, sizeof folder) &&
      snprintf(whole, sizeof whole, "%s/%s", folder, where) < (int)sizeof whole)
    put(self, "ARX_TUNER_TABLE", whole);
  else
    arx_log(ARX_LOG_WARN, "ARX_TUNER_TABLE stays relative; give an absolute path of under %d bytes",
            ARX_SETTING_BYTES);
}

/* Sets the channel limits that the tuner's settings and table need. The table may exist only where the
 * workers run, so failing to read it here is only a warning. */
static void follow_tuner(builder *self) {
  static arx_policy policy; /* too large for the stack */
  char other[ARX_SETTING_BYTES];
  arx_error cause;
  if (arx_policy_read_settings(&policy, self->error)) return;
  bool reads_table = !arx_names_other_tuner(other);
  if (reads_table && arx_policy_read(&policy, &cause)) {
    policy.table.count = 0;
    arx_log(
        ARX_LOG_WARN,
        "%s. NCCL will not start unless its process can read the table, and you must set NCCL_MAX_NCHANNELS "
        "to the table's largest channel count",
        cause.text);
  } else if (reads_table) {
    make_table_path_absolute(self);
  }
  fit_channels(self, &policy);
}

/* Whether a value of NCCL_PROTO enables LL128. The value has lists with semicolons between them. A list that
 * starts with ^ enables every protocol that it does not name. */
static bool enables_ll128(const char *protocols) {
  char lists[ARX_SETTING_BYTES], *rest = NULL;
  snprintf(lists, sizeof lists, "%s", protocols);
  for (char *list = strtok_r(lists, ";", &rest); list; list = strtok_r(NULL, ";", &rest))
    if (!strchr(list, '^') != !strcasestr(list, "LL128")) return true;
  return false;
}

static void rule_out_ll128(builder *self) {
  char theirs[ARX_SETTING_BYTES];
  if (arx_rule_out_ll128(self->error)) return;
  put_default(self, ARX_LL128_VARIABLE, "0");
  if (arx_variable("NCCL_PROTO", theirs) && enables_ll128(theirs))
    arx_log(ARX_LOG_NOTICE,
            "NCCL_PROTO=%s is kept, and allows LL128, which is not safe on aarch64; leave LL128 out", theirs);
  if (arx_variable(ARX_LL128_VARIABLE, theirs) && strtoll(theirs, NULL, 0))
    arx_log(ARX_LOG_NOTICE,
            ARX_LL128_VARIABLE "=%s is kept, and allows LL128, which is not safe on aarch64; unset it",
            theirs);
}

/* Adds the user's own arx settings to the variables that `arx env` prints. The processes started with that
 * output need the settings too, since the other variables were derived from them. */
static void pass_on_settings(builder *self) {
  static const char *const names[] = {"ARX_STRICT", "ARX_TUNER_MODE", "ARX_TUNER_CHANNELS",
                                      "ARX_TUNER_TABLE"};
  char theirs[ARX_SETTING_BYTES];
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (arx_variable(names[i], theirs)) put(self, names[i], theirs);
}

/* Puts `ours` into the list in the variable `name`. In LD_LIBRARY_PATH it goes first. In LD_PRELOAD it
 * replaces any other copy of that library. There it goes just before NCCL, or last if NCCL is not listed,
 * so that sanitizers and profilers stay in front. With `ours` NULL, only removes the interposer from
 * LD_PRELOAD. */
static void edit_list(builder *self, const char *name, const char *ours) {
  const bool preloads = !strcmp(name, "LD_PRELOAD");
  const char *old = getenv(name);
  if (!old) old = "";
  size_t capacity = strlen(old) + PATH_BYTES + 2;
  char *rest = strdupa(old), list[capacity]; /* fits the stack: a variable is at most 32 pages */
  bool placed = !ours;
  list[0] = '\0';
  for (const char *entry; (entry = strsep(&rest, preloads ? ": " : ":"));) {
    if (!entry[0] ||
        (preloads ? names_file(entry, ours ? basename(ours) : INTERPOSER) : !strcmp(entry, ours)))
      continue;
    if (!placed && (!preloads || !strncmp(basename(entry), "libnccl", strlen("libnccl")))) {
      arx_append(list, capacity, ":%s", ours);
      placed = true;
    }
    arx_append(list, capacity, ":%s", entry);
  }
  if (!placed) arx_append(list, capacity, ":%s", ours);
  put(self, name, list[0] ? list + 1 : NULL);
}

static void add_interposer(builder *self) {
  char theirs[ARX_SETTING_BYTES];
  /* The default is long because NCCL itself never times out, and programs may wait in a barrier while one
   * rank saves a checkpoint or downloads. */
  put_default(self, "ARX_SPIN_TIMEOUT_S", "1800");
  edit_list(self, "LD_PRELOAD", path_of(self, INTERPOSER, self->by_name));
  for (size_t i = 0; i < sizeof binding_variables / sizeof *binding_variables; i++) {
    const char *name = binding_variables[i];
    if (arx_variable(name, theirs) && !names_file(theirs, INTERPOSER)) {
      put_default(self, "ARX_NCCL_LIBRARY", theirs);
      arx_log(ARX_LOG_NOTICE, "%s now names the interposer, and the NCCL behind it is %s", name,
              getenv("ARX_NCCL_LIBRARY"));
    }
    put(self, name, path_of(self, INTERPOSER, false));
  }
}

/* For --plugins-only: takes out the interposer that an enclosing `arx run` has put in. */
static void remove_interposer(builder *self) {
  char theirs[ARX_SETTING_BYTES], nccl[ARX_SETTING_BYTES];
  const char *preloads = getenv("LD_PRELOAD");
  if (arx_is_on(ARX_SET_STRICT))
    arx_log(ARX_LOG_WARN,
            "ARX_STRICT is set, but under --plugins-only NCCL does every sum, and none follows the sum rule");
  if (preloads && strstr(preloads, INTERPOSER)) edit_list(self, "LD_PRELOAD", NULL);
  bool has_nccl = arx_setting_text(ARX_SET_NCCL_LIBRARY, nccl);
  for (size_t i = 0; i < sizeof binding_variables / sizeof *binding_variables; i++)
    if (arx_variable(binding_variables[i], theirs) && names_file(theirs, INTERPOSER))
      put(self, binding_variables[i], has_nccl ? nccl : NULL);
}

arx_status arx_stop_preloading(arx_error *error) {
  arx_variables changed = {.count = 0};
  builder self = {.variables = &changed, .error = error};
  error->status = ARX_OK;
  edit_list(&self, "LD_PRELOAD", NULL);
  return error->status;
}

static arx_status require(builder *self, const char *file) {
  const char *path = path_of(self, file, false);
  if (!access(path, R_OK)) return ARX_OK;
  return arx_fail(self->error, ARX_ERROR_SYSTEM, "cannot read %s (%s); install arx again", path,
                  strerror(errno));
}

static arx_status find_libraries(builder *self, const arx_launch_options *options) {
  if (options->library_folder) {
    if (options->library_folder[0] != '/' || strlen(options->library_folder) >= sizeof self->folder)
      return arx_fail(self->error, ARX_ERROR_USAGE, "--lib-dir must be an absolute path");
    arx_append(self->folder, sizeof self->folder, "%s", options->library_folder);
  } else if (arx_beside_program(ARX_BIN_TO_LIB, self->folder, self->error) || require(self, NET_PLUGIN) ||
             require(self, TUNER_PLUGIN) || (!options->plugins_only && require(self, INTERPOSER))) {
    return self->error->status;
  }
  self->by_name = strpbrk(self->folder, " ,") || strlen(self->folder) > LONGEST_FOLDER;
  if (strchr(self->folder, ':') || (self->by_name && strchr(self->folder, ';')))
    return arx_fail(self->error, ARX_ERROR_USAGE,
                    "the loader cannot be given the folder %s; move arx to a path with no ':' or ';'",
                    self->folder);
  return ARX_OK;
}

arx_status arx_preload(const char *file, arx_error *error) {
  arx_variables changed = {.count = 0};
  builder self = {.variables = &changed, .error = error};
  error->status = ARX_OK;
  if (!find_libraries(&self, &(arx_launch_options){.plugins_only = true}) && !require(&self, file))
    edit_list(&self, "LD_PRELOAD", path_of(&self, file, self.by_name));
  return error->status;
}

bool arx_is_on(arx_setting flag) {
  long value = 0;
  return !arx_setting_number(flag, &value, &(arx_error){0}) && value;
}

/* Appends `ours` to the list in the variable `name`, unless it is there. The user's entries stay as they are.
 */
static void append_entry(builder *self, const char *name, const char *separator, const char *ours) {
  const char *old = getenv(name);
  if (!old) old = "";
  char *rest = strdupa(old), list[strlen(old) + strlen(ours) + 2];
  bool is_there = false;
  for (const char *entry; (entry = strsep(&rest, separator));) is_there |= !strcmp(entry, ours);
  snprintf(list, sizeof list, "%s%s%s", old, is_there || !old[0] ? "" : separator, is_there ? "" : ours);
  put(self, name, list);
}

/* The variables of --deterministic and --overlap. job/serving.c adds their flags. */
static void set_serving(builder *self) {
  char theirs[ARX_SETTING_BYTES];
  const bool deterministic = arx_is_on(ARX_SET_DETERMINISTIC), overlap = arx_is_on(ARX_SET_OVERLAP);
  if (deterministic || overlap) append_entry(self, "PYTHONPATH", ":", path_of(self, PYTHON_FOLDER, false));
  if (overlap) put(self, "ARX_OVERLAP", "1");
  if (overlap && arx_variable("SGLANG_PLUGINS", theirs)) append_entry(self, "SGLANG_PLUGINS", ",", "arx");
  static const char *const needed[] = {"ARX_DETERMINISTIC", "ARX_STRICT", "VLLM_BATCH_INVARIANT",
                                       "TORCHINDUCTOR_DETERMINISTIC"};
  for (size_t i = 0; deterministic && i < sizeof needed / sizeof *needed; i++) {
    if (arx_variable(needed[i], theirs) && !strcmp(theirs, "0"))
      arx_log(ARX_LOG_NOTICE, "%s=0 is replaced by 1, for --deterministic", needed[i]);
    put(self, needed[i], "1");
  }
}

arx_status arx_restore_serving(arx_error *error) {
  arx_variables changed = {.count = 0};
  builder self = {.variables = &changed, .error = error};
  error->status = ARX_OK;
  if (!find_libraries(&self, &(arx_launch_options){.plugins_only = true})) set_serving(&self);
  return error->status;
}

/* Copies one variable from nccl.conf into the environment, if arx depends on it. A value in the environment
 * is kept. NCCL prefers the environment to that file, so without this copy arx's defaults would silently
 * overrule the user's values. */
static void take_from_file(void *options, const char *name, const char *value, const char *path) {
  static const char *const decided_by_arx[] = {
      "NCCL_NET",          "NCCL_NET_PLUGIN",    "NCCL_NET_PLUGIN_REF_COUNT",
      "NCCL_TUNER_PLUGIN", "NCCL_MAX_NCHANNELS", "NCCL_MIN_NCHANNELS",
      "NCCL_PROTO",        ARX_LL128_VARIABLE};
  (void)path;
  bool is_needed = !strncmp(name, "ARX_", strlen("ARX_"));
  for (size_t i = 0; i < sizeof decided_by_arx / sizeof *decided_by_arx; i++)
    is_needed |= !strcmp(name, decided_by_arx[i]);
  if (((const arx_launch_options *)options)->finds_boxes)
    for (int id = 0; id < ARX_SETTING_COUNT; id++) is_needed |= !strcmp(name, arx_setting_describe(id)->name);
  if (is_needed) setenv(name, value, 0);
}

arx_status arx_set_environment(const arx_launch_options *options, arx_variables *variables,
                               arx_error *error) {
  builder self = {.nccl_sums = options->plugins_only, .variables = variables, .error = error};
  variables->count = 0;
  error->status = ARX_OK;
  char user_file[PATH_MAX];
  arx_read_nccl_conf(user_file, take_from_file, (void *)options);
  if (options->strict) put(&self, "ARX_STRICT", "1");
  if (options->deterministic) put(&self, "ARX_DETERMINISTIC", "1");
  if (options->overlap) put(&self, "ARX_OVERLAP", "1");
  if (options->tuner_mode) put(&self, "ARX_TUNER_MODE", options->tuner_mode);
  if (arx_settings_check(error) || find_libraries(&self, options)) return error->status;
  if (self.by_name) edit_list(&self, "LD_LIBRARY_PATH", self.folder);
  pass_on_settings(&self);
  set_net_plugin(&self);
  if (!options->own_tuner) {
    set_tuner_plugin(&self);
    follow_tuner(&self);
  }
  rule_out_ll128(&self);
  if (options->plugins_only) {
    remove_interposer(&self);
  } else {
    add_interposer(&self);
    set_serving(&self);
  }
  return error->status;
}
