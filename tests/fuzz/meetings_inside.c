/* The supervisor's and the benchmark's ends of a meeting, which C++ cannot reach. */
#include <setjmp.h>

#include "bench/fatal.h"
#include "bench/team.h"
#include "cli/job/job.h"
#define job_say(...) arx_say(0, __VA_ARGS__) /* whose wrapper checks the text */
#include "cli/job/supervisor.c" /* NOLINT(bugprone-suspicious-include): its one way in starts a process */
#include "tests/fuzz/inside.h"

void fuzz_read_boxes(job_plan *plan) {
  supervisor k = {&(job_options){0}, plan, &plan->star, .command = INT_MAX /* which no process has */};
  for (int box = 0; box < plan->star.size; box++)
    if (plan->star.sockets[box] >= 0) read_box(&k, box);
}

static jmp_buf death;

static void survive(const char *message) {
  arx_say(0, "%s", message);
  longjmp(death, 1);
}

void fuzz_join_team(int rank, int world) {
  die_through(survive);
  if (!setjmp(death)) team_join(&(team){rank, world, 5}, 0);
}
