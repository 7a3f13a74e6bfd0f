// Emulated boxes, each with a launcher: network namespaces from tests/rig/boxes, or the guests of
// tests/rig/roce-lab, inside which this program then runs.
#ifndef ARX_TESTS_TRANSPORT_CLUSTER_H
#define ARX_TESTS_TRANSPORT_CLUSTER_H

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "tests/transport/channel.h"
#include "tests/transport/protocol.h"

namespace rig {

using namespace std::chrono_literals;

// Ends the test as skipped, from any depth.
[[noreturn]] void Skip(const std::string &why);

// Polls until `holds`, and returns whether it did within the limit.
bool Eventually(const std::function<bool()> &holds, std::chrono::milliseconds limit = 60s);

// The same, but ends the test as failed.
void Await(const std::string &what, const std::function<bool()> &holds);

class Cluster {
 public:
  // `shape` is ring, chain, switch, or the text of a cabling file.
  Cluster(const std::string &shape, int boxes);
  ~Cluster() { Stop(); }

  int size() const { return size_; }
  std::unique_ptr<Channel> Open(int box, const Request &request, const std::string &text) const;
  std::string Ask(int box, const Request &request, const std::string &text = "") const;
  std::string Shell(int box, const std::string &command) const;

  // As tests/rig/cable: `port` is "0", "1" or an interface.
  void Cable(int box, const std::string &port, bool up) const;

 private:
  std::string Address(int box) const;
  void Start(const std::string &command);
  void Stop();

  int size_;
  std::string folder_;
  FILE *keeper_ = nullptr;  // the shell that started the launchers, and ends when this pipe closes
};

}  // namespace rig
#endif
