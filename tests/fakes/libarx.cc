// libarx.so without a GPU. Its failures are held by the real state machine. MOCK_ARX says what a collective
// does:
//   unset        adds a launch to the model of the GPU in world.h, for the interposer's tests
//   "describes"  writes down its arguments and touches none of them, for the Python package's
//   "computes"   works the result out with the other processes, in 10 us and 1 more for each 4 KB, for arx
//   bench's
#include <fstream>
#include <memory>
#include <sstream>

#include "fused_kernels/api/framework.h"
#include "tests/fakes/arithmetic.h"
#include "tests/fakes/world.h"

using arithmetic::Width;
using mock::world;

struct arx_comm {
  int rank, world, device;
  std::atomic<bool> aborted{false};
  arx_call_options options{};
  arx_hold hold{mock::kShortHold, mock::kLongHold};
  std::unique_ptr<Board> board;
};

namespace {

thread_local const char *cause = "";

arx_status fail(arx_status status, const char *text) {
  if (status) cause = text;
  return status;
}

bool mode_is(const std::string &name) {
  static const std::string mode = getenv("MOCK_ARX") ? getenv("MOCK_ARX") : "";
  return mode == name;
}

template <typename T>
auto number(T value) {
  if constexpr (std::is_pointer_v<T> && !std::is_same_v<T, const char *>)
    return reinterpret_cast<uintptr_t>(value);
  else
    return value;
}

template <typename... Values>
std::string words(const std::string &first, Values... values) {
  std::ostringstream text;
  text << first;
  ((text << ' ' << number(values)), ...);
  return text.str();
}

void describe(const std::string &call) {
  const mock::Guard guard(world().lock);
  snprintf(world().arx.last_call, sizeof world().arx.last_call, "%s", call.c_str());
}

double cost(size_t bytes) { return 10 + static_cast<double>(bytes) / 4000; }

// One collective, in the three ways in which it can be carried out.
struct Collective {
  const void *in;
  std::string name, details;  // of its launch
  std::string arguments;
  double us;
  std::function<void()> work;
};

// `make` is not called while a test times the way here.
template <typename Make>
arx_status queue(arx_comm *comm, arx_stream stream, Make make) {
  if (world().arx.is_timed) return ARX_OK;
  const Collective call = make();
  if (mode_is("describes")) describe(call.arguments);
  if (mode_is("") && !call.in) return fail(ARX_ERROR_ARGUMENT, "in is NULL");
  if (world().arx.blocks) {
    world().arx.blocks = 2;
    while (!comm->aborted) usleep(1000);
    world().arx.blocks = 0;
  }
  const arx_status status = arx_comm_peek_status(comm);
  arx_comm_notify(comm, status ? ARX_CALL_REFUSED : ARX_CALL_QUEUED);
  if (status) return status;
  if (comm->board) stream->Submit(call.us, call.work);
  if (!mode_is("")) return ARX_OK;
  if (mock::current_device() != comm->device) mock::fault("a launch on the wrong GPU");
  const unsigned blocks = comm->options.max_blocks;
  mock::launch(
      stream, "arx " + call.name,
      call.details + (blocks ? words(" in", blocks) : "") + (comm->options.launched ? " event" : ""));
  return ARX_OK;
}

std::string arithmetic_of(arx_dtype dtype, arx_op op) {
  const char *const names[] = {"bf16", "fp16", "fp32"};
  return std::string(names[dtype]) + (op == ARX_AVG ? " avg" : " sum");
}

const char *content_of(const arx_comm *comm) {
  const char *const names[] = {"bf16", "fp16", "fp32", ""};
  return names[comm->options.content];
}

std::string moe_arguments(const char *name, const arx_moe &moe, void *out, arx_stream stream) {
  return words(name, moe.experts, moe.scales, moe.pos, moe.weights, moe.shared, moe.expert_rows, moe.tokens,
               moe.padded_tokens, moe.hidden, moe.topk, out, stream);
}

// Each mode sends what shows its callers' faults.
bool run_bootstrap(arx_comm *comm, arx_bootstrap_fn bootstrap, void *context) {
  std::string mine = {'r', static_cast<char>('a' + comm->rank)};
  if (mode_is("computes")) (mine = Board::NewName()).resize(64);
  if (mode_is("")) {
    mine.resize(10000);  // more than the interposer gathers at a time
    for (size_t i = 0; i < mine.size(); i++) mine[i] = static_cast<char>(i % 251);
  }
  std::string all(mine.size() * comm->world, '\0');
  if (bootstrap(context, mine.data(), all.data(), mine.size())) return false;
  if (mode_is("computes")) comm->board = std::make_unique<Board>(all.c_str(), comm->rank, comm->world);
  if (mode_is("describes")) describe(words("create", comm->rank, comm->world) + " " + all);
  for (size_t at = 0; mode_is("") && at < all.size(); at += mine.size())
    if (all.compare(at, mine.size(), mine)) mock::fault("the bootstrap gave wrong bytes");
  return true;
}

}  // namespace

