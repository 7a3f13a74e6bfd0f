/* Judges the steps. A step is "done" only if it ran to its end on every box, and found no wrong value. Any
 * other state comes with a finding that is worse than a note. docs/report.md lists the codes. */
#include <string.h>

#include "cli/bug_report/bug_report.h"

typedef struct judge {
  const bug_report_options *options;
  json_t *steps, *step; /* all steps, and the one being judged */
  const char *name;     /* that step's */
  arx_findings found;
} judge;

static bool says(const json_t *object, const char *path, const char *text) {
  return !strcmp(arx_field_text(object, path), text);
}

/* The first state stays, unless the step then fails. */
static void set_state(json_t *step, const char *state, const char *why) {
  if (says(step, "state", "failed") || (arx_field(step, "state") && strcmp(state, "failed") != 0)) return;
  arx_json_set(step, "state", json_string(state));
  arx_json_set(step, "why", arx_json_text(why));
}

/* Records that the step fell short, with the advice to run its command by hand. */
static void fall_short(judge *j, arx_severity severity, const char *code, arx_line why) {
  set_state(j->step, severity == ARX_UNUSABLE ? "failed" : "unfinished", why.text);
  arx_find(&j->found, severity, code, "%s: %s", j->name, why.text);
  arx_fix(&j->found,
          "fix the other findings first. If this one stays, send this report to arx's authors. For the logs, "
          "run on every box: arx run --boxes %d -- %s",
          j->options->boxes, arx_field_text(j->step, "command"));
}

/* ---- The doctor ---- */

static bool has_finding(const json_t *box, const json_t *wanted) {
  bool has = false;
  ARX_EACH(finding, box, "result.findings") has |= json_equal(finding, wanted);
  return has;
}

/* `arx run --boxes` chooses the interface of NCCL's bootstrap. A doctor that ran without it has judged NCCL's
 * own choice, which no job gets. */
static bool is_false_alarm(const json_t *box, const json_t *finding) {
  return (says(finding, "code", "bootstrap-unreachable") || says(finding, "code", "bootstrap-on-cable")) &&
         says(box, "result.settings.NCCL_SOCKET_IFNAME.origin", "default");
}

static arx_severity severity_of(const json_t *finding) {
  if (says(finding, "code", "not-measured")) return ARX_DEGRADED; /* the report is meant to test every lane */
  if (says(finding, "severity", arx_verdict_names[ARX_DEGRADED])) return ARX_DEGRADED;
  return says(finding, "severity", "note") ? ARX_NOTE : ARX_UNUSABLE;
}

/* Takes over a doctor's finding, once for all the boxes that have it. */
static void adopt(judge *j, const json_t *finding, size_t from) {
  json_t *names = json_array();
  bool is_new = true;
  ARX_EACH(box, j->step, "boxes") {
    if (!has_finding(box, finding)) continue;
    is_new &= box_index >= from;
    json_array_append(names, arx_field(box, "box"));
  }
  if (is_new) {
    arx_find(&j->found, severity_of(finding), arx_field_text(finding, "code"), "%s: %s",
             arx_fill(names, "{}").text, arx_field_text(finding, "problem"));
    arx_fix(&j->found, "%s", arx_field_text(finding, "fix"));
  }
  json_decref(names);
}

/* ---- The benchmark ---- */

static bool lacks_nccl(const json_t *steps) {
  bool lacks = false;
  ARX_EACH(box, steps, "doctor.boxes") lacks |= arx_field(box, "result") && !arx_field(box, "result.nccl");
  return lacks;
}

/* NCCL's own transport needs a cable between every two boxes. Even on a ring of three it often fails, since
 * it does not pick its port by the peer. */
static bool has_no_switch(const json_t *steps) {
  const json_t *shape = arx_field(steps, "doctor.boxes.0.result.shape");
  return shape && !says(shape, "", "pair") && !says(shape, "", "switch");
}

static void judge_backend(judge *j, const char *name, const json_t *run) {
  const bool is_stock = !strcmp(name, "nccl");
  const arx_line why =
      arx_format("the back end %s %s: %s", name, says(run, "state", "skipped") ? "was left out" : "failed",
                 arx_field_text(run, "message"));
  if (arx_field_number(run, "wrong"))
    fall_short(j, ARX_UNUSABLE, "wrong-values",
               arx_format("the back end %s gave %.0f wrong values", name, arx_field_number(run, "wrong")));
  if (says(run, "state", "done")) return;
  if (is_stock && has_no_switch(j->steps)) {
    arx_find(&j->found, ARX_NOTE, "no-stock-nccl", "arx was not compared with NCCL's own transport: %s",
             says(run, "state", "skipped") ? "it cannot start where some boxes share no cable" : why.text);
    arx_fix(&j->found, "none is needed: without a switch, NCCL runs on arx's net plugin");
  } else if (is_stock || (strcmp(name, "arx") != 0 && lacks_nccl(j->steps))) {
    fall_short(j, ARX_DEGRADED, "unchecked", why);
  } else {
    fall_short(j, ARX_UNUSABLE, "step-failed", why);
  }
}

