// Fuzzes all that a fabric reads from the network: hellos, handles, every message on a lane's socket or a
// status client's, and RDMA's frames and immediates.
//
// Three simulated boxes exchange messages, directly and through a relay. The input damages what they send,
// sends it again, and adds bytes of its own. Flows may fail and their bytes may be wrong. But nothing may
// crash, hang, leak, write past a receive, or put a control character into a message.
#include <cstring>
#include <optional>

#include "tests/fuzz/input.h"
#include "tests/fuzz/inside.h"
#include "tests/transport/sim/stream.h"

namespace {

using fuzz::BytesOf, fuzz::Damage, fuzz::Input, fuzz::Require, fuzz::RequirePlain;
using namespace sim;

// A kind of message is an arx_message_type, or one of these.
enum : size_t { kHello = ARX_MESSAGE_DATAGRAM + 1, kRdmaFrame, kRdmaWrite, kKinds };
constexpr size_t kBoxes = 3, kMostSteps = 64, kMostStreams = 8, kMostRanks = 64;

class Run : World {
 public:
  explicit Run(Input &input) : World(1), input_(input) {
    self_ = this;
    const size_t shape = input.Byte();
    latency = 50_us;
    config.timeout = 500_ms;
    config.lane_timeout = 100_ms;
    lan_is_up = shape & 4;
    Cable(shape >= 192 ? "ring" : "chain", kBoxes);
    for (Nic &each : nics) each.drops_udp = (shape & 24) == 24;  // so that lanes must come from the map
    for (size_t box = 0; box < kBoxes; box++) {
      config.ports.rdma_disabled = shape & 1 || (shape & 2 && box == 2);
      Tap(Start(static_cast<int>(box)));
      ids_[box] = processes.back().node();
    }
    if (shape & 32) {  // the first hellos and joins
      const size_t which = input.Byte();
      traps_[which % 2 ? kHello : size_t{ARX_MESSAGE_JOIN}] =
          Trap{which / 2 % 4, 1 + which / 8, Damage(input)};
    }
    RunFor(15_ms);
    for (size_t to = 1; to < kBoxes; to++) AddStream(0, to).Connect();
    RunFor(1_ms);
  }

  void Finish() {
    for (size_t i = 0; i < kMostSteps && !input_.empty(); i++) Step();
    RunFor(12_ms);
    for (const StatusClient &client : clients_) Disconnect(client);
    for (const Stream *stream : streams_) {
      Require(!stream->receiver.overruns || false_offers_, "bytes landed past a receive");
      for (const End *end : {&stream->sender, &stream->receiver}) RequirePlain(end->error.text);
    }
    for (Process &process : processes) {
      for (const Process::Event &event : process.events) RequirePlain(event.words);
      process.Kill();
      Require(!process.verbs_objects && process.sockets.empty(), "a socket or a verbs object has leaked");
    }
  }

 private:
  struct Sent {
    Process *by;
    int fd;
    arx_envelope envelope;
    std::string body;
  };
  struct Trap {
    size_t skips, shots;
    Damage damage;
  };
  struct StatusClient {
    Process *host;
    int fd;
    bool began_by_asking;
  };

  void Step() {
    const size_t choice = input_.Byte(), which = input_.Byte();
    switch (choice % 16) {
      case 0 ... 3: return SetTrap(which, choice / 16);
      case 4 ... 8: return SendAgain(which, choice / 16);
      case 9: return SendRaw(which);
      case 10: return ConnectWithDamagedHandle(which);
      case 11: return Disturb(choice / 16, which);
      case 12: return Wait(which * which * 10_us);
      case 13: return choice >= 128 ? ForgeLinkStates(which) : Wait(which * 10_us);
      case 14: return RequestStatus(choice / 16, which);
      default: return Wait(which * 10_us);
    }
  }

  void Wait(uint64_t time) {
    time = std::min(time, time_left_);
    time_left_ -= time;
    RunFor(time);
  }

  void SetTrap(size_t which, size_t shots) {
    traps_[which % kKinds] = Trap{which / kKinds % 8, 1 + shots * shots / 8, Damage(input_)};
  }

  // Returns whether it did damage.
  bool Spring(size_t kind, std::string &body) {
    std::optional<Trap> &trap = traps_[kind];
    if (!trap) return false;
    if (trap->skips) return trap->skips--, false;
    trap->damage.Apply(body, 4 * (trap->shots - 1));  // so that one run tries many fields
    if (!--trap->shots) trap.reset();
    return true;
  }