extern "C" mock::Kernels *mock_arx_controls() { return &world().arx; }

const char *arx_last_error() { return cause; }

arx_status arx_comm_create(int rank, int ranks, arx_bootstrap_fn bootstrap, void *context, arx_comm **comm) {
  if (world().during_arx_creation) world().during_arx_creation();
  std::unique_ptr<arx_comm> made(new arx_comm{rank, ranks, mock::current_device()});
  if (!run_bootstrap(made.get(), bootstrap, context)) return fail(ARX_ERROR_REMOTE, "the bootstrap failed");
  if (world().arx.creation) return fail(world().arx.creation, "no route to box2");
  arx_hold_start(&made->hold, &world().arx.hold_limits[world().arx.created++ % mock::kHoldLimits]);
  world().live_objects++;
  mock::note("arx create " + std::to_string(rank) + "/" + std::to_string(ranks) + words(" on", made->device));
  *comm = made.release();
  return ARX_OK;
}

arx_status arx_comm_destroy(arx_comm *comm) {
  mock::note("arx destroy");
  describe(words("destroy", comm->aborted ? ARX_ERROR_ABORTED : ARX_OK));
  arx_hold_stop(&comm->hold);
  world().live_objects--;
  delete comm;
  return ARX_OK;
}

void arx_comm_abort(arx_comm *comm) {
  mock::note("arx abort");
  comm->aborted = true;
  arx_hold_release(&comm->hold);
}

arx_status arx_comm_peek_status(const arx_comm *comm) {
  return comm->aborted ? fail(ARX_ERROR_ABORTED, "it was aborted") : fail(world().arx.state, "box3 is gone");
}

arx_status arx_comm_status(const arx_comm *comm) {
  const arx_status status = arx_comm_peek_status(comm);
  arx_comm_notify(const_cast<arx_comm *>(comm), status ? ARX_CHECK_FAILED : ARX_CHECK_PASSED);
  return status;
}

bool arx_comm_is_broken(const arx_comm *comm) { return !comm->aborted && arx_comm_peek_status(comm); }
arx_hold_state arx_comm_notify(arx_comm *comm, arx_hold_event event) {
  return arx_hold_notify(&comm->hold, event);
}
void arx_comm_enforce_hold(arx_comm *comm, bool enforced) { arx_hold_enforce(&comm->hold, enforced); }
void arx_comm_set_call_options(arx_comm *comm, arx_call_options options) { comm->options = options; }

void arx_comm_count_nccl_call(arx_comm *comm) {
  arx_comm_notify(comm, ARX_CALL_QUEUED);
  world().counted_nccl_calls++;
}

arx_status arx_comm_queue_failure(arx_comm *comm, const char *why, arx_stream stream) {
  if (mock::current_device() != comm->device) mock::fault("a launch on the wrong GPU");
  mock::launch(stream, "arx hold", why);
  return ARX_OK;
}

arx_status arx_comm_get_info(const arx_comm *comm, arx_comm_info *info) {
  *info = comm->board ? arx_comm_info{comm->rank, comm->world, 1, 0, 1 << 20, 0}
                      : arx_comm_info{comm->rank, comm->world, 2, 1, size_t{1} << 33, 4096};
  return ARX_OK;
}

arx_status arx_all_reduce_prefetch(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                                   arx_op op, const arx_range *ranges, size_t range_count,
                                   arx_stream stream) {
  return queue(comm, stream, [=] {
    std::string arguments = words("all_reduce", in, out, count, dtype, op, stream);
    for (size_t i = 0; i < range_count; i++) arguments = words(arguments, ranges[i].start, ranges[i].bytes);
    return Collective{in,
                      words("all_reduce", count),
                      arithmetic_of(dtype, op) + (range_count ? words(" prefetch", ranges[0].bytes) : ""),
                      arguments,
                      cost(count * Width(dtype)),
                      [=] { arithmetic::Sum(*comm->board, in, count, out, 0, count, dtype); }};
  });
}

