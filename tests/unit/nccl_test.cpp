#include <gtest/gtest.h>

#include "cluster/interface_choice.hpp"
#include "doctor/nccl_trial.hpp"

namespace lockstep {
namespace {

TEST(NcclLog, NamesEachTransportOnce) {
  EXPECT_EQ(transports_in("a:1:2 [0] NCCL INFO Channel 00/02 : 0 1\n"
                          "a:1:2 [0] NCCL INFO Bootstrap via eth0\n"
                          "a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read\n"
                          "a:1:2 [0] NCCL INFO Channel 00/0 : 3[1] -> 0[0] [receive] via NET/IB/0/GDRDMA\n"
                          "a:1:2 [0] NCCL INFO Channel 01/0 : 3[1] -> 0[0] [receive] via NET/IB/1 comm 0x1\n"),
            (std::vector<std::string>{"NET/IB", "P2P/CUMEM"}));
}

TEST(NcclInterfaces, LeaveOutDuplicatesAndKeepNcclsPreferences) {
  HostInterfaces host{"a", {{"br-1", 1}, {"docker0", 2}, {"eth0", 3}, {"eth1", 4}}};
  const std::vector<std::uint32_t> duplicates{1};
  EXPECT_EQ(interfaces_for_nccl(host, {}), "");
  EXPECT_EQ(interfaces_for_nccl(host, duplicates), "=eth0,eth1");
  host.interfaces.push_back({"ib0", 5});
  EXPECT_EQ(interfaces_for_nccl(host, duplicates), "=ib0");
  host.interfaces.resize(1);
  EXPECT_EQ(interfaces_for_nccl(host, duplicates), "");
}

}  // namespace
}  // namespace lockstep