  const Sent *Recent(size_t which, size_t age) const {
    const std::vector<Sent> &all = sent_[which % kHello];
    return all.empty() ? nullptr : &all[all.size() - 1 - age % all.size()];
  }

  static std::string Wrap(arx_envelope envelope, const std::string &body) {
    envelope.bytes = static_cast<uint32_t>(body.size());
    return BytesOf(envelope) + body;
  }

  void Inject(const Sent &like, std::string bytes) {
    iovec part = {bytes.data(), bytes.size()};
    if (!bytes.empty() && like.by->sockets.count(like.fd))
      like.by->Do([&] { return plain_.send(like.fd, &part, 1); });
  }

  void SendAgain(size_t which, size_t age) {
    const Damage damage(input_);
    const Sent *sent = Recent(which, age);
    if (!sent) return;
    std::string body = sent->body;
    damage.Apply(body);
    Inject(*sent, Wrap(sent->envelope, body));
  }

  // With or without a true length in the envelope.
  void SendRaw(size_t which) {
    const arx_envelope envelope = {0, static_cast<uint16_t>(input_.Byte() % 16),
                                   static_cast<uint16_t>(input_.Word())};
    const std::string body = input_.Bytes(input_.Byte());
    if (const Sent *sent = Recent(ARX_MESSAGE_NODE, which / 2))
      Inject(*sent, which % 2 ? body : Wrap(envelope, body));
  }

  // The true link-state record of one of the boxes, or the start of a false one, with a version that looks
  // new.
  arx_node LinkState(size_t index) {
    arx_node node = {2 * index, index};
    for (const Sent &sent : sent_[ARX_MESSAGE_NODE])
      if (index < kBoxes && sent.body.size() >= sizeof node.id &&
          !memcmp(sent.body.data(), &ids_[index], sizeof node.id))
        sent.body.copy(reinterpret_cast<char *>(&node), sizeof node);
    node.version += ++forgeries_;
    return node;
  }

  // Damage seldom makes a lane that both ends list. This adds such lanes, and nodes, up to past every limit.
  void ForgeLinkStates(size_t which) {
    std::map<size_t, arx_node> nodes;
    auto at = [&](size_t index) -> arx_node & {
      index %= ARX_MAX_NODES + 8;
      return nodes.count(index) ? nodes[index] : nodes[index] = LinkState(index);
    };
    uint16_t lane_id = 1000;
    auto list = [](arx_node &node, arx_edge edge) {
      if (node.edge_count < ARX_MAX_LANES) node.edges[node.edge_count++] = edge;
    };
    for (size_t rows = 1 + which / 32; rows; rows--) {
      const size_t from = input_.Byte(), to = input_.Byte(), count = input_.Byte(), how = input_.Byte();
      const uint8_t kind = how % ARX_LANE_KINDS, root = how / 4 % 2;
      for (size_t i = 0; i <= count % (count < 224 ? 8 : 200); i++, lane_id += 2) {
        arx_node &a = at(from % (from < 192 ? 8 : 256) + (how & 8 ? i : 0));  // a chain, a star or a bundle
        arx_node &b = at(to % (to < 192 ? 8 : 256) + (how & 16 ? i : 0));
        const uint16_t far_lane_id = lane_id + 1;
        list(a, {b.id, lane_id, far_lane_id, kind, root, 4096, "", how >= 240});
        list(b, {a.id, far_lane_id, lane_id, kind, root, 4096});
        if (how / 32 == 6) b.flags = count;
      }
    }
    const Sent *sent = Recent(ARX_MESSAGE_NODE, which % 32);
    if (!sent) return;
    for (const auto &[_, node] : nodes)
      Inject(*sent, Wrap(sent->envelope, {reinterpret_cast<const char *>(&node), arx_node_bytes(&node)}));
    Wait(1_ms);
    for (Process &process : processes)
      for (const auto &[_, node] : nodes)
        Require(process.Do([id = node.id] { return arx_fabric_reach(id).hops; }) <= ARX_MAX_HOPS,
                "a route is too long");
  }