arx_status arx_all_reduce(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype, arx_op op,
                          arx_stream stream) {
  return arx_all_reduce_prefetch(comm, in, out, count, dtype, op, nullptr, 0, stream);
}

arx_status arx_reduce_scatter(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                              arx_op op, arx_stream stream) {
  const size_t total = count * comm->world;
  return queue(comm, stream, [=] {
    return Collective{
        in,
        words("reduce_scatter", count),
        arithmetic_of(dtype, op),
        words("reduce_scatter", in, out, count, dtype, op, stream),
        cost(total * Width(dtype)),
        [=] { arithmetic::Sum(*comm->board, in, total, out, count * comm->rank, count, dtype); }};
  });
}

// Only the interposer calls it.
arx_status arx_reduce_each(arx_comm *comm, const arx_reduction *list, size_t length, arx_dtype dtype,
                           arx_op op, arx_stream stream) {
  std::string details = arithmetic_of(dtype, op);
  for (size_t i = 0; i < length; i++)
    details = words(details, list[i].count) + ">" + std::to_string(list[i].root);
  return queue(comm, stream, [=] { return Collective{list->in, words("reduce", length), details}; });
}

arx_status arx_all_gather(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream) {
  return queue(comm, stream, [=] {
    return Collective{in,
                      words("all_gather", bytes),
                      content_of(comm),
                      words("all_gather", in, out, bytes, stream, content_of(comm)),
                      cost(bytes * comm->world),
                      [=] { arithmetic::Gather(*comm->board, in, out, bytes); }};
  });
}

// MOCK_ROOTS names a file to which rank 0 adds the root of each broadcast that runs.
arx_status arx_broadcast(arx_comm *comm, const void *in, void *out, size_t bytes, int root,
                         arx_stream stream) {
  return queue(comm, stream, [=] {
    return Collective{comm->rank == root ? in : out,
                      words("broadcast from", root, bytes),
                      content_of(comm),
                      words("broadcast", in, out, bytes, root, stream, content_of(comm)),
                      cost(bytes),
                      [=] {
                        const char *file = getenv("MOCK_ROOTS");
                        if (file && !comm->rank) std::ofstream(file, std::ios::app) << root;
                        arithmetic::Broadcast(*comm->board, in, out, bytes, root);
                      }};
  });
}

arx_status arx_all_to_all(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream) {
  return queue(comm, stream, [=] {
    return Collective{in,
                      words("all_to_all", bytes),
                      content_of(comm),
                      words("all_to_all", in, out, bytes, stream, content_of(comm)),
                      cost(bytes * comm->world),
                      [=] { arithmetic::AllToAll(*comm->board, in, out, bytes); }};
  });
}

// At 900 GB/s.
arx_status arx_moe_finalize(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  return queue(comm, stream, [=] {
    return Collective{moe->shared,
                      "moe",
                      "",
                      moe_arguments("moe", *moe, out, stream),
                      static_cast<double>(2 * moe->tokens * moe->hidden * (moe->topk + 2)) / 9e5,
                      [out, copy = *moe] { arithmetic::Finalize(copy, out); }};
  });
}

arx_status arx_moe_finalize_reduce_scatter(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  return queue(comm, stream, [=] {
    return Collective{moe->shared,
                      "moe_scatter",
                      "",
                      moe_arguments("moe_scatter", *moe, out, stream),
                      cost(2 * moe->padded_tokens * moe->hidden),
                      [=, copy = *moe] { arithmetic::FinalizeAndScatter(*comm->board, copy, out); }};
  });
}

arx_status arx_all_reduce_rms_norm(arx_comm *comm, const arx_norm *norm, arx_dtype dtype, arx_stream stream) {
  return queue(comm, stream, [=] {
    return Collective{norm->in,
                      "norm",
                      "",
                      words("norm", norm->in, norm->residual, norm->weight, norm->out, norm->residual_out,
                            norm->rows, norm->hidden, norm->epsilon, dtype, stream),
                      cost(norm->rows * norm->hidden * Width(dtype)) + 2,
                      [=, copy = *norm] { arithmetic::SumAndNormalize(*comm->board, copy, dtype); }};
  });
}
