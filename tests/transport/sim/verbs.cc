// The simulated host's verbs: reliable queue pairs that promise as little as docs/internals.md assumes. Each
// moves at its own pace, a packet on the wire may land after its sender is gone, a piece of a write may land
// early or alone, an acknowledgement can be lost, and a key that was deregistered comes back at once. Misuse
// ends the test.
#include <cerrno>
#include <cstring>
#include <utility>

#include "tests/transport/sim/stream.h"

namespace sim {
namespace {

struct Device : ibv_context {
  Nic *nic;
  int removals;  // the NIC's, when this was opened
};

// A removed device moves nothing, completes nothing, and refuses new resources.
bool IsRemoved(const ibv_context *context) {
  const auto *device = static_cast<const Device *>(context);
  return device->removals != device->nic->removals;
}

struct Domain : ibv_pd {
  std::map<uint32_t, std::pair<ibv_mr, int>> regions;  // by key, with their access
};

struct Completions : ibv_cq {
  Process *process;
  bool never_flushes;
  std::deque<ibv_wc> entries;
};

struct Request {
  ibv_send_wr wr;
  ibv_sge parts[2];
};

struct QueuePair : ibv_qp {
  Nic *nic, *far_nic;
  ibv_qp_cap cap;
  uint32_t far_number, mtu;
  uint64_t try_time, tries, stuck_since;
  uint64_t acked, arrived, expected;  // requests, counted from their first PSN
  bool moving;
  std::deque<Request> sends;
  std::deque<std::pair<uint64_t, ibv_sge>> receives;
};

std::map<uint32_t, QueuePair> queue_pairs;

QueuePair *Working(uint32_t number) {
  auto found = queue_pairs.find(number);
  if (found == queue_pairs.end()) return nullptr;
  QueuePair &qp = found->second;
  return qp.state != IBV_QPS_RTS || IsRemoved(qp.context) ? nullptr : &qp;
}

void Require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "misuse of verbs: %s\n", what);
  abort();  // an exception would pass through C, with the fabric's lock held
}

char *Reach(const QueuePair &qp, uint32_t key, uint64_t address, size_t bytes, int access) {
  const auto &regions = static_cast<Domain *>(qp.pd)->regions;
  auto found = regions.find(key);
  if (found == regions.end() || (found->second.second & access) != access) return nullptr;
  const ibv_mr &mr = found->second.first;
  uint64_t offset = address - reinterpret_cast<uintptr_t>(mr.addr);
  return offset <= mr.length && bytes <= mr.length - offset ? static_cast<char *>(mr.addr) + offset : nullptr;
}

// Nothing wakes a progress thread that sleeps: see ARX_POLL_TIME.
void Complete(const QueuePair &qp, const ibv_wc &completion) {
  auto &cq = *static_cast<Completions *>(qp.send_cq);
  cq.entries.push_back(completion);
  Require(static_cast<int>(cq.entries.size()) <= cq.cqe, "a completion queue overflowed");
  if (world->now < inside_look(cq.process->fabric).poll_until) cq.process->Poke();
}

void Break(QueuePair &qp, ibv_wc_status status) {
  qp.state = IBV_QPS_ERR;
  if (qp.nic->hung || IsRemoved(qp.context)) return;
  for (const Request &send : qp.sends)
    Complete(qp, {send.wr.wr_id, std::exchange(status, IBV_WC_WR_FLUSH_ERR)});
  for (const auto &receive : qp.receives) Complete(qp, {receive.first, IBV_WC_WR_FLUSH_ERR});
  qp.sends.clear();
  qp.receives.clear();
}

bool Carries(const Nic *from, const Nic *to) { return Passes(from, to) && !from->mute && !to->mute; }

void Transmit(QueuePair &qp, uint64_t delay);

// Goes back to the oldest request that has no acknowledgement.
void TryAgain(uint32_t number, uint64_t psn) {
  QueuePair *qp = Working(number);
  if (!qp || psn < qp->acked) return;
  if (!qp->stuck_since) qp->stuck_since = world->now;
  if (world->now >= qp->stuck_since + qp->tries * qp->try_time) return Break(*qp, IBV_WC_RETRY_EXC_ERR);
  qp->arrived = qp->acked;
  Transmit(*qp, qp->try_time);
}