  Stream &AddStream(size_t from, size_t to) {
    Stream &stream = Stream::Listen(processes[from % kBoxes], processes[to % kBoxes]);
    streams_.push_back(&stream);
    return stream.Start({12, 0, streams_.size() % 4 ? 600 : 70 * kKiB, 2});
  }

  void ConnectWithDamagedHandle(size_t which) {
    const Damage damage(input_);
    if (streams_.size() == kMostStreams) return;
    Stream &stream = AddStream(which, which / kBoxes);
    std::string handle(stream.handle, ARX_HANDLE_BYTES);
    damage.Apply(handle);
    handle.copy(stream.handle, ARX_HANDLE_BYTES);
    if (which < 128) return void(stream.Connect());
    // As the net plugin does, which keeps its state in the handle.
    End &end = stream.sender;
    for (int i = 0; i < 3; i++, Wait(500_us)) {
      const arx_status status = end.process.Do(
          [&] { return arx_connect_poll(stream.handle, &stream, &end.flow, &end.lost, &end.error); });
      if (status != ARX_AGAIN) break;
    }
  }

  // These bring out the rarer messages: new joins, epochs and closes.
  void Disturb(size_t how, size_t which) {
    Stream &stream = *(streams_.empty() ? &AddStream(0, 1).Connect() : streams_[which % streams_.size()]);
    End &end = which & 128 ? stream.sender : stream.receiver;
    const arx_error reason = {ARX_ERROR_USAGE, "a reason"};
    switch (how % 4) {
      case 0: return Plug(nics[which % nics.size()], how & 4);
      case 1: return end.flow ? end.Close(how & 4 ? &reason : nullptr) : void();
      case 2: return processes[which % kBoxes].Freeze(how & 4);
      default:
        if (processes.size() < kBoxes + 2) Tap(Start(static_cast<int>(which % kBoxes)));
    }
  }

  // As `arx status` does, but it may ask too often, or say what only a node should.
  void RequestStatus(size_t how, size_t which) {
    const Damage damage(input_);
    const bool asks = how < 14;
    if (clients_.empty() || how % 2) {
      arx_dial dial = {{}, ARX_LANE_SAME_BOX};
      dial.peer.node = ids_[which % kBoxes];
      Process &host = processes[which % kBoxes];
      clients_.push_back({&host, host.Do([&] { return plain_.dial(&dial); }), asks});
      Wait(2_ms);
    }
    const size_t asked = which / kBoxes % (kBoxes + 1);
    for (size_t more = how == 2 ? which / 4 : 0; more && callbacks_.size() < kMostRanks; more--) {
      callbacks_.push_back(
          {[](arx_status_callback *, uint64_t, void *record) { memset(record, 1, 1400); }, 1400});
      processes[asked % kBoxes].Do([&] { arx_status_callback_add(&callbacks_.back()); });
    }
    const StatusClient &client = clients_.back();
    const arx_datagram_header request = {ARX_MAGIC, ARX_WIRE_VERSION, config.job,
                                         asked < kBoxes ? ids_[asked] : 0, ids_[client.host->number]};
    Sent said = {client.host, client.fd, {0, ARX_MESSAGE_DATAGRAM}, BytesOf(request)};
    if (const Sent *other = asks ? nullptr : Recent(which, 0))
      said.envelope = other->envelope, said.body = other->body;
    damage.Apply(said.body);
    for (size_t times = how / 2 == 2 ? 20 : 1; times; times--) Inject(said, Wrap(said.envelope, said.body));
    Wait(1_ms);
  }

  void Disconnect(const StatusClient &client) {
    std::string heard;
    client.host->Do([&] {
      char part[4096];
      for (ssize_t got; (got = plain_.receive(client.fd, part, sizeof part)) > 0;) heard.append(part, got);
      plain_.close(client.fd);
    });
    arx_envelope envelope;
    for (size_t at = 0; at + sizeof envelope <= heard.size(); at += sizeof envelope + envelope.bytes) {
      heard.copy(reinterpret_cast<char *>(&envelope), sizeof envelope, at);
      Require(envelope.type == ARX_MESSAGE_DATAGRAM || !client.began_by_asking,
              "a visitor was sent something other than an answer");
    }
  }

