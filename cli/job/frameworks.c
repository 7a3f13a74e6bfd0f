/* The tables follow the source of vLLM 0.36, SGLang 1.0, PyTorch 2.16, accelerate 1.16 and Lightning 2.6. */
#include "cli/job/frameworks.h"

#include <string.h>

#define VLLM_SERVES_ON_EVERY_BOX                                                                      \
  "--data-parallel-rank", "-dpn", "--data-parallel-external-lb", "-dpe", "--data-parallel-hybrid-lb", \
      "-dph", "--data-parallel-start-rank", "-dpr", "--data-parallel-multi-port-external-lb", "-dpm"
#define OWN_RENDEZVOUS "--standalone", "--rdzv-endpoint"

static const job_framework vllm = {
    {[JOB_BOXES] = {"--nnodes", "-n"},
     [JOB_RANK] = {"--node-rank", "-r"},
     [JOB_ADDRESS] = {"--master-addr"},
     [JOB_PORT] = {"--master-port"},
     [JOB_COORDINATOR] = {"--data-parallel-address", "-dpa"},
     [JOB_HEADLESS] = {"--headless", .unless = JOB_LIST(VLLM_SERVES_ON_EVERY_BOX)},
     [JOB_REPLICA] = {"--data-parallel-rank", "-dpn"},
     [JOB_FIRST_REPLICA] = {"--data-parallel-start-rank", "-dpr"},
     [JOB_API_SERVERS] = {"--api-server-count", "-asc"},
     [JOB_GRPC_PORT] = {"--grpc-port"}},
    .is_server = true,
    .alone =
        JOB_LIST("--distributed-executor-backend=ray", "--data-parallel-backend=ray", "-dpb=ray", "--grpc"),
    .own_sums = JOB_LIST("--all2all-backend"),
    .own_sums_variables = JOB_LIST("VLLM_ENABLE_ROCE_ALLREDUCE"), /* of images with b12x or sparknet */
    .nccl_sums = JOB_LIST("auto", "allgather_reducescatter", "alltoall_batched", "naive", "pplx"),
    .worker = "--worker-cls"};

static const job_framework sglang = {
    {[JOB_BOXES] = {"--nnodes"},
     [JOB_RANK] = {"--node-rank"},
     [JOB_ENDPOINT] = {"--dist-init-addr", "--nccl-init-addr"}},
    .is_server = true,
    .alone = JOB_LIST("--use-ray"),
    .own_sums = JOB_LIST("--moe-a2a-backend", "--speculative-moe-a2a-backend", "--enable-mscclpp",
                         "--enable-torch-symm-mem", "--flashinfer-allreduce-fusion-backend",
                         "--enable-flashinfer-allreduce-fusion"),
    .nccl_sums = JOB_LIST("none"),
    .deterministic = "--enable-deterministic-inference"};

static const job_framework torchrun = {
    {[JOB_BOXES] = {"--nnodes", NULL, "PET_NNODES", JOB_LIST("--standalone")},
     [JOB_RANK] = {"--node-rank", NULL, "PET_NODE_RANK", JOB_LIST("--standalone")},
     [JOB_ADDRESS] = {"--master-addr", NULL, "PET_MASTER_ADDR", JOB_LIST(OWN_RENDEZVOUS)},
     [JOB_PORT] = {"--master-port", NULL, "PET_MASTER_PORT", JOB_LIST(OWN_RENDEZVOUS)},
     [JOB_ENDPOINT] = {"--rdzv-endpoint", NULL, "PET_RDZV_ENDPOINT"}},
    .switches = JOB_LIST("--standalone", "-m", "--module", "--no-python", "--run-path",
                         "--virtual-local-rank", "--use-env")};

static const job_framework accelerate = {
    {[JOB_BOXES] = {"--num_machines"},
     [JOB_PROCESSES] = {"--num_processes"},
     [JOB_RANK] = {"--machine_rank"},
     [JOB_ADDRESS] = {"--main_process_ip"},
     [JOB_PORT] = {"--main_process_port"}},
    .switches =
        JOB_LIST("-q", "--quiet", "--cpu", "--multi_gpu", "--tpu", "--enable_cpu_affinity",
                 "--dynamo_use_fullgraph", "--dynamo_use_dynamic", "--dynamo_use_regional_compilation",
                 "--use_deepspeed", "--use_fsdp", "--use_parallelism_config", "--use_megatron_lm",
                 "--same_network", "-m", "--module", "--no_python", "--tpu_cluster", "--no_tpu_cluster",
                 "--tpu_use_sudo", "--downcast_bf16", "--fp8_use_autocast_during_eval", "--debug")};

static const job_framework lightning = {{[JOB_BOXES] = {"--num-nodes"},
                                         [JOB_RANK] = {"--node-rank"},
                                         [JOB_ADDRESS] = {"--main-address"},
                                         [JOB_PORT] = {"--main-port"}},
                                        .switches = JOB_LIST("--help")};

static const job_framework ray = {.is_server = true};

static const job_entry entries[] = {
    {&vllm, "vllm", "vllm.entrypoints.cli.main", "serve"},
    {&vllm, .module = "vllm.entrypoints.openai.api_server", .headless = &entries[0]},
    {&vllm, .module = "vllm.entrypoints.launchers.api_server.entry", .headless = &entries[0]},
    {&vllm, .module = "vllm.entrypoints.grpc_server", .headless = &entries[0]},
    {&vllm, .module = "vllm.entrypoints.launchers.grpc_server", .headless = &entries[0]},
    {&sglang, "sglang", "sglang.cli.main", "serve"},
    {&sglang, .module = "sglang.launch_server"},
    {&torchrun, "torchrun", "torch.distributed.run"},
    {&torchrun, .module = "torch.distributed.launch"},
    {&accelerate, "accelerate", "accelerate.commands.accelerate_cli", "launch"},
    {&accelerate, "accelerate-launch", "accelerate.commands.launch"},
    {&lightning, "fabric", .verb = "run"},
    {&ray, "ray", .verb = "start"},
};

/* Returns the name of what runs: the program, or Python's script or module; NULL for `python -c`. Sets `at`
 * to the index of the word that holds the name. */
static const char *find_name(char *const *words, int *at, bool *is_module) {
  if (strncmp(basename(words[0]), "python", strlen("python")) != 0) return basename(words[0]);
  for (*at = 1; words[*at] && words[*at][0] == '-'; ++*at) {
    const char *option = words[*at][1] == '-' ? NULL : strpbrk(words[*at], "cmWX"); /* those with a value */
    if (!option) continue;
    const char *value = option[1] ? option + 1 : words[++*at];
    if (!value || *option == 'c') return NULL;
    if ((*is_module = *option == 'm')) return value;
  }
  return words[*at] ? basename(words[*at]) : NULL;
}

const job_entry *job_find_entry(char *const *words, int *length) {
  bool is_module = false;
  int at = 0;
  const char *found = words[0] ? find_name(words, &at, &is_module) : NULL;
  if (!found) return NULL;
  for (const job_entry *entry = entries; entry < entries + sizeof entries / sizeof *entries; entry++) {
    const char *name = is_module ? entry->module : entry->program;
    if (!name || strcmp(found, name) != 0) continue;
    if (entry->verb && (!words[at + 1] || strcmp(words[at + 1], entry->verb) != 0)) continue;
    *length = at + (entry->verb ? 2 : 1);
    return entry;
  }
  return NULL;
}
