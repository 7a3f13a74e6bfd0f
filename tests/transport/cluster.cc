#include "tests/transport/cluster.h"

#include <gtest/gtest.h>
#include <poll.h>

#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "tests/transport/options.h"

namespace rig {
namespace {

constexpr int kNoNamespaces = 77;  // the status of tests/rig/boxes

std::string Quoted(const std::string &word) {
  std::string quoted = "'";
  for (char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

void Skip(const std::string &why) {
  [&] { GTEST_SKIP() << why; }();
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, why.c_str()});
}

bool Eventually(const std::function<bool()> &holds, std::chrono::milliseconds limit) {
  auto deadline = std::chrono::steady_clock::now() + limit;
  std::chrono::microseconds longest_pause = options.link == Link::kRoce ? 100ms : 10ms;
  for (auto pause = 500us; !holds(); pause = std::min(pause * 2, longest_pause)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

void Await(const std::string &what, const std::function<bool()> &holds) {
  if (!Eventually(holds)) throw std::runtime_error("waited in vain for " + what);
}

Cluster::Cluster(const std::string &shape, int boxes) : size_(boxes) {
  std::string agent = Quoted(BuildTree() + "/bin/transport_agent"), launchers;
  if (options.link == Link::kRoce) {
    if (!getenv("LAB_BOXES")) Skip("--link=roce runs inside tests/rig/roce-lab; use scripts/test roce");
    if (shape != "ring" || std::to_string(boxes) != getenv("LAB_BOXES")) Skip("the lab has other cabling");
    static bool started;  // the launchers last as long as the lab
    for (int box = 0; box < boxes; box++)
      launchers += "on " + std::to_string(box) + " " + agent + " " + Address(box) + " >&2 & ";
    if (!std::exchange(started, true)) Start(launchers + "read -r _");
    return;
  }
  folder_ = std::filesystem::temp_directory_path() / "arx-test.XXXXXX";
  if (!mkdtemp(folder_.data())) throw std::runtime_error("cannot make " + folder_);
  std::string cabling = shape + " " + std::to_string(boxes);
  if (shape.find(' ') != std::string::npos) {
    std::ofstream(folder_ + "/cabling") << shape;
    cabling = "file " + Quoted(folder_ + "/cabling");
  }
  for (int box = 0; box < boxes; box++)
    launchers += "ip netns exec box" + std::to_string(box) + " " + agent + " " + Quoted(Address(box)) + " & ";
  Start(Quoted(ARX_RIG "/boxes") + " " + cabling + " sh -c " + Quoted(launchers + "read -r _"));
}

void Cluster::Start(const std::string &command) {
  keeper_ = popen(command.c_str(), "we");  // NOLINT(cert-env33-c): the rig is a script
  pollfd ended = {fileno(keeper_)};
  for (int box = 0; box < size_; box++) {
    bool answered = false;
    Eventually([&] {
      Channel launcher(Channel::Connect(Address(box)));
      if (launcher.fd() < 0) return poll(&ended, 1, 0) > 0;
      launcher.Send(Pack(Request{Verb::kPing}));
      return answered = launcher.Receive().empty();
    });
    if (answered) continue;
    int status = pclose(std::exchange(keeper_, nullptr));
    Stop();
    if (WIFEXITED(status) && WEXITSTATUS(status) == kNoNamespaces)
      Skip("network namespaces cannot be made here");
    throw std::runtime_error("the boxes did not start");
  }
}

void Cluster::Stop() {
  if (keeper_) pclose(keeper_);
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

std::string Cluster::Address(int box) const {
  if (options.link == Link::kRoce) return "10.200.0." + std::to_string(box + 1) + ":5140";
  return folder_ + "/box" + std::to_string(box);
}

std::unique_ptr<Channel> Cluster::Open(int box, const Request &request, const std::string &text) const {
  auto channel = std::make_unique<Channel>(Channel::Connect(Address(box)));
  channel->Send(Pack(request) + text);
  return channel;
}

std::string Cluster::Ask(int box, const Request &request, const std::string &text) const {
  return Open(box, request, text)->Receive();
}

std::string Cluster::Shell(int box, const std::string &command) const {
  std::string reply = Ask(box, {Verb::kShell}, command);
  if (Unpack<int>(reply))
    throw std::runtime_error("this failed on box " + std::to_string(box) + ": " + command);
  return reply.substr(sizeof(int));
}

void Cluster::Cable(int box, const std::string &port, bool up) const {
  std::string program = options.link == Link::kRoce ? "cable" : Quoted(ARX_RIG "/cable");
  Shell(0, program + " " + std::to_string(box) + " " + port + (up ? " up" : " down"));
}

}  // namespace rig