void Acknowledge(uint32_t number, uint64_t psn) {
  QueuePair *qp = Working(number);
  if (qp && !Carries(qp->far_nic, qp->nic)) return TryAgain(number, psn);
  for (; qp && qp->acked <= psn; qp->acked++, qp->sends.pop_front()) {
    qp->stuck_since = 0;
    const ibv_send_wr &wr = qp->sends.front().wr;
    if (wr.send_flags & IBV_SEND_SIGNALED) Complete(*qp, {wr.wr_id, IBV_WC_SUCCESS});
  }
  if (qp) qp->arrived = std::max(qp->arrived, qp->acked);
}

enum class Fate { kTaken, kLost, kNotReady, kRefused };

Fate Land(const Nic *from, uint32_t number, uint64_t psn, const ibv_send_wr &wr, const std::string &bytes) {
  QueuePair *qp = Working(number);
  if (!qp || !Carries(from, qp->nic) || std::min<size_t>(bytes.size(), qp->mtu) > qp->nic->path_mtu ||
      psn > qp->expected)
    return Fate::kLost;
  if (psn < qp->expected) return Fate::kTaken;
  const bool plain = wr.opcode == IBV_WR_RDMA_WRITE,
             writes = plain || wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (!plain && qp->receives.empty()) return Fate::kNotReady;
  auto [id, space] = plain ? std::pair<uint64_t, ibv_sge>() : qp->receives.front();
  char *target =
      writes ? Reach(*qp, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr, bytes.size(), IBV_ACCESS_REMOTE_WRITE)
             : Reach(*qp, space.lkey, space.addr, bytes.size(), IBV_ACCESS_LOCAL_WRITE);
  Require(writes || (target && bytes.size() <= space.length), "a frame does not fit its slot");
  if (!target && !bytes.empty()) return Break(*qp, IBV_WC_WR_FLUSH_ERR), Fate::kRefused;
  bytes.copy(target, bytes.size());
  qp->expected++;
  for (End *end : static_cast<Completions *>(qp->send_cq)->process->ends)
    end->Written(target, bytes.size(), true);
  if (plain) return Fate::kTaken;
  qp->receives.pop_front();
  ibv_wc completion = {id,           IBV_WC_SUCCESS, IBV_WC_RECV, 0, static_cast<uint32_t>(bytes.size()),
                       {wr.imm_data}};
  completion.wc_flags = IBV_WC_WITH_IMM;
  Complete(*qp, completion);
  return Fate::kTaken;
}

// Lands some words of a write, which the rest may never follow.
void Tear(const Nic *from, uint32_t number, uint64_t psn, const ibv_send_wr &wr, size_t at,
          const std::string &piece) {
  QueuePair *qp = Working(number);
  if (!qp || !Carries(from, qp->nic) || psn != qp->expected) return;
  char *target =
      Reach(*qp, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr + at, piece.size(), IBV_ACCESS_REMOTE_WRITE);
  if (!target) return;
  piece.copy(target, piece.size());
  for (End *end : static_cast<Completions *>(qp->send_cq)->process->ends)
    end->Written(target, piece.size(), false);
}

