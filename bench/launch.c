/* Finds out which rank this process is, or starts the ranks, and brings them together. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bench/worker.h"
#include "cli/environment.h"
#include "transport/common/config.h"

enum { USUAL_MASTER_PORT = 29500, MAX_PORT = 65535 };

team supervisors;
int local_rank;
struct worker worker;

/* The variables that torchrun, Open MPI, MPICH and Slurm set. */
static const struct launcher {
  const char *rank, *world, *local_rank, *local_world;
} launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"},
};

static int number_in(const char *name, int min, int max, int if_unset) {
  char text[ARX_SETTING_BYTES];
  uint64_t value;
  if (!arx_variable(name, text)) return if_unset;
  if (!arx_parse_whole(text, &value) || value < (uint64_t)min || value > (uint64_t)max)
    die_of_usage("%s is \"%s\"; set it to a whole number from %d to %d", name, text, min, max);
  return (int)value;
}

pid_t fork_child(void) {
  const pid_t parent = getpid();
  fflush(NULL);
  pid_t pid = fork();
  if (pid < 0) die("cannot start a process: %s", strerror(errno));
  if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)) _exit(EXIT_FAILURE);
  return pid;
}

/* Makes NCCL see each rank as a host of its own. Within one host it would not use the network. */
static void set_unique_host_id(int rank) {
  char name[ARX_SETTING_BYTES] = "";
  if (!arx_setting_text(ARX_SET_NCCL_HOSTID, name)) gethostname(name, sizeof name - 1);
  arx_append(name, sizeof name, "-%d", rank);
  setenv("NCCL_HOSTID", name, 1);
}

static void start_local_ranks(void) {
  supervisors.world = given.local_ranks;
  options_fit_world(supervisors.world);
  team_locate_rank_0("127.0.0.1", given.port, true);
  for (int rank = 1; rank < supervisors.world && !supervisors.rank; rank++)
    if (fork_child() == 0) supervisors.rank = local_rank = rank;
  set_unique_host_id(supervisors.rank);
}

static void follow_launcher(void) {
  const struct launcher *names = launchers, *const end = launchers + sizeof launchers / sizeof *launchers;
  char text[ARX_SETTING_BYTES];
  while (names < end && !arx_variable(names->rank, text)) names++;
  if (names == end)
    die_of_usage(
        "start it on each box with RANK, WORLD_SIZE and MASTER_ADDR, or under torchrun or mpirun, or give "
        "--ranks N");
  supervisors.world = number_in(names->world, 2, ARX_MAX_RANKS, 0);
  if (!supervisors.world) die_of_usage("%s is set, but %s is not", names->rank, names->world);
  supervisors.rank = number_in(names->rank, 0, supervisors.world - 1, 0);
  local_rank = number_in(names->local_rank, 0, ARX_MAX_RANKS, 0);
  options_fit_world(supervisors.world);
  const int local_world = number_in(names->local_world, 1, ARX_MAX_RANKS, 1);
  if (local_world > 1) set_unique_host_id(supervisors.rank);
  const char *master = given.master;
  if (!master && arx_variable("MASTER_ADDR", text)) master = text;
  if (!master && local_world == supervisors.world) master = "127.0.0.1";
  if (!master) die_of_usage("set MASTER_ADDR, or give --master, to say where rank 0 is");
  /* torchrun itself listens on MASTER_PORT, so rank 0 takes the next port. */
  const int port = given.port ? given.port : number_in("MASTER_PORT", 1, MAX_PORT - 1, USUAL_MASTER_PORT) + 1;
  team_locate_rank_0(master, port, supervisors.rank == 0);
}

void launch_ranks(void) {
  supervisors.timeout_s = given.timeout_s;
  if (given.local_ranks)
    start_local_ranks();
  else
    follow_launcher();
  team_join(&supervisors, arx_hash(&plan, sizeof plan));
}
