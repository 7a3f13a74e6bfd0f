// What the tests ask of a box's launcher and of its agents. A request is a Request and then any text.
#ifndef ARX_TESTS_TRANSPORT_PROTOCOL_H
#define ARX_TESTS_TRANSPORT_PROTOCOL_H

#include <array>
#include <cstdint>

#include "tests/rig/wire/wire.h"
#include "tests/transport/pattern.h"
#include "transport/fabric.h"

namespace rig {

enum class Verb {
  // To a launcher, one request a connection. `id` is a process.
  kSpawn,   // text: NAME=VALUE lines. The connection passes to a new agent, which replies with its id.
  kSignal,  // number: the signal. For SIGSTOP, the reply comes once every thread has stopped.
  kStatus,  // replies with the wait status, or kRunning
  kLog,     // replies with its standard error
  kShell,   // text: a command. Replies with its output.
  kPing,

  // To an agent.
  kLoad,      // number: 8 or 11, the table to use. Text: the plugin's path.
  kLoadWire,  // text: its path
  kInit,      // replies with NCCL's result
  kFinalize,  // ends the oldest communicator
  kUnload,
  kExit,  // returns from main, or with a number calls exit
  kCensus,
  kLanes,
  kHops,          // number: a node
  kMappedLanes,   // replies with how many lanes its map holds, of all boxes
  kFaults,        // text: as for WIRE_FAULTS
  kLimitMemlock,  // number: bytes
  kFork,          // a child that lives until the boxes end
  kPorts,         // replies with the TCP ports that the fabric listens on
  kConfine,       // number: a mask of cores for the thread that calls init
  kCores,         // text: a thread's name. Replies with the list of its cores.
  kHoldScans,     // number: whether the fabric's readings of the ports wait
  kSendGarbage,   // text: see SendGarbage. Number: a seed.

  // To an agent, about the tuner of its communicator `id`. Each replies with NCCL's result.
  kTune,   // number: the ranks, one a box
  kPrice,  // text: Costs, which follow the result as the tuner leaves them
  kUntune,

  // To an agent, about its connection `id`.
  kListen,   // replies with the handle
  kConnect,  // text: the handle
  kStream,   // text: a Traffic
  kHold,     // posts no more for now
  kLimit,    // number: the stream's new count
  kState,
  kClose,  // number: an Afterwards
};

struct Request {
  Verb verb;
  int id;
  long number;
};

// Of a call, by algorithm and protocol.
using Costs = std::array<std::array<float, 3>, 7>;

constexpr long kRunning = -1;

// What becomes of the buffer as soon as deregMr has returned.
enum class Afterwards { kUnmapped, kGuarded };

struct EndState {
  bool connected;
  int result;  // the first of NCCL's results that was no success
  long posted, done, bytes;
  long wrong;          // messages with a wrong size or byte, and stores out of order or out of bounds
  long watched_lines;  // that the watcher checked
  long longest_gap_ms;
};

struct Census {
  uint64_t node;
  arx_fabric_report fabric;
  wire_counts wire;
  long descriptors, threads, heap_bytes;
  long allocations;  // by every thread but the one that takes commands
  long cpu_ns;       // without the wire's thread
  long clock_ns;
  long scans, held_scans;  // the fabric's listings of the interfaces, and those of them that wait
};

}  // namespace rig
#endif