// The device reads a request's memory only now.
void Launch(QueuePair &qp) {
  const Request &request = qp.sends[qp.arrived - qp.acked];
  std::string bytes;
  for (int i = 0; i < request.wr.num_sge; i++) {
    const ibv_sge &part = request.parts[i];
    const char *source = Reach(qp, part.lkey, part.addr, part.length, 0);
    Require(source && part.length, "a request's memory is empty, or not registered");
    bytes.append(source, part.length);
  }
  qp.moving = true;
  const uint64_t time = world->now + world->Delay(qp.nic, bytes.size());
  if (request.wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM && !bytes.empty() && qp.arrived % 3 == 0) {
    const size_t at = (time * 8) % bytes.size() / 8 * 8;
    world->At((world->now + time) / 2,
              [from = qp.nic, far = qp.far_number, psn = qp.arrived, wr = request.wr, at,
               piece = bytes.substr(at, 64)] { Tear(from, far, psn, wr, at, piece); });
  }
  world->At(time, [from = qp.nic, number = qp.qp_num, far = qp.far_number, psn = qp.arrived, wr = request.wr,
                   bytes = std::move(bytes)] {
    Fate fate = Land(from, far, psn, wr, bytes);
    QueuePair *own = Working(number);
    if (!own) return;
    own->moving = false;
    if (fate == Fate::kRefused) return Break(*own, IBV_WC_REM_ACCESS_ERR);
    if (fate == Fate::kLost) TryAgain(number, psn);
    if (fate == Fate::kTaken)
      world->At(world->now + world->Delay(nullptr, 0), [=] { Acknowledge(number, psn); });
    if (fate == Fate::kTaken && own->arrived == psn) own->arrived++;
    Transmit(*own, fate == Fate::kNotReady ? 10_ms : 0);
  });
}

void Transmit(QueuePair &qp, uint64_t delay) {
  if (!Working(qp.qp_num) || qp.moving || qp.arrived == qp.acked + qp.sends.size()) return;
  if (!delay && !qp.nic->hung) return Launch(qp);
  qp.moving = true;
  world->At(world->now + (qp.nic->hung ? 50_ms : delay), [number = qp.qp_num] {
    if (QueuePair *own = Working(number)) own->moving = false, Transmit(*own, 0);
  });
}

int PostSend(ibv_qp *handle, ibv_send_wr *wr, ibv_send_wr **) {
  auto &qp = *static_cast<QueuePair *>(handle);
  for (; wr; wr = wr->next) {
    Require(qp.state >= IBV_QPS_RTS && qp.sends.size() < qp.cap.max_send_wr,
            "a send queue is not ready, or full");
    std::copy_n(wr->sg_list, wr->num_sge, qp.sends.emplace_back(Request{*wr}).parts);
    if (world->on_write && wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) world->on_write(*qp.nic, *qp.far_nic);
  }
  if (qp.state == IBV_QPS_ERR) Break(qp, IBV_WC_WR_FLUSH_ERR);
  Transmit(qp, Process::current->Now() - world->now + (world->Below(2) ? 0 : world->Delay(nullptr, 0)));
  return 0;
}

int PostReceive(ibv_qp *handle, ibv_recv_wr *wr, ibv_recv_wr **) {
  auto &qp = *static_cast<QueuePair *>(handle);
  Require(qp.receives.size() < qp.cap.max_recv_wr, "a receive queue is full");
  qp.receives.emplace_back(wr->wr_id, wr->num_sge ? *wr->sg_list : ibv_sge{});
  if (qp.state == IBV_QPS_ERR) Break(qp, IBV_WC_WR_FLUSH_ERR);
  return 0;
}

int Poll(ibv_cq *handle, int most, ibv_wc *out) {
  auto &cq = *static_cast<Completions *>(handle);
  int count = 0;
  for (; count < most && !cq.entries.empty(); cq.entries.pop_front()) out[count++] = cq.entries.front();
  // So that a wait for a flush that never comes reaches its limit.
  if (cq.never_flushes && !count) cq.process->busy_until = cq.process->Now() + 500_us;
  return count;
}

int Modify(ibv_qp *handle, ibv_qp_attr *to, int) {
  auto &qp = *static_cast<QueuePair *>(handle);
  qp.state = to->qp_state;
  if (qp.state == IBV_QPS_RTR) {
    qp.far_nic = world->Owner(to->ah_attr.grh.dgid.raw);
    qp.far_number = to->dest_qp_num;
    qp.expected = to->rq_psn;
    qp.mtu = 128U << to->path_mtu;
    if (!qp.far_nic) return qp.state = IBV_QPS_INIT, ENETUNREACH;
  } else if (qp.state == IBV_QPS_RTS) {
    qp.acked = qp.arrived = to->sq_psn;
    qp.try_time = uint64_t{4096} << to->timeout;
    qp.tries = to->retry_cnt + 1;
  } else if (qp.state == IBV_QPS_ERR) {
    static_cast<Completions *>(qp.send_cq)->never_flushes = qp.nic->hung || IsRemoved(qp.context);
    Break(qp, IBV_WC_WR_FLUSH_ERR);
  }
  return 0;
}

