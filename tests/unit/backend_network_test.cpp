#include "core/hash.hpp"
#include "models/models.hpp"
#include "support/network_rig.hpp"

namespace lockstep {
namespace {

TEST_P(ModelConformance, ActivationCheckpointingChangesNoBit) {
  const std::pair<const char*, Shape> models[] = {
      {"gpt2:layers=3,heads=2,width=16,vocabulary=3,dropout=0.2", {9}},
      {"llama:layers=3,heads=4,kv-heads=2,width=32,vocabulary=3,dropout=0.2", {70}},
      {"conv:4,relu,residual(conv:4,batchnorm,relu,dropout,conv:4),relu,residual(relu,conv:4),relu,maxpool,3",
       {1, 6, 6}}};
  for (const auto& [model, input] : models) {
    for (const bool freezes_some : {false, true}) {
      const auto is_frozen = [&](std::string_view name) { return freezes_some && hash_text(name) % 3 != 0; };
      const Network network = build_network(parse_model(model), {input, 3}, {.norm_group = 2, .is_frozen = is_frozen});
      const Instructions plain = training_instructions(network);
      const Instructions recomputing = with_activation_checkpointing(network, plain);
      ASSERT_GT(recomputing.size(), plain.size()) << model;
      const auto gradients_by = [&](const Instructions& list) {
        const NetworkRig model_rig(rig_, network, 4, 3);
        Workspace workspace = model_rig.workspace(list);
        model_rig.run(workspace, {0, 4}, 1, Write::replace);
        return rig_.get(model_rig.gradients);
      };
      EXPECT_EQ(gradients_by(recomputing), gradients_by(plain)) << model;
    }
  }
}

}  // namespace
}  // namespace lockstep
