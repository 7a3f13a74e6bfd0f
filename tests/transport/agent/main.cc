// Usage: transport_agent ADDRESS
// The launcher of one emulated box: it forks agents for the tests, signals them and keeps their logs.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include "tests/transport/agent/agent.h"
#include "tests/transport/protocol.h"

namespace rig {
namespace {

struct Child {
  int log;
  long status = kRunning;
};

std::map<pid_t, Child> children;

long Status(pid_t pid) {
  Child &child = children.at(pid);
  int status = 0;
  if (child.status == kRunning && waitpid(pid, &status, WNOHANG) == pid) child.status = status;
  return child.status;
}

// kill returns at once, and on a busy machine the other threads serve on until the one that took a SIGSTOP
// gets its turn. A parent hears of the stop only when all of them have stopped.
bool Signal(pid_t pid, int signal) {
  if (Status(pid) != kRunning || kill(pid, signal)) return false;
  siginfo_t change;
  return signal != SIGSTOP || !waitid(P_PID, pid, &change, WSTOPPED | WEXITED | WNOWAIT);
}

std::string Log(pid_t pid) {
  std::ostringstream text;
  text << std::ifstream("/proc/self/fd/" + std::to_string(children.at(pid).log)).rdbuf();
  return text.str();
}

std::string Shell(const std::string &command) {
  std::string output;
  FILE *pipe = popen(command.c_str(), "r");  // NOLINT(cert-env33-c): running it is the request
  for (int letter; (letter = fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  return Pack(pclose(pipe)) + output;
}

void BecomeAgent(const Channel &test, int log, const std::string &settings) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(log, STDERR_FILENO);
  close(log);
  for (const auto &other : children) close(other.second.log);
  std::istringstream lines(settings);
  for (std::string name, value; std::getline(lines, name, '=') && std::getline(lines, value);)
    setenv(name.c_str(), value.c_str(), 1);
  test.Send(Pack(getpid()));
  RunAgent(test);
}

// Returns only in the agents that it forks, when they end.
void Launch(const std::string &address) {
  int listener = Channel::Listen(address);
  if (listener < 0) throw std::runtime_error("cannot listen on " + address);
  for (;;) {
    Channel test(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    std::string frame = test.Receive();
    auto request = Unpack<Request>(frame);
    std::string text = frame.substr(sizeof request);
    switch (request.verb) {
      case Verb::kSpawn: {
        int log = memfd_create("log", MFD_CLOEXEC);
        pid_t pid = fork();
        if (pid == 0) {
          close(listener);
          return BecomeAgent(test, log, text);
        }
        children[pid] = {log};
        break;
      }
      case Verb::kSignal: test.Send(Pack(Signal(request.id, static_cast<int>(request.number)))); break;
      case Verb::kStatus: test.Send(Pack(Status(request.id))); break;
      case Verb::kLog: test.Send(Log(request.id)); break;
      case Verb::kShell: test.Send(Shell(text)); break;
      default: test.Send("");
    }
  }
}

}  // namespace
}  // namespace rig

int main(int argc, char **argv) try {
  if (argc != 2) throw std::runtime_error("the transport tests start this program");
  rig::Launch(argv[1]);
  return 0;
} catch (const std::exception &error) {
  std::cerr << "agent: " << error.what() << '\n';
  return 1;
}
