// libarx.so: it records its calls, and checks the bootstrap and the current GPU.
#include <algorithm>
#include <numeric>

#include "fused_kernels/api/framework.h"
#include "tests/fakes/world.h"

using mock::world;

struct arx_comm {
  int rank, world, device;
  std::atomic<bool> aborted{false};
  arx_launch_wishes wishes{};
};

namespace {

thread_local const char *cause = "";

arx_status fail(arx_status status, const char *text) {
  if (status) cause = text;
  return status;
}

arx_status queue(arx_comm *comm, const std::string &function, const void *in, size_t count,
                 const std::string &details, arx_stream stream) {
  if (!in) return fail(ARX_ERROR_ARGUMENT, "in is NULL");
  if (arx_status status = arx_comm_status(comm)) return status;
  if (mock::current_device() != comm->device) mock::fault("a launch on the wrong GPU");
  const unsigned blocks = comm->wishes.most_blocks;
  mock::launch(
      stream, "arx " + function + " " + std::to_string(count),
      details + (blocks ? " in " + std::to_string(blocks) : "") + (comm->wishes.launched ? " event" : ""));
  return ARX_OK;
}

std::string describe(arx_dtype dtype, arx_op op) {
  const char *const names[] = {"bf16", "fp16", "fp32"};
  return std::string(names[dtype]) + (op == ARX_AVG ? " avg" : " sum");
}

}  // namespace

const char *arx_last_error() { return cause; }

arx_status arx_comm_create(int rank, int ranks, arx_bootstrap_fn bootstrap, void *context, arx_comm **comm) {
  if (world().during_arx_creation) world().during_arx_creation();
  std::vector<int> mine(2500), all(mine.size() * ranks);  // more than the interposer gathers at a time
  std::iota(mine.begin(), mine.end(), 0);
  if (bootstrap(context, mine.data(), all.data(), mine.size() * sizeof(int)))
    return fail(ARX_ERROR_REMOTE, "the bootstrap failed");
  for (auto theirs = all.begin(); theirs != all.end(); theirs += mine.size())
    if (!std::equal(mine.begin(), mine.end(), theirs)) mock::fault("the bootstrap gave wrong bytes");
  if (world().arx_creation) return fail(world().arx_creation, "no route to box2");
  *comm = new arx_comm{rank, ranks, mock::current_device()};
  world().live_objects++;
  mock::note("arx create " + std::to_string(rank) + "/" + std::to_string(ranks) + " on " +
             std::to_string((*comm)->device));
  return ARX_OK;
}

arx_status arx_comm_destroy(arx_comm *comm) {
  mock::note("arx destroy");
  world().live_objects--;
  delete comm;
  return ARX_OK;
}

void arx_comm_abort(arx_comm *comm) {
  mock::note("arx abort");
  comm->aborted = true;
}

arx_status arx_comm_status(const arx_comm *comm) {
  return comm->aborted ? fail(ARX_ERROR_ABORTED, "it was aborted") : fail(world().arx_state, "box3 is gone");
}

arx_status arx_all_reduce(arx_comm *comm, const void *in, void *, size_t count, arx_dtype dtype, arx_op op,
                          arx_stream stream) {
  return queue(comm, "all_reduce", in, count, describe(dtype, op), stream);
}

arx_status arx_reduce_scatter(arx_comm *comm, const void *in, void *, size_t count, arx_dtype dtype,
                              arx_op op, arx_stream stream) {
  return queue(comm, "reduce_scatter", in, count, describe(dtype, op), stream);
}

arx_status arx_reduce_each(arx_comm *comm, const arx_reduction *list, size_t length, arx_dtype dtype,
                           arx_op op, arx_stream stream) {
  std::string details = describe(dtype, op);
  for (size_t i = 0; i < length; i++)
    details += " " + std::to_string(list[i].count) + ">" + std::to_string(list[i].root);
  return queue(comm, "reduce", list->in, length, details, stream);
}

void arx_comm_wish(arx_comm *comm, arx_launch_wishes wishes) { comm->wishes = wishes; }
void arx_comm_count_nccl_call(arx_comm * /*comm*/) { world().counted_nccl_calls++; }
void arx_comm_hold_failures(arx_comm *, arx_patience patience) { world().patience = patience; }

bool arx_comm_is_broken(const arx_comm *comm) { return !comm->aborted && arx_comm_status(comm); }

arx_status arx_comm_give_up(arx_comm *comm, const char *why, arx_stream stream) {
  if (mock::current_device() != comm->device) mock::fault("a launch on the wrong GPU");
  mock::launch(stream, "arx hold", why);
  return ARX_OK;
}

arx_status arx_all_gather(arx_comm *comm, const void *in, void *, size_t bytes, arx_stream stream) {
  return queue(comm, "all_gather", in, bytes, comm->wishes.gathers_raw ? "" : "bf16", stream);
}
