#include "tests/fakes/world.h"

#include <map>
#include <memory>
#include <set>

namespace mock {
namespace {

std::unique_ptr<World> &holder() {
  static auto *const instance = new std::unique_ptr<World>(new World);  // outlives exit handlers
  return *instance;
}

void add(Nodes &to, const Nodes &more) { to.insert(to.end(), more.begin(), more.end()); }

cuda_node last_named(const std::string &name) {
  for (auto node = world().nodes.rbegin(); node != world().nodes.rend(); ++node)
    if (node->name == name) return &*node;
  fault("nothing is called " + name);
  return nullptr;
}

}  // namespace

World &world() { return *holder(); }

void reset() {
  holder() = std::make_unique<World>();
  current_device() = 0;
}

void fault(const std::string &what) {
  const Guard guard(world().lock);
  world().faults.push_back(what);
}

void note(const std::string &event) {
  const Guard guard(world().lock);
  world().events.push_back(event);
}

int &current_device() {
  static thread_local int device = -1;
  return device;
}

arx_stream new_stream() {
  const Guard guard(world().lock);
  world().streams.emplace_back().id = ++world().last_id;
  return &world().streams.back();
}

CUstream_st &use(arx_stream stream) {
  if (stream->destroyed) fault("a destroyed stream was used");
  return *stream;
}

cuda_node new_node(cuda_graph graph, const cuda_node_object &node) {
  cuda_node made = &world().nodes.emplace_back(node);
  if (graph) graph->nodes.push_back(made);
  return made;
}

cuda_node launch(arx_stream stream, const std::string &name, const std::string &details) {
  const Guard guard(world().lock);
  world().launches.push_back(details.empty() ? name : name + " " + details);
  stream->tips = {new_node(use(stream).graph, {name, stream->tips})};
  return stream->tips[0];
}

void recycle(arx_stream stream) { *stream = {++world().last_id}; }

cuda_graph begin_capture(arx_stream stream) {
  world().graphs.push_back({++world().last_id});
  stream->graph = &world().graphs.back();
  stream->tips_before_capture.swap(stream->tips);
  stream->tips.clear();
  return stream->graph;
}

void fork_capture(arx_stream from, arx_stream to) {
  to->graph = from->graph;
  to->tips_before_capture = to->tips;
  to->tips = from->tips;
}

void end_capture(cuda_graph graph) {
  graph->capturing = false;
  for (CUstream_st &stream : world().streams) {
    if (stream.graph != graph) continue;
    stream.graph = nullptr;
    stream.tips = stream.tips_before_capture;
  }
}

// A wait node sees the event as it is when the graph is launched.
void launch_graph(cuda_graph graph, arx_stream stream) {
  std::map<cuda_node, cuda_node> copies;
  for (cuda_node node : graph->nodes) {
    copies[node] = new_node(nullptr, {node->name, stream->tips});
    if (node->waits) add(copies[node]->after, node->waits->tips);
  }
  for (cuda_node node : graph->nodes) {
    for (cuda_node earlier : node->after) copies[node]->after.push_back(copies.at(earlier));
    if (node->records) *node->records = {{copies[node]}};
    stream->tips.push_back(copies[node]);
  }
}

bool follows(const std::string &later, const std::string &earlier) {
  const Guard guard(world().lock);
  cuda_node target = last_named(earlier), start = last_named(later);
  std::set<cuda_node> seen;
  for (Nodes open = start ? start->after : Nodes{}; !open.empty();) {
    cuda_node node = open.back();
    open.pop_back();
    if (seen.insert(node).second) add(open, node->after);
  }
  return seen.count(target);
}

}  // namespace mock
