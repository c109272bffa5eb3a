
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

TEST_P(ModelConformance, LoraHasTheGradientsOfItsLossWithAndWithoutCheckpointing) {
  for (const char* const model :
       {"gpt2:layers=2,heads=2,width=8,vocabulary=5", "llama:layers=2,heads=2,width=8,hidden=12,vocabulary=5"}) {
    for (const double dropout : {0.0, 0.3}) {
      const Network network =
          build_network(parse_model(model), {{6}, 5},
                        {.is_frozen = [](std::string_view name) { return !name.starts_with(kAdapterPrefix); },
                         .stored_types{{"transformer.wte.weight", Storage::bf16},
                                       {"model.layers.1.mlp.up_proj.weight", Storage::bf16}},
                         .lora = LoraConfig{.rank = 3, .alpha = 1.5, .dropout = dropout}});
      const NetworkRig model_rig(rig_, network, 2, 5);
      const Instructions list = training_instructions(network);
      model_rig.loss_by(list);
      const Floats gradients = rig_.get(model_rig.gradients);
      model_rig.loss_by(with_activation_checkpointing(network, list));
      EXPECT_EQ(rig_.get(model_rig.gradients), gradients) << model;

      // The slope of the loss along each tensor's gradient is that gradient's length.
      const Floats weights = rig_.get(model_rig.weights);
      for (const Parameter& parameter : network.adapter_parameters()) {
        const std::span<const float> own = slice(std::span(gradients), parameter.range);
        const double length = length_of(own);
        ASSERT_GT(length, 0) << parameter.name;
        const auto loss_at = [&](double distance) {
          model_rig.move_weights(weights, parameter, own, distance);
          return model_rig.loss_by(list);
        };
        constexpr double kNudge = 0.01;
        EXPECT_NEAR((loss_at(kNudge) - loss_at(-kNudge)) / (2 * kNudge), length, 2e-4 + 0.02 * length)
            << parameter.name;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