  void Tap(ibv_context_ops &ops) {
    plain_verbs_ = ops;
    ops.post_recv = [](ibv_qp *qp, ibv_recv_wr *wr, ibv_recv_wr **refused) {
      self_->receives_[{qp->send_cq, wr->wr_id}] = wr->num_sge ? *wr->sg_list : ibv_sge{};
      return self_->plain_verbs_.post_recv(qp, wr, refused);
    };
    ops.poll_cq = [](ibv_cq *cq, int most, ibv_wc *all) {
      const int count = self_->plain_verbs_.poll_cq(cq, most, all);
      for (ibv_wc *each = all; each < all + count; each++)
        if (each->opcode == IBV_WC_RECV) self_->Land(self_->receives_.at({cq, each->wr_id}), *each);
      return count;
    };
  }

  // A peer chooses the immediate, and a write's length or a frame's bytes. The device keeps those in the
  // slot.
  void Land(const ibv_sge &slot, ibv_wc &completion) {
    const size_t kind = slot.length ? kRdmaFrame : kRdmaWrite, tag = sizeof completion.imm_data;
    char *place = reinterpret_cast<char *>(slot.length ? slot.addr : uintptr_t(&completion.byte_len));
    if (!traps_[kind]) return;
    std::string bytes = BytesOf(completion.imm_data);
    bytes.insert(0, place, slot.length ? completion.byte_len : sizeof completion.byte_len);
    if (!Spring(kind, bytes) || bytes.size() < tag) return;
    bytes.copy(reinterpret_cast<char *>(&completion.imm_data), tag, bytes.size() - tag);
    bytes.resize(bytes.size() - tag);
    const size_t length = bytes.copy(place, slot.length ? slot.length : sizeof completion.byte_len);
    if (slot.length) completion.byte_len = length;
    false_offers_ |= slot.length == ARX_SMALL_BYTES;
  }

  void Tap(Process &process) {
    arx_host *host = fuzz_host(process.fabric);
    plain_ = *host;
    host->send = [](int fd, iovec *parts, size_t count) { return self_->Send(fd, parts, count); };
    host->receive = [](int fd, void *data, size_t capacity) { return self_->Receive(fd, data, capacity); };
    host->hold_device = [](const char *name) {
      ibv_context *device = self_->plain_.hold_device(name);
      if (device) self_->Tap(device->ops);
      return device;
    };
  }

  ssize_t Send(int fd, iovec *parts, size_t count) {
    std::string bytes;
    for (size_t i = 0; i < count; i++)
      if (parts[i].iov_len) bytes.append(static_cast<char *>(parts[i].iov_base), parts[i].iov_len);
    arx_envelope envelope = {};
    bytes.copy(reinterpret_cast<char *>(&envelope), sizeof envelope);
    if (bytes.size() != sizeof envelope + envelope.bytes || envelope.type >= kHello)
      return plain_.send(fd, parts, count);  // a backlog, and not one whole message
    std::string body = bytes.substr(sizeof envelope);
    sent_[envelope.type].push_back({Process::current, fd, envelope, body});
    Spring(envelope.type, body);
    std::string damaged = Wrap(envelope, body);
    iovec part = {damaged.data(), damaged.size()};
    const ssize_t taken = plain_.send(fd, &part, 1), whole = static_cast<ssize_t>(bytes.size());
    return taken == static_cast<ssize_t>(damaged.size()) ? whole : std::min(taken, whole);
  }

  ssize_t Receive(int fd, void *data, size_t capacity) {
    const ssize_t got = plain_.receive(fd, data, capacity);
    if (got != sizeof(arx_hello) || capacity != sizeof(arx_hello) + 1) return got;
    std::string hello(static_cast<char *>(data), sizeof(arx_hello));
    Spring(kHello, hello);
    return static_cast<ssize_t>(hello.copy(static_cast<char *>(data), capacity));
  }

  static inline Run *self_;
  Input &input_;
  arx_host plain_ = {};
  ibv_context_ops plain_verbs_ = {};
  std::map<std::pair<ibv_cq *, uint64_t>, ibv_sge> receives_;
  bool false_offers_ = false;  // a receiver that lies may be written to anywhere in what it has registered
  std::vector<StatusClient> clients_;
  std::deque<arx_status_callback> callbacks_;
  uint64_t ids_[kBoxes] = {}, forgeries_ = 0, time_left_ = 2500_ms;
  std::vector<Stream *> streams_;
  std::vector<Sent> sent_[kHello];
  std::optional<Trap> traps_[kKinds];
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Input input(data, size);
  Run(input).Finish();
  return 0;
}
