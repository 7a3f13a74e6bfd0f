#include "cli/doctor/notices.h"

#include <pthread.h>
#include <string.h>

#include "base/event.h"
#include "cli/doctor/findings.h"

enum { MOST_NOTICES = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static arx_event_text notices[MOST_NOTICES];
static size_t count;

static bool is_about_nccl_setting(arx_event_kind kind) {
  return kind == ARX_EVENT_NCCL_SETTING_REFUSED || kind == ARX_EVENT_ODD_NCCL_VALUE ||
         kind == ARX_EVENT_NCCL_VALUE_CUT || kind == ARX_EVENT_NCCL_TIME_LIMIT ||
         kind == ARX_EVENT_NO_SUCH_ADDRESS;
}

static void take_event(const arx_event *event) {
  const arx_event_text text = arx_event_describe(event);
  arx_log(text.level, "%s", text.words);
  if (!is_about_nccl_setting(event->kind)) return;
  pthread_mutex_lock(&lock);
  size_t i = 0;
  while (i < count && strcmp(notices[i].words, text.words) != 0) i++;
  if (i == count && count < MOST_NOTICES) notices[count++] = text;
  pthread_mutex_unlock(&lock);
}

/* The report says more than these lines, and has the warnings from their events. */
static bool hide_line(arx_log_level level, const char *line) {
  (void)line;
  return level == ARX_LOG_WARN || level == ARX_LOG_NOTICE;
}

void doctor_notices_listen(void) {
  arx_log_set_sink(hide_line);
  arx_event_set_handler(take_event);
}

void doctor_check_notices(doctor_report *report) {
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < count; i++) {
    doctor_finding *f = doctor_find(report, DOCTOR_NOTE, "nccl-setting", "%s", notices[i].words);
    DOCTOR_FIX(f, "if that is not what you meant, correct the setting or unset it");
  }
  pthread_mutex_unlock(&lock);
}
