#include "tests/transport/options.h"

#include <filesystem>

namespace rig {

Options options;

long Scaled(long count) {
  return std::max(count / (options.link == Link::kRoce ? 16 : ARX_SLOWDOWN), std::min(count, 4L));
}

std::string BuildTree() { return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path(); }
std::string PluginPath() { return BuildTree() + "/" ARX_LIBRARY_FOLDER "/libnccl-net-arx.so"; }

std::string Rig() { return ARX_RIG; }

}  // namespace rig
