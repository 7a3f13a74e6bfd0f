/* The tuner plugin's entry points. They give NCCL the choices that the policy (policy.h) makes.
 *
 * NCCL calls dlclose after its last communicator, and dlopen again for the next. This library stays loaded
 * all the same, so a message that is logged once per process is not repeated. Settings are read again for
 * each communicator. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "nccl/tuner_abi.h"
#include "tuner_plugin/events.def"
#include "tuner_plugin/policy.h"

typedef struct tuner {
  size_t ranks, nodes;
  bool has_one_channel;
  arx_policy policy;
} tuner;

/* Changes `choice` to the nearest algorithm and protocol that NCCL allows, or returns false if there is none.
 * The candidates are tried in a fixed order, since NCCL's costs may differ between ranks. */
static bool nearest_allowed(const arx_tuner_call *call, arx_choice *choice) {
  const int algorithms[] = {choice->algorithm, ARX_RING, ARX_TREE, ARX_PAT};
  const int protocols[] = {choice->protocol, ARX_SIMPLE, ARX_LL128, ARX_LL};
  for (size_t a = 0; a < sizeof algorithms / sizeof *algorithms; a++)
    for (size_t p = 0; p < sizeof protocols / sizeof *protocols; p++)
      if (arx_tuner_call_allows(call, algorithms[a], protocols[p])) {
        choice->algorithm = algorithms[a];
        choice->protocol = protocols[p];
        return true;
      }
  return false;
}

/* Makes `choice` the only entry with a cost of 0, since NCCL takes the first of several equal costs. */
static void make_cheapest(const arx_tuner_call *call, arx_choice choice) {
  for (int i = 0; i < call->algorithms * call->protocols; i++)
    if (call->costs[i] == 0) call->costs[i] = 1;
  call->costs[choice.algorithm * call->protocols + choice.protocol] = 0;
}

static void warn_of_substitute(int collective, arx_choice wanted, arx_choice used, bool loses_invariance) {
  static atomic_flag warned[2] = {ATOMIC_FLAG_INIT, ATOMIC_FLAG_INIT};
  if (atomic_flag_test_and_set(&warned[loses_invariance])) return;
  char wanted_text[ARX_CHOICE_BYTES], used_text[ARX_CHOICE_BYTES];
  const char *effect =
      used.algorithm == ARX_AUTO ? "Results may differ from run to run" : "Results still repeat";
  arx_emit(ARX_EVENT(TUNER_SUBSTITUTES, .collective = arx_name_of(arx_collective_names, collective),
                     .wanted = arx_choice_text(wanted, wanted_text),
                     .used = used.algorithm == ARX_AUTO ? "NCCL's choice" : arx_choice_text(used, used_text),
                     .effect = loses_invariance ? "Results now depend on the batch size" : effect));
}

static nccl_result choose(void *context, int collective, size_t bytes, int pipelined, float *costs,
                          int algorithms, int protocols, int registered, int *channels) {
  const tuner *self = context;
  if (!self) return NCCL_SUCCESS;
  const arx_tuner_call call = {collective, self->ranks, self->nodes, bytes,    pipelined,
                               registered, costs,       algorithms,  protocols};
  arx_choice wanted;
  if (!arx_policy_choose(&self->policy, &call, &wanted)) return NCCL_SUCCESS;
  arx_choice used = wanted;
  if (nearest_allowed(&call, &used)) {
    make_cheapest(&call, used);
    *channels = used.channels;
  } else {
    used = (arx_choice){ARX_AUTO, ARX_AUTO, 0};
  }
  /* With two ranks there is a single addition, so every algorithm gives the same bits. */
  bool order_matters =
      self->policy.mode == ARX_TUNER_INVARIANT && collective == ARX_ALL_REDUCE && self->ranks > 2;
  if (!arx_same_choice(wanted, used))
    warn_of_substitute(collective, wanted, used, order_matters && used.algorithm != ARX_TREE);
  /* NCCL gives each call of a group its own channels, and the second half of the channels uses NCCL's other
   * tree, which sums in another order. So with more than one channel, a result depends on the call's place in
   * its group. */
  static atomic_flag warned = ATOMIC_FLAG_INIT;
  if (order_matters && pipelined > 1 && !self->has_one_channel && !atomic_flag_test_and_set(&warned))
    arx_emit(ARX_EVENT(TUNER_GROUP_NOT_INVARIANT, .calls = pipelined));
  return NCCL_SUCCESS;
}

static bool nccl_has_one_channel(void) {
  const char *most = getenv("NCCL_MAX_NCHANNELS"), *least = getenv("NCCL_MIN_NCHANNELS");
  return most && strtol(most, NULL, 0) == 1 && (!least || strtol(least, NULL, 0) <= 1);
}

static void announce(const tuner *self) {
  static atomic_flag announced = ATOMIC_FLAG_INIT, warned = ATOMIC_FLAG_INIT;
  char text[ARX_POLICY_BYTES];
  arx_policy_text(&self->policy, text);
  arx_emit(ARX_EVENT(TUNER_ACTIVE, .policy = text, .again = atomic_flag_test_and_set(&announced)));
  if (self->policy.mode == ARX_TUNER_INVARIANT &&
      arx_table_has_rules_for(&self->policy.table, ARX_ALL_REDUCE, self->ranks) &&
      !atomic_flag_test_and_set(&warned))
    arx_emit(ARX_EVENT(TUNER_MODE_OVERRIDES_TABLE, .ranks = self->ranks));
}

static nccl_result init(size_t ranks, size_t nodes, nccl_logger logger, void **context) {
  *context = NULL;
  arx_log_to_nccl(logger);
  arx_error error;
  /* This check runs only for its warnings. If a fabric setting is invalid, the fabric refuses it. */
  (void)arx_settings_check(&error);
  tuner *self = malloc(sizeof *self);
  if (!self) arx_fail(&error, ARX_ERROR_SYSTEM, "out of memory for the tuner");
  if (!self || arx_policy_read(&self->policy, &error)) {
    free(self);
    arx_emit(ARX_EVENT(FAILED, .error = &error));
    return arx_to_nccl_result(error.status);
  }
  self->ranks = ranks;
  self->nodes = nodes;
  self->has_one_channel = nccl_has_one_channel();
  announce(self);
  *context = self;
  return NCCL_SUCCESS;
}

static nccl_result finalize(void *context) {
  free(context);
  return NCCL_SUCCESS;
}

static nccl_result init_v5(void **context, uint64_t comm_id, size_t ranks, size_t nodes, nccl_logger logger,
                           void *nvlink_domains, void *constants) {
  (void)comm_id, (void)nvlink_domains, (void)constants;
  return init(ranks, nodes, logger, context);
}

static nccl_result choose_v3(void *context, int collective, size_t bytes, int pipelined, float *costs,
                             int algorithms, int protocols, int *channels) {
  return choose(context, collective, bytes, pipelined, costs, algorithms, protocols, 0, channels);
}

const nccl_tuner_v3 ncclTunerPlugin_v3 = {"arx", init, choose_v3, finalize};
const nccl_tuner_v4 ncclTunerPlugin_v4 = {"arx", init, choose, finalize};
const nccl_tuner_v5 ncclTunerPlugin_v5 = {"arx", init_v5, choose, finalize};
