#pragma once

namespace lockstep {

/// How to spread a job over this host.
struct HostLayout {
  int ranks = 1;
  bool binds_to_numa_nodes = false;
};

/// A rank for each GPU, if it `may_use_gpus` and there are any. Otherwise a rank for each NUMA node, with a thread for
/// each of its cores: threads sum no gradients, and ranks keep their activations in their own node's memory.
HostLayout choose_host_layout(bool may_use_gpus);

}  // namespace lockstep
