#include "cluster/launch.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/topology.h"

namespace sluice::cluster {
namespace {

std::size_t number_in(const char* variable, std::size_t otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::strtoul(value, nullptr, 10) : otherwise;
}

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

}  // namespace

Launch Launch::read() {
  return {number_in("OMPI_COMM_WORLD_RANK", 0),
          std::max<std::size_t>(1, number_in("OMPI_COMM_WORLD_SIZE", 1)),
          std::max<std::size_t>(1, number_in("OMPI_COMM_WORLD_LOCAL_SIZE", 1)),
          number_in("OMPI_COMM_WORLD_LOCAL_RANK", 0)};
}

std::size_t Launch::card() const {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && std::strchr(visible, ',') == nullptr ? 0 : rank_here;
}

std::size_t Launch::claim_cores() const {
  if (is_set("OMPI_MCA_orte_bound_at_launch")) {
    constexpr std::array kChoices = {"OMPI_MCA_hwloc_base_binding_policy",
                                     "OMPI_MCA_rmaps_base_mapping_policy", "OMPI_MCA_hwloc_base_cpu_list",
                                     "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_orte_rankfile"};
    if (std::ranges::any_of(kChoices, is_set)) return Topology::read().cores;
    cpu_set_t all;
    std::memset(&all, 0xFF, sizeof(all));
    sched_setaffinity(0, sizeof(all), &all);  // only a matter of speed
  }
  return std::max<std::size_t>(1, Topology::read().cores / ranks_here);
}

std::unique_ptr<Wire> open_mpi_wire() {
  // Beside the program in a build folder, and among the libraries once installed.
  const Path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  Path path = folder / "libsluice-mpi.so";
  if (!exists(path)) path = (folder / SLUICE_MODULES_FROM_PROGRAM / path.filename()).lexically_normal();
  // Open MPI's own plugins need its symbols to be global.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* open = module != nullptr ? dlsym(module, "sluice_open_mpi_wire") : nullptr;
  if (open == nullptr)
    fail("several ranks need the package sluice-mpi, or a build with Open MPI: {}", dlerror());
  return std::unique_ptr<Wire>(reinterpret_cast<decltype(&sluice_open_mpi_wire)>(open)());
}

}  // namespace sluice::cluster