/* Returns whether a back end accounts for the benchmark's exit status of 1. */
static bool judge_backends(judge *j) {
  const char *name;
  json_t *runs = arx_field(j->step, "boxes.0.result.worlds.0.backends"), *run;
  bool any_failed = false;
  json_object_foreach(runs, name, run) {
    judge_backend(j, name, run);
    any_failed |= says(run, "state", "failed") || arx_field_number(run, "wrong");
  }
  return any_failed;
}

/* ---- Any step ---- */

/* Reports a box whose command did not end as it should. One that ran out of time comes first, since it makes
 * the others fail. */
static void judge_endings(judge *j, bug_report_step id, bool expects_failure) {
  const json_t *late = NULL, *failed = NULL;
  ARX_EACH(box, j->step, "boxes") {
    const bool lacks_result = !arx_field(box, "result") && (id == BUG_REPORT_DOCTOR || !box_index);
    const bool has_failed = id != BUG_REPORT_DOCTOR && arx_field_number(box, "status") > expects_failure;
    if (!late && !arx_field(box, "status")) late = box;
    if (!failed && (lacks_result || has_failed)) failed = box;
  }
  if (late)
    fall_short(j, ARX_DEGRADED, "unchecked", arx_fill(late, "on {box}, {error}"));
  else if (failed)
    fall_short(j, ARX_UNUSABLE, "step-failed",
               arx_fill(failed, arx_field(failed, "error") ? "on {box}, {error}" : "{box} left no results"));
}

/* Reports that the run ended before the current step did. */
static void judge_early_end(judge *j, bug_report_step id, const json_t *launcher) {
  const char *why = arx_field(launcher, "error") ? arx_field_text(launcher, "error") : "it left no results";
  if (id == BUG_REPORT_MEETING && !bug_report_signal) {
    set_state(j->step, "failed", "the boxes did not meet");
    arx_find(&j->found, ARX_UNUSABLE, "not-started", "the boxes did not meet: %s", why);
    arx_fix(&j->found, "start `arx report --boxes %d` on every box within %d s; --time-limit allows longer",
            j->options->boxes, bug_report_stretch(j->options, BUG_REPORT_MEETING_S));
  } else {
    set_state(j->step, "unfinished", why);
    arx_find(&j->found, ARX_DEGRADED, "unchecked", "nothing was checked from the step %s on: %s", j->name,
             why);
    arx_fix(&j->found, "run `arx report` again, and let it finish on every box; --time-limit allows longer");
  }
}

arx_findings bug_report_judge(const bug_report_options *options, json_t *steps, const json_t *launcher) {
  judge j = {options, steps};
  bool has_ended = false;
  for (bug_report_step id = 0; id < BUG_REPORT_STEPS; id++) {
    j.name = bug_report_step_names[id];
    j.step = json_pack("{sn sn sn s[]}", "state", "why", "command", "boxes");
    json_object_update(j.step, json_object_get(steps, j.name));
    json_object_del(steps, j.name); /* so that the steps end up in their order */
    arx_json_set(steps, j.name, j.step);
    const bool was_skipped = arx_field(j.step, "state");
    const size_t outcomes = json_array_size(arx_field(j.step, "boxes"));
    ARX_EACH(box, j.step, "boxes") {
      ARX_EACH(finding, box, "result.findings") {
        if (!is_false_alarm(box, finding)) adopt(&j, finding, box_index);
      }
    }
    const bool a_backend_failed = judge_backends(&j);
    if (was_skipped) {
      arx_find(&j.found, ARX_DEGRADED, "unchecked", "%s was skipped: %s", j.name,
               arx_field_text(j.step, "why"));
      arx_fix(&j.found, "give every box a GPU that answers, and a build of arx with CUDA, such as the wheel");
    } else if (has_ended) {
      set_state(j.step, outcomes ? "unfinished" : "skipped",
                outcomes ? "only this box's outcome is here" : "an earlier step did not finish");
    } else if ((has_ended = outcomes != (size_t)options->boxes)) {
      judge_early_end(&j, id, launcher);
    } else {
      judge_endings(&j, id, a_backend_failed);
    }
    set_state(j.step, "done", NULL);
  }
  return j.found;
}