template <typename Object>
Object *Made(Object *object, ibv_context *context) {
  Process::current->verbs_objects++;
  object->context = context;
  return object;
}

int Destroyed() { return Process::current->verbs_objects--, 0; }

arx_verbs Table() {
  arx_verbs verbs = {};
  verbs.query_port = [](ibv_context *context, uint8_t, ibv_port_attr *port) {
    port->state = static_cast<Device *>(context)->nic->port.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    return IsRemoved(context) ? EIO : 0;
  };
  verbs.alloc_pd = [](ibv_context *context) -> ibv_pd * { return Made(new Domain(), context); };
  verbs.dealloc_pd = [](ibv_pd *pd) {
    Require(static_cast<Domain *>(pd)->regions.empty(), "a domain was freed with memory in it");
    delete static_cast<Domain *>(pd);
    return Destroyed();
  };
  verbs.reg_mr = [](ibv_pd *pd, void *start, size_t bytes, int access) -> ibv_mr * {
    if (IsRemoved(pd->context)) return errno = EIO, nullptr;
    if (int &refusals = Process::current->refused_registrations) return refusals--, errno = EIO, nullptr;
    if (bytes > Process::current->memlock - Process::current->pinned) return errno = ENOMEM, nullptr;
    Process::current->pinned += bytes;
    auto &regions = static_cast<Domain *>(pd)->regions;
    uint32_t key = 1;
    while (regions.count(key)) key++;
    return &(regions[key] = {{pd->context, pd, start, bytes, 0, key, key}, access}).first;
  };
  verbs.dereg_mr = [](ibv_mr *mr) {
    Process::current->pinned -= mr->length;
    return static_cast<Domain *>(mr->pd)->regions.erase(uint32_t{mr->lkey}), 0;
  };
  verbs.create_cq = [](ibv_context *context, int entries, void *, ibv_comp_channel *, int) -> ibv_cq * {
    Completions *cq = Made(new Completions(), context);
    cq->cqe = entries;
    cq->process = Process::current;
    cq->process->busy_until = cq->process->Now() + cq->process->lane_cost;
    return cq;
  };
  verbs.destroy_cq = [](ibv_cq *cq) { return delete static_cast<Completions *>(cq), Destroyed(); };
  verbs.create_qp = [](ibv_pd *pd, ibv_qp_init_attr *wanted) -> ibv_qp * {
    uint32_t number = ++world->last_qp_number;
    QueuePair *qp = Made(&queue_pairs[number], pd->context);
    qp->qp_num = number;
    qp->pd = pd;
    qp->send_cq = wanted->send_cq;
    qp->cap = wanted->cap;
    qp->nic = static_cast<Device *>(pd->context)->nic;
    return qp;
  };
  verbs.modify_qp = Modify;
  verbs.destroy_qp = [](ibv_qp *qp) { return queue_pairs.erase(uint32_t{qp->qp_num}), Destroyed(); };
  verbs.wc_status_str = [](ibv_wc_status) { return "simulated"; };
  return verbs;
}

}  // namespace

const arx_verbs *Verbs() {
  static const arx_verbs verbs = Table();
  return &verbs;
}

size_t BytesBeingWrittenTo(int box) {
  size_t bytes = 0;
  for (const auto &[_, qp] : queue_pairs)
    for (const Request &send : qp.sends)
      if (qp.far_nic->box == box && send.wr.opcode != IBV_WR_SEND_WITH_IMM && send.wr.num_sge)
        bytes += send.parts[0].length;
  return bytes;
}

ibv_context *OpenDevice(Nic &nic) {
  if (nic.removed) return nullptr;
  auto *device = new Device{{}, &nic, nic.removals};
  device->ops.post_send = PostSend;
  device->ops.post_recv = PostReceive;
  device->ops.poll_cq = Poll;
  Process::current->verbs_objects++;
  return device;
}

void CloseDevice(ibv_context *context) {
  delete static_cast<Device *>(context);
  Destroyed();
}

}  // namespace sim
